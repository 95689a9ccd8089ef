#!lua flags=allow-oom
-- The whole protocol for one name: owners leave, the head of the queue is let in, and one owner
-- asks. Running it twice with the same arguments does what running it once does.
--
-- KEYS  lock, queue, waiters, sharers, expiries, token counter
-- ARGV  the asking owner ('' for none), its mode, ttl in ms, attempt, inbox ('' not to queue) and
--       label; then the owners that leave, where 'foreign' is whatever fencelock did not write
--       A mode is 'x' for exclusive, or the limit on sharers with 0 for none.
-- Reply the outcome, its two details, then the token that each leaving owner held, or 0

local NOT_ASKED, GRANTED, BUSY, BUSY_FOREIGN, WRONG_TYPE = 0, 1, 2, 3, 4
local ALONE, AWAITED, SHARED = 'fencelock:1:x:', 'fencelock:1:w:', 'fencelock:1:s'
---`TOKEN_LEAD` of the core, in microseconds.
local LEAD = 250000
local call, match = redis.call, string.match
local lock, queue, waiters, sharers, expiries, counter = unpack(KEYS)
local me, my_mode, my_ttl, my_attempt, my_inbox, my_label = unpack(ARGV, 1, 6)

---@type string|false, string|false
local value, last = unpack(call('MGET', lock, counter))
local last_token = tonumber(match(last or '1:0', '^1:(%d+)$'))
local version = value and match(value, '^fencelock:(%d+):') or '1'
if version ~= '1' or not last_token then
  return redis.error_reply('NEWFORMAT ' .. (last_token and version or match(last or '', '^%d*')))
end

local time = call('TIME')
local now_us = time[1] * 1000000 + time[2]
local now = math.floor(now_us / 1000)
---The digits of the last token, if this run has drawn one.
---@type string?
local drawn

---Prints a time or a token. Lua would use an exponent, '%.0f' is slow, and one '%d' may have 32 bits.
---@param number number
---@return string
local function digits(number)
  return string.format('%d%09d', number / 1e9, number % 1e9)
end

---GT alone would not give a new key its first expiry.
---@param key string
---@param expiry string
local function keep(key, expiry)
  if call('PEXPIREAT', key, expiry, 'GT') == 0 then
    call('PEXPIREAT', key, expiry, 'NX')
  end
end

---@type 'free'|'exclusive'|'shared'|'foreign'|'wrong type'
local state = 'foreign'
---The exclusive holder, and whether its value says that the queue must be looked at on release.
---@type string?, number?, boolean?
local holder, holder_token, awaited
---When the lease of an exclusive holder ends, if this run has granted it.
---@type number?
local holder_expiry
if not value then
  state = call('EXISTS', lock) == 0 and 'free' or 'wrong type'
elseif value == SHARED then
  state = 'shared'
else
  local flag, owner, token = match(value, '^fencelock:1:([xw]):([%x-]+):(%d+):')
  if flag then
    state, holder, holder_token, awaited = 'exclusive', owner, tonumber(token), flag == 'w'
  end
end
local was_taken = state ~= 'free'

---@param owner string
---@return number? token
local function token_of(owner)
  if state == 'shared' then
    return tonumber(match(call('HGET', sharers, owner) or '', '^%d+'))
  end
  return state == 'exclusive' and owner == holder and holder_token or nil
end

---@param owner string
local function drop_sharer(owner)
  call('ZREM', expiries, owner)
  call('HDEL', sharers, owner)
end

---The lock key stands for the sharers, and lasts exactly as long as the last of them. Their
---records last a second longer, because PEXPIREAT deletes a key whose last millisecond has begun.
local function fit_to_sharers()
  local latest = call('ZRANGE', expiries, '-1', '-1', 'WITHSCORES')[2]
  if latest then
    call('SET', lock, SHARED, 'PXAT', digits(latest + 0))
    call('PEXPIREAT', sharers, digits(latest + 1000))
    call('PEXPIREAT', expiries, digits(latest + 1000))
    state = 'shared'
  else
    state = 'free'
  end
end

---@param mode string
---@return boolean
local function admits(mode)
  if state ~= 'shared' or mode == 'x' then
    return state == 'free'
  end
  return mode == '0' or call('ZCARD', expiries) < tonumber(mode)
end

---@param owner string
---@param mode string
---@param expiry number
---@param label string
---@param followed boolean whether a waiter stays behind it
---@return number token
local function grant(owner, mode, expiry, label, followed)
  last_token = math.max(now_us + LEAD, last_token + 1)
  drawn = digits(last_token)
  local stamp = drawn .. ':' .. digits(now) .. ':'
  if mode == 'x' then
    call('SET', lock, (followed and AWAITED or ALONE) .. owner .. ':' .. stamp .. label, 'PXAT', digits(expiry))
    state, holder, holder_token, awaited, holder_expiry = 'exclusive', owner, last_token, followed, expiry
  else
    if state == 'free' then
      -- Sharers whose lock key was deleted have lost the lock.
      call('DEL', sharers, expiries)
    end
    call('HSET', sharers, owner, stamp .. mode .. ':' .. label)
    call('ZADD', expiries, digits(expiry), owner)
    fit_to_sharers()
  end
  return last_token
