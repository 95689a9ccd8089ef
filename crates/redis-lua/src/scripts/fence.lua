#!lua flags=allow-cross-slot-keys
-- Reads or writes a key unless its fence has seen a greater token, and raises the fence.
--
-- KEYS  the user's key, its fence
-- ARGV  the prefix's token counter; '1' if format 1 is known to have used this deployment; the
--       token; then the value if this is a write
-- Reply {1, the value read}, {0, the greater token}, or {2} if the key is a lock

local call, match = redis.call, string.match
local key, fence = unpack(KEYS)
local counter, saw_format_1, token, value = unpack(ARGV)
---What stands in a key of format 1 once it has moved. Clients of that format refuse it.
local MOVED = '2:moved'
local old_fence = string.gsub(fence, '#fencelock:', '\255')

---@type string|false, string|false
local stored, old = call('GET', fence), call('GET', old_fence)
local highest = match(stored or '2:0', '^2:(%d+)$')
local old_highest = match(old ~= MOVED and old or '1:0', '^1:(%d+)$')
if not highest or not old_highest then
  return redis.error_reply('NEWFORMAT ' .. match(highest and old or stored or '', '^%d*'))
end
-- A token can exceed what a Lua number holds exactly, so tokens are compared as digits.
for _, seen in ipairs({ highest, old_highest }) do
  if #token < #seen or (#token == #seen and token < seen) then
    return { 0, seen }
  end
end

-- SET would replace a key of another type; GETRANGE fails on one.
if match(call('GETRANGE', key, '0', '11'), '^fencelock:[12]:') then
  return { 2 }
end
call('SET', fence, '2:' .. token)
-- An account that only fences may lack the right to the counter.
local old_counter = string.gsub(counter, '#fencelock:', '\255')
if old ~= MOVED and (old or saw_format_1 == '1'
    or redis.acl_check_cmd('exists', old_counter) and redis.pcall('EXISTS', old_counter) == 1) then
  call('SET', old_fence, MOVED)
end
if value then
  call('SET', key, value, 'KEEPTTL')
end
return { 1, not value and call('GET', key) }
