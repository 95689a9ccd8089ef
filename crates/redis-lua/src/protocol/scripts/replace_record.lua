-- Replaces the recovery record, unless another client has. It stamps the new one as `Draft::stamped`
-- does, so that a write which is late or repeated hides no loss.
--
-- KEYS  as in read_record.lua
-- ARGV  the state key, the record as it was read or '', the new record, and when that was made or
--       '' if it begins no epoch; the replication id and the slots as they were read; the oldest
--       format that is known to have used this shard; for a first record, the token counters of
--       those slots

local prelude = require('prelude')
local call = redis.call
local state_key, old, new, made_at, replid, slots, oldest_format = unpack(ARGV, 1, 7)

if (call('HGET', state_key, 'record') or '') ~= old then
  return
end
if made_at ~= '' then
  local _, now_us = prelude.clock()
  local delay = math.max(0, now_us - made_at)
  local epoch, oldest_epoch, opens_at, words = string.match(new, '^(%d+) (%d+) (%d+) (.*)$')
  local stamped = prelude.digits(epoch + delay)
  oldest_epoch = oldest_epoch == epoch and stamped or oldest_epoch
  new = table.concat({ stamped, oldest_epoch, prelude.digits(opens_at + delay), words }, ' ')
end
call('HSET', state_key, 'record', new, 'replid', replid)
if old == '' then
  call('HSET', state_key, 'slots', slots)
end
local meets_format_1 = oldest_format == 'format 1'
for i = 8, #ARGV do
  meets_format_1 = meets_format_1 or redis.pcall('EXISTS', prelude.in_format_1(ARGV[i])) == 1
end
if meets_format_1 then
  call('HSET', state_key, 'format1', 'seen')
end