end

---@param owner string
---@return number expiry, string mode, string attempt, string inbox, string label
local function read_waiter(owner)
  local record = call('HGET', waiters, owner) or ''
  local expiry, mode, attempt, inbox, label = match(record, '^(%d+):(%w+):(%d+):(%x+):(.*)$')
  return tonumber(expiry) or 0, mode, attempt, inbox, label
end

---@param owner string
local function drop_waiter(owner)
  call('LREM', queue, '1', owner)
  call('HDEL', waiters, owner)
end

-- Expired sharers and leaving owners go.
local reply = { NOT_ASKED, 0, 0 }
if state == 'shared' then
  for _, owner in ipairs(call('ZRANGE', expiries, '-inf', '(' .. digits(now), 'BYSCORE')) do
    drop_sharer(owner)
  end
end
for i = 7, #ARGV do
  local owner = ARGV[i]
  local token = token_of(owner)
  if owner == 'foreign' and (state == 'foreign' or state == 'wrong type') then
    token = 1
  end
  if not token then
    drop_waiter(owner)
  elseif state == 'shared' then
    drop_sharer(owner)
  else
    state = 'free'
  end
  reply[i - 3] = token or 0
end
if state == 'shared' then
  fit_to_sharers()
end

-- An owner that has the lock already starts its ttl again. This always writes, for WAIT's sake.
local asking = me ~= ''
local my_expiry = asking and now + my_ttl or 0
local my_token = asking and token_of(me)
if my_token and state == 'shared' then
  call('ZADD', expiries, 'GT', digits(my_expiry), me)
  fit_to_sharers()
elseif my_token then
  call('PEXPIREAT', lock, digits(math.max(my_expiry, call('PEXPIRETIME', lock))))
end

-- The head of the queue is let in for as long as it fits. A grant to a waiter ends when its place
-- would have, so any number of dead waiters are gone one ttl after their last heartbeat.
local head = call('LINDEX', queue, '0')
while head and (state == 'free' or state == 'shared') do
  local second = call('LINDEX', queue, '1')
  if head == me then
    if not admits(my_mode) then
      break
    end
    my_token = my_token or grant(me, my_mode, my_expiry, my_label, second ~= false)
  else
    local expiry, mode, attempt, inbox, label = read_waiter(head)
    if expiry > now then
      if not admits(mode) then
        break
      end
      grant(head, mode, expiry, label, second ~= false)
      -- An ACL may forbid this; the waiter then finds its grant when it next asks.
      redis.pcall('PUBLISH', 'fencelock:' .. inbox, head .. ':' .. attempt .. ':' .. drawn)
    end
  end
  drop_waiter(head)
  head = second
end
if asking and not my_token and not head and admits(my_mode) then
  my_token = grant(me, my_mode, my_expiry, my_label, false)
end

if my_token then
  reply[1], reply[2], reply[3] = GRANTED, my_token, head and 1 or 0
elseif asking and state == 'wrong type' then
  reply[1] = WRONG_TYPE
elseif asking then
  reply[1] = state == 'foreign' and BUSY_FOREIGN or BUSY
  if my_inbox ~= '' then
    local ends = digits(my_expiry)
    local record = ends .. ':' .. my_mode .. ':' .. my_attempt .. ':' .. my_inbox .. ':' .. my_label
    local was_waiting = call('HSET', waiters, me, record) == 0
    local ahead = was_waiting and call('LPOS', queue, me) or call('RPUSH', queue, me) - 1
    keep(waiters, ends)
    keep(queue, ends)
    head = head or me

    -- No message tells of an expiry, so each waiter watches the holder and the waiter before it.
    local wake_at = my_expiry
    if state == 'shared' then
      wake_at = tonumber(call('ZRANGE', expiries, '0', '0', 'WITHSCORES')[2]) or now
    else
      local expiry = holder_expiry or call('PEXPIRETIME', lock)
      wake_at = expiry > 0 and expiry or wake_at
    end
    while ahead > 0 do
      local before = call('LINDEX', queue, ahead - 1)
      local expiry = read_waiter(before)
      if expiry > now then
        wake_at = math.min(wake_at, expiry)
        break
      end
      drop_waiter(before)
      ahead = ahead - 1
    end
    reply[2], reply[3] = math.max(wake_at - now, 0) + 1, ahead
  end
end

-- SETRANGE would make a key that never expires out of one that has just expired.
if head and state == 'exclusive' and not awaited and call('EXISTS', lock) == 1 then
  call('SETRANGE', lock, '0', AWAITED)
end
-- A key whose holders have left has stayed until now, as a grant would have overwritten it.
if state == 'free' and was_taken then
  call('DEL', lock)
end
if drawn then
  call('SET', counter, '1:' .. drawn)
end
return reply
