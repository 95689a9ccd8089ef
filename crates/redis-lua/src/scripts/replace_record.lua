#!lua flags=allow-oom,allow-cross-slot-keys
-- Replaces the recovery record, unless another client has.
--
-- ARGV  the state key, the record as it was read or '', the new record, and the replication id and
--       the slots as they were read; '1' if format 1 is known to have used this shard; for a first
--       record, the token counters of those slots

local call = redis.call
local state, old, new, replid, slots, saw_format_1 = unpack(ARGV, 1, 6)

if (call('HGET', state, 'record') or '') ~= old then
  return 0
end
call('HSET', state, 'record', new, 'replid', replid)
if old == '' then
  call('HSET', state, 'slots', (string.gsub(slots, ' %[.-%]', '')))
end
if saw_format_1 == '1' then
  call('HSET', state, 'format1', 'seen')
end
for i = 7, #ARGV do
  if redis.pcall('EXISTS', (string.gsub(ARGV[i], '#fencelock:', '\255'))) == 1 then
    call('HSET', state, 'format1', 'seen')
    break
  end
end
return 1
