-- Grants exclusive locks for which nobody waits.
--
-- KEYS  each call's lock key; then, unless they are hand-overs, each one's queue
-- ARGV  the state key; the slot, or '' outside a Cluster; the token counter; the epoch, which the
--       client has seen open; the ttl in ms; one of the words below; then each call's owner and
--       label, and for a hand-over the grant that ends, as 'OWNER:TOKEN:'
--         take       take it if it is free
--         try        the same, or be refused
--         hand over  take it from that grant
-- Reply an answer per call

local prelude = require('prelude')
local call, match, sub, KEYS, ARGV = redis.call, string.match, string.sub, KEYS, ARGV
local ALONE, digits = prelude.ALONE, prelude.digits
local state_key, slot, counter, epoch, ttl, word = unpack(ARGV, 1, 6)
local is_hand_over = word == 'hand over'
local width = is_hand_over and 3 or 2
local count = (#ARGV - 6) / width

local fields, answers = { unpack(KEYS, 1, count) }, { unpack(KEYS, 1, count) }
for i = 1, count do
  fields[i], answers[i] = 'lock:' .. KEYS[i], 'contended'
end
local state = prelude.read_state(state_key, slot, unpack(fields))
if match(state[1] or '', '^%d+') ~= epoch then
  return answers
end
local any_queue = not is_hand_over and call('EXISTS', unpack(KEYS, count + 1)) > 0

-- One token serves the whole run: a name is granted again only after a reply has gone out.
local token, stamp, ends
local entries, length = { false, false }, 0
for i = 1, count do
  local key, entry, at = KEYS[i], state[4 + i], 7 + (i - 1) * width
  local may_grant
  if is_hand_over then
    local start = ALONE .. ARGV[at + 2]
    may_grant = sub(call('MGET', key)[1] or '', 1, #start) == start
  elseif not entry then
    may_grant = not any_queue or call('EXISTS', KEYS[count + i]) == 0
  -- With an entry the key may have been evicted, or be of an earlier epoch that nobody trusts.
  elseif word == 'try' and match(entry, '^%d+:(%d+)') == epoch then
    answers[i] = match(call('MGET', key)[1] or '', '^fencelock:2:') and 'refused' or 'contended'
  end

  if may_grant and not token then
    local last, has_slot_arrived = prelude.read_lone_counter(counter), state[4]
    if not last or has_slot_arrived or not prelude.is_unchanged(state, slot) then
      return answers
    end
    local now, now_us = prelude.clock()
    token = prelude.next_token(last, now_us)
    local text = digits(token)
    call('SET', counter, '2:' .. text)
    stamp, ends = ':' .. text .. ':' .. digits(now) .. ':', digits(now + ttl)
  end

  local value = may_grant and ALONE .. ARGV[at] .. stamp .. ARGV[at + 1]
  if value and call('SET', key, value, is_hand_over and 'XX' or 'NX', 'PXAT', ends) then
    entries[length + 1], entries[length + 2] = fields[i], ends .. ':' .. epoch .. ':' .. value
    answers[i], length = token, length + 2
  end
end
if length > 0 then
  call('HSET', state_key, unpack(entries))
end
return answers
