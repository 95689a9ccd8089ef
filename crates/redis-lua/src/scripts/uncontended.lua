#!lua flags=allow-oom,allow-cross-slot-keys
-- A batch of calls on exclusive locks for which nobody waits. A call that meets anything else
-- changes nothing and is answered CONTENDED; its client then runs queue.lua.
--
-- KEYS  each call's lock key; the token counter, if any call can grant; each take's queue
-- ARGV  the state key; the slot, or '' outside a Cluster; a letter per call; then the arguments of
--       each call in turn:
--         t  take                      epoch, owner, ttl, label
--         y  take, or be refused       epoch, owner, ttl, label
--         h  hand over to a new owner  grant, epoch, owner, ttl, label
--         r  release                   grant
--         n  renew, never shortening   grant, epoch, ttl
--       A grant is "<owner>:<token>:", and a ttl is in milliseconds. The client has seen that the
--       epoch of a take or a hand-over is open.
-- Reply a number per call: the token of a grant, DONE, REFUSED, CONTENDED, or STALE for a renewal
--       whose epoch is not the record's

---@type number, number, number, number
local DONE, REFUSED, CONTENDED, STALE = 1, 0, -1, -2
local ALONE, AWAITED = 'fencelock:2:x:', 'fencelock:2:w:'
---`TOKEN_LEAD` of the core, in microseconds.
local LEAD = 250000
local call, match, sub = redis.call, string.match, string.sub

local state, slot, letters = ARGV[1], ARGV[2], ARGV[3]
local count = #letters
local counter = KEYS[count + 1]
local queue_at = count + 2
local any_queue = #KEYS >= queue_at and call('EXISTS', unpack(KEYS, queue_at)) > 0

---@type string[], string[]
local keys, fields = {}, {}
for i = 1, count do
  keys[i], fields[i] = KEYS[i], '=' .. KEYS[i]
end
if counter then
  keys[count + 1], keys[count + 2] = counter, (string.gsub(counter, '#fencelock:', '\255'))
end
---@type (string|false)[]
local values = call('MGET', unpack(keys))

-- The state is out of reach once the keys have moved to another shard, which pauses their slot.
---@type table
local stored = {}
if letters ~= 'r' or slot ~= '' then
  local try = slot == '' and call or redis.pcall
  stored = try('HMGET', state, 'record', 'replid', 'slots', '+' .. slot, unpack(fields))
end
local has_ledger, epoch = not stored.err, match(stored[1] or '', '^%d+')

---Whether the record still describes this server, and this slot is not new to it.
---@return boolean
local function is_unchanged()
  local info = call('INFO', 'replication')
  if not (string.find(info, 'master_replid:' .. stored[2], 1, true) and string.find(info, 'role:master', 1, true)) then
    return false
  end
  local number = tonumber(slot)
  for first, last in string.gmatch(number and not stored[4] and stored[3] or '', '(%d+)%-?(%d*)') do
    if first + 0 <= number and number <= (tonumber(last) or first + 0) then
      return true
    end
  end
  return not number
end

---@param number number
---@return string
local function digits(number)
  return string.format('%d%09d', number / 1e9, number % 1e9)
end

-- One token serves the whole batch: a name is granted again only after a reply has gone out.
---@type number?, number, string
local token, now, stamp = nil, 0, ''

---Draws the token on first use. False if this script may not grant under `admitted`.
---@param admitted string
---@return boolean
local function drawn(admitted)
  if admitted == epoch and not token then
    token = 0
    local last = tonumber(match(values[count + 1] or '2:0', '^2:(%d+)$'))
    if last and (values[count + 2] or '2:moved') == '2:moved' and is_unchanged() then
      local time = call('TIME')
      local now_us = time[1] * 1000000 + time[2]
      token, now = math.max(now_us + LEAD, last + 1), math.floor(now_us / 1000)
      call('SET', counter, '2:' .. digits(token))
      stamp = ':' .. digits(token) .. ':' .. digits(now) .. ':'
    end
  end
  return admitted == epoch and token ~= 0
end

---What earlier calls of this batch have written since the MGET.
---@type table<string, string|false>
local written = {}
local replies, at = {}, 4

---Writes a lease to its key and to the ledger.
---@param i integer
---@param ends string
---@param value string
---@param condition 'NX'|'XX'
---@return boolean
local function lease(i, ends, value, condition)
  if not call('SET', KEYS[i], value, condition, 'PXAT', ends) then
    return false
  end
  written[KEYS[i]] = value
  if has_ledger then
    call('HSET', state, fields[i], ends .. ':' .. epoch .. ':' .. value)
  end
  return true
end

for i = 1, count do
  local letter, key, reply = sub(letters, i, i), KEYS[i], CONTENDED
  local value = written[key]
  if value == nil then
    value = values[i]
  end

  if letter == 't' or letter == 'y' then
    -- With an entry in the ledger, the key may have been evicted.
    local has_entry = written[key] == nil and stored[4 + i]
    if value then
      -- A lease of an earlier epoch may be one that nobody trusts.
      local is_current = written[key] or match(has_entry or '', '^%d+:(%d+)') == ARGV[at]
      if letter == 'y' and is_current and sub(value, 1, 12) == 'fencelock:2:' then
        reply = REFUSED
      end
    elseif not has_entry and not (any_queue and call('EXISTS', KEYS[queue_at]) > 0) and drawn(ARGV[at]) then
      -- MGET reads a key of another type as missing; NX does not.
      if lease(i, digits(now + ARGV[at + 2]), ALONE .. ARGV[at + 1] .. stamp .. ARGV[at + 3], 'NX') then
        reply = token or CONTENDED
      end
    end
    at, queue_at = at + 4, queue_at + 1
  else
    local grant = ARGV[at]
    local kind = value and sub(value, 15, 14 + #grant) == grant and sub(value, 1, 14)
    if letter == 'r' then
      if kind == ALONE then
        call('DEL', key)
        if has_ledger then
          call('HDEL', state, fields[i])
        end
        written[key], reply = false, DONE
      end
      at = at + 1
    elseif letter == 'h' then
      if kind == ALONE and drawn(ARGV[at + 1])
          and lease(i, digits(now + ARGV[at + 3]), ALONE .. ARGV[at + 2] .. stamp .. ARGV[at + 4], 'XX') then
        reply = token or CONTENDED
      end
      at = at + 5
    else
      if has_ledger and ARGV[at + 1] ~= epoch then
        reply = STALE
      elseif value and (kind == ALONE or kind == AWAITED) then
        -- A confirmed renewal always writes, so that WAIT has something to wait for.
        local time = call('TIME')
        local ends = time[1] * 1000 + math.floor(time[2] / 1000) + ARGV[at + 2]
        reply = lease(i, digits(math.max(ends, call('PEXPIRETIME', key))), value, 'XX') and DONE or CONTENDED
      end
      at = at + 3
    end
  end
  replies[i] = reply
end
return replies
