#!lua flags=allow-oom
-- A batch of calls on exclusive locks for which nobody waits. A call that meets anything else
-- changes nothing and is answered CONTENDED; its client then runs queue.lua.
--
-- KEYS  each call's lock key; the token counter, if any call can grant; each take's queue
-- ARGV  a letter per call, then the arguments of each call in turn:
--         t  take                      owner, ttl, label
--         y  take, or be refused       owner, ttl, label
--         h  hand over to a new owner  grant, owner, ttl, label
--         r  release                   grant
--         n  renew, never shortening   grant, ttl
--       A grant is "<owner>:<token>:", and a ttl is in milliseconds.
-- Reply a number per call: the token of a grant, DONE, REFUSED or CONTENDED

---@type number, number, number
local DONE, REFUSED, CONTENDED = 1, 0, -1
local ALONE, AWAITED = 'fencelock:1:x:', 'fencelock:1:w:'
---`TOKEN_LEAD` of the core, in microseconds.
local LEAD = 250000
local call, sub = redis.call, string.sub

local letters = ARGV[1]
local count = #letters
---@type (string|false)[]
local values = call('MGET', unpack(KEYS, 1, math.min(#KEYS, count + 1)))
local queue_at = count + 2
local any_queue = #KEYS >= queue_at and call('EXISTS', unpack(KEYS, queue_at)) > 0

-- One token serves the whole batch: a name is granted again only after a reply has gone out.
---@type number, string
local token, stamp = 0, ''

---Draws the token on first use. False if the counter is not in this format.
---@return boolean
local function drawn()
  if token == 0 then
    local last = tonumber(string.match(values[count + 1] or '1:0', '^1:(%d+)$'))
    if not last then
      return false
    end
    local time = call('TIME')
    token = math.max(time[1] * 1000000 + time[2] + LEAD, last + 1)
    local digits = string.format('%d%09d', token / 1e9, token % 1e9)
    call('SET', KEYS[count + 1], '1:' .. digits)
    stamp = ':' .. digits .. ':' .. time[1] .. sub('00000' .. time[2], -6, -4) .. ':'
  end
  return true
end

---What earlier calls of this batch have written since the MGET.
---@type table<string, string|false>
local written = {}
local replies, at = {}, 2

for i = 1, count do
  local letter, key, reply = sub(letters, i, i), KEYS[i], CONTENDED
  local value = written[key]
  if value == nil then
    value = values[i]
  end

  if letter == 't' or letter == 'y' then
    if value then
      if letter == 'y' and sub(value, 1, 12) == 'fencelock:1:' then
        reply = REFUSED
      end
    elseif not (any_queue and call('EXISTS', KEYS[queue_at]) > 0) and drawn() then
      value = ALONE .. ARGV[at] .. stamp .. ARGV[at + 2]
      -- MGET reads a key of another type as missing; NX does not.
      if call('SET', key, value, 'NX', 'PX', ARGV[at + 1]) then
        written[key], reply = value, token
      end
    end
    at, queue_at = at + 3, queue_at + 1
  else
    local grant = ARGV[at]
    local state = value and sub(value, 15, 14 + #grant) == grant and sub(value, 1, 14)
    if letter == 'r' then
      if state == ALONE then
        call('DEL', key)
        written[key], reply = false, DONE
      end
      at = at + 1
    elseif letter == 'h' then
      if state == ALONE and drawn() then
        value = ALONE .. ARGV[at + 1] .. stamp .. ARGV[at + 3]
        call('SET', key, value, 'PX', ARGV[at + 2])
        written[key], reply = value, token
      end
      at = at + 4
    else
      reply = (state == ALONE or state == AWAITED) and DONE or REFUSED
      if reply == DONE and call('PEXPIRE', key, ARGV[at + 1], 'GT') == 0 then
        -- A confirmed renewal always writes, so that WAIT has something to wait for. A key that was
        -- made persistent has the time -1, and gets its ttl back.
        local expiry = call('PEXPIRETIME', key)
        if expiry < 0 then
          call('PEXPIRE', key, ARGV[at + 1])
        else
          call('PEXPIREAT', key, string.format('%.0f', expiry))
        end
      end
      at = at + 2
    end
  end
  replies[i] = reply
end
return replies
