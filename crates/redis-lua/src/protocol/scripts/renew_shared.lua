-- Renews one sharer, never shortening its lease. Unlike queue.lua it touches only keys that exist,
-- so it works while their slot is migrating.
--
-- KEYS  lock, sharers, expiries
-- ARGV  the state key; the slot, or '' outside a Cluster; the epoch; the grant as 'OWNER:TOKEN:';
--       the ttl in ms
-- Reply its answer

local prelude = require('prelude')
local call, match, digits = redis.call, string.match, prelude.digits
local lock, sharers, expiries = unpack(KEYS)
local state_key, slot, epoch, grant, ttl = unpack(ARGV)
local owner, token = match(grant, '^(.*):(%d+):$')

local state = prelude.read_state(state_key, slot, 'lock:' .. lock)
local has_ledger = not state.err
if has_ledger and match(state[1] or '', '^%d+') ~= epoch then
  return { 'stale' }
end
local _, lowest_epoch, entry_value = prelude.read_entry(state[5])
if call('MGET', lock)[1] ~= prelude.SHARED or has_ledger and entry_value ~= prelude.SHARED then
  return { 'contended' }
end

local now = prelude.clock()
local expiry, record = tonumber(call('ZSCORE', expiries, owner)), call('HGET', sharers, owner) or ''
if not expiry or expiry < now or match(record, '^%d+') ~= token then
  return { 'contended' }
end

local ends = digits(math.max(now + ttl, expiry))
call('ZADD', expiries, ends, owner)
local latest = call('ZRANGE', expiries, '-1', '-1', 'WITHSCORES')[2] + 0
for _, key in ipairs(KEYS) do
  call('PEXPIREAT', key, digits(latest + (key == lock and 0 or 1000)))
end
if has_ledger then
  call('HSET', state_key, 'lock:' .. lock, digits(latest) .. ':' .. digits(lowest_epoch) .. ':' .. prelude.SHARED,
    'sharer:' .. owner .. ':' .. lock, ends .. ':' .. epoch .. ':' .. record)
end
return { 'renewed' }
