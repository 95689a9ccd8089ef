-- Releases exclusive locks for which nobody waits. Loading the prelude would take as long as the
-- rest of a lone release.
--
-- KEYS  each call's lock key
-- ARGV  the state key; the slot, or '' outside a Cluster; then each call's grant, as 'OWNER:TOKEN:'
-- Reply an answer per call

local call, sub, KEYS, ARGV = redis.call, string.sub, KEYS, ARGV
local state_key, slot = ARGV[1], ARGV[2]

local answers = call('MGET', unpack(KEYS))
local keys, fields, count = { unpack(KEYS) }, { unpack(KEYS) }, 0
for i = 1, #KEYS do
  local start = 'fencelock:2:alone:' .. ARGV[2 + i]
  if sub(answers[i] or '', 1, #start) == start then
    count = count + 1
    keys[count], fields[count], answers[i] = KEYS[i], 'lock:' .. KEYS[i], 'released'
  else
    answers[i] = 'contended'
  end
end
if count > 0 then
  call('DEL', unpack(keys, 1, count))
  -- The ledger is out of reach once the keys have moved to another shard.
  local try = slot == '' and call or redis.pcall
  try('HDEL', state_key, unpack(fields, 1, count))
end
return answers
