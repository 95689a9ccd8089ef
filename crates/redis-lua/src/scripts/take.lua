#!lua flags=allow-oom
-- A take or a hand-over of uncontended.lua that travels alone, in the fewest steps.
--
-- KEYS, ARGV and the reply are those of a batch of one, but the reply is a bare number.

local REFUSED, CONTENDED, ALONE = 0, -1, 'fencelock:1:x:'
---`TOKEN_LEAD` of the core, in microseconds.
local LEAD = 250000
local call, sub = redis.call, string.sub
local lock, counter, letter, at = KEYS[1], KEYS[2], ARGV[1], 2

if letter == 'h' then
  local value, holder = call('MGET', lock)[1], ALONE .. ARGV[2]
  if not value or sub(value, 1, #holder) ~= holder then
    return CONTENDED
  end
  at = 3
elseif call('EXISTS', lock, KEYS[3]) > 0 then
  local value = letter == 'y' and call('MGET', lock)[1]
  return value and sub(value, 1, 12) == 'fencelock:1:' and REFUSED or CONTENDED
end

local time = call('TIME')
local token = time[1] * 1000000 + time[2] + LEAD
local digits = string.format('%d%09d', token / 1e9, token % 1e9)
-- Nearly always the counter is behind the clock, and nobody sees it before it is put back.
local last = call('SET', counter, '1:' .. digits, 'GET')
if last and (tonumber(string.match(last, '^1:(%d+)$')) or token) >= token then
  call('SET', counter, last)
  return CONTENDED
end

local now = time[1] .. sub('00000' .. time[2], -6, -4)
call('SET', lock, ALONE .. ARGV[at] .. ':' .. digits .. ':' .. now .. ':' .. ARGV[at + 2], 'PX', ARGV[at + 1])
return token
