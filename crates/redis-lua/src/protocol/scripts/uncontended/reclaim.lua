-- Moves exclusive locks to a new epoch, where the server has either that very lease or nothing at
-- all of the name.
--
-- KEYS  each call's lock key; then each one's queue
-- ARGV  the state key; the slot, or '' outside a Cluster; the token counter; the epoch; 'reclaim' or
--       'restore', as in queue.lua; then each call's grant, as 'OWNER:TOKEN:', ttl in ms and label
-- Reply an answer per call

local prelude = require('prelude')
local call, match, digits = redis.call, string.match, prelude.digits
local state_key, slot, counter, epoch, action = unpack(ARGV, 1, 5)
local count = #KEYS / 2

local fields, answers = {}, {}
for i = 1, count do
  fields[i], answers[i] = 'lock:' .. KEYS[i], 'contended'
end
local state = prelude.read_state(state_key, slot, unpack(fields))
local its_epoch, oldest_epoch, opens_at = match(state[1] or '', '^(%d+) (%d+) (%d+) ')
local stored_token = prelude.read_lone_counter(counter)
if its_epoch ~= epoch or not stored_token or not prelude.is_unchanged(state, slot) then
  return answers
end
local values, now, now_us = call('MGET', unpack(KEYS, 1, count)), prelude.clock()
local any_queue = call('EXISTS', unpack(KEYS, count + 1)) > 0
local is_pausing = now_us < tonumber(opens_at)

local entries, last_token = {}, stored_token
for i = 1, count do
  local key, entry, grant, ttl, label = KEYS[i], state[4 + i], unpack(ARGV, 3 + 3 * i, 5 + 3 * i)
  local _, entry_epoch = prelude.read_entry(entry)
  local value, ends, condition
  if prelude.is_of_grant(values[i], grant) and (is_pausing or entry_epoch >= tonumber(oldest_epoch)) then
    value, ends, condition = values[i], math.max(now + ttl, call('PEXPIRETIME', key)), 'XX'
  elseif action == 'restore' and is_pausing and not entry then
    value, ends, condition = prelude.ALONE .. grant .. digits(now) .. ':' .. label, now + ttl, 'NX'
  end
  ends = value and not (any_queue and call('EXISTS', KEYS[count + i]) > 0) and digits(ends)
  if ends and call('SET', key, value, condition, 'PXAT', ends) then
    entries[#entries + 1] = fields[i]
    entries[#entries + 1] = ends .. ':' .. epoch .. ':' .. value
    answers[i], last_token = 'renewed', math.max(last_token, tonumber(match(grant, ':(%d+):$')))
  end
end
if entries[1] then
  call('HSET', state_key, unpack(entries))
end
if last_token > stored_token then
  call('SET', counter, '2:' .. digits(last_token))
end
return answers
