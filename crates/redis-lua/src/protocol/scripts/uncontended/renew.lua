-- Renews exclusive locks. It never shortens a lease, and always writes, so that WAIT has something
-- to wait for.
--
-- KEYS  each call's lock key
-- ARGV  the state key; the slot, or '' outside a Cluster; the epoch; then each call's grant, as
--       'OWNER:TOKEN:', and its ttl in ms
-- Reply an answer per call

local prelude = require('prelude')
local call = redis.call
local state_key, slot, epoch = unpack(ARGV, 1, 3)

local state = prelude.read_state(state_key, slot)
local has_ledger = not state.err
local is_stale = has_ledger and string.match(state[1] or '', '^%d+') ~= epoch
local values, now = call('MGET', unpack(KEYS)), prelude.clock()

local answers, entries = {}, {}
for i, key in ipairs(KEYS) do
  local grant, ttl, value = ARGV[2 + 2 * i], ARGV[3 + 2 * i], values[i]
  answers[i] = is_stale and 'stale' or 'contended'
  if not is_stale and prelude.is_of_grant(value, grant) then
    local ends = prelude.digits(math.max(now + ttl, call('PEXPIRETIME', key)))
    if call('SET', key, value, 'XX', 'PXAT', ends) then
      entries[#entries + 1] = 'lock:' .. key
      entries[#entries + 1] = ends .. ':' .. epoch .. ':' .. value
      answers[i] = 'renewed'
    end
  end
end
if has_ledger and entries[1] then
  call('HSET', state_key, unpack(entries))
end
return answers
