#!lua flags=allow-oom,allow-cross-slot-keys
-- Reads a periodic job's marker and, given a time, raises it. The marker's key moves with its slot,
-- and its copy in the ledger is not evicted.
--
-- KEYS  marker
-- ARGV  the state key and the job's lock key. To raise it: the time in microseconds, until when to
--       keep it in ms, the token counter, and '1' if format 1 is known to have used this deployment
-- Reply the server's clock and the marker as it was, or -1, both in microseconds

local call, match = redis.call, string.match
local marker = KEYS[1]
local state, lock, at, keep_until, counter, saw_format_1 = unpack(ARGV)
---What stands in a key of format 1 once it has moved. Clients of that format refuse it.
local MOVED = '2:moved'
local old_marker = string.gsub(marker, '#fencelock:', '\255')

local time = call('TIME')
local last, expiry = -1, 1
---@type string|false
local old = call('GET', old_marker)
for _, source in ipairs({ { marker, call('GET', marker), '2' }, { old_marker, old ~= MOVED and old, '1' } }) do
  local key, value, version = unpack(source)
  if value then
    local ran = tonumber(match(value, '^' .. version .. ':(%d+)$'))
    if not ran then
      return redis.error_reply('NEWFORMAT ' .. match(value, '^%d*'))
    end
    last, expiry = math.max(last, ran), math.max(expiry, call('PEXPIRETIME', key))
  end
end
local copy = call('HGET', state, '!' .. lock)
local copy_ends, copy_ran = match(copy or '', '^(%d+):0:(%d+)$')
if copy_ends and copy_ends + 0 >= time[1] * 1000 + math.floor(time[2] / 1000) then
  last, expiry = math.max(last, copy_ran + 0), math.max(expiry, copy_ends + 0)
end

local ran = string.format('%.0f', math.max(last, tonumber(at) or -1))
local ends = string.format('%.0f', math.max(expiry, tonumber(keep_until) or 1))
if (at or last >= 0 and expiry > 1) and copy ~= ends .. ':0:' .. ran then
  call('HSET', state, '!' .. lock, ends .. ':0:' .. ran)
end
if at then
  call('SET', marker, '2:' .. ran, 'PXAT', ends)
  -- A run of format 1 that holds the lock has yet to be recorded there.
  local is_running = match(call('MGET', lock)[1] or '', '^fencelock:1:')
  local old_counter = string.gsub(counter, '#fencelock:', '\255')
  if not is_running and (old or saw_format_1 == '1' or call('EXISTS', old_counter) == 1) then
    call('SET', old_marker, MOVED, 'PXAT', ends)
  end
end
return { time[1] * 1000000 + time[2], last }
