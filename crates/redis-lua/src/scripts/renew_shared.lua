#!lua flags=allow-oom,allow-cross-slot-keys
-- Renews one sharer, never shortening its lease. It names only keys that exist, so it works while
-- their slot is migrating.
--
-- KEYS  lock, sharers, expiries
-- ARGV  the state key, the lease's epoch, owner, token, ttl in ms
-- Reply DONE; STALE if the record is of another epoch; or CONTENDED, and the client runs queue.lua

local DONE, CONTENDED, STALE = 1, -1, -2
local call, match = redis.call, string.match
local lock, sharers, expiries = unpack(KEYS)
local state, epoch, owner, token, ttl = unpack(ARGV)

-- The state is out of reach once the keys have moved to another shard, which pauses their slot.
local stored = redis.pcall('HMGET', state, 'record', '=' .. lock)
local has_ledger = not stored.err
if has_ledger and match(stored[1] or '', '^%d+') ~= epoch then
  return STALE
end
local entry = match(stored[2] or '', '^%d+(:%d+:fencelock:2:s)$')
if call('MGET', lock)[1] ~= 'fencelock:2:s' or has_ledger and not entry then
  return CONTENDED
end

local time = call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
---@type number?, string
local expiry, record = tonumber(call('ZSCORE', expiries, owner)), call('HGET', sharers, owner) or ''
if not expiry or expiry < now or match(record, '^%d+') ~= token then
  return CONTENDED
end

local ends = string.format('%.0f', math.max(now + ttl, expiry))
call('ZADD', expiries, ends, owner)
local latest = call('ZRANGE', expiries, '-1', '-1', 'WITHSCORES')[2]
for _, key in ipairs(KEYS) do
  call('PEXPIREAT', key, string.format('%.0f', latest + (key == lock and 0 or 1000)))
end
if has_ledger then
  call('HSET', state, '=' .. lock, string.format('%.0f', latest) .. entry,
    '@' .. owner .. lock, ends .. ':' .. epoch .. ':' .. record)
end
return DONE
