#!lua flags=allow-oom,allow-cross-slot-keys
-- The whole protocol for one name: its keys are made to agree with the ledger, owners leave, one
-- owner acts, and the head of the queue is let in. Running it twice with the same arguments does
-- what running it once does.
--
-- KEYS  lock, queue, waiters, sharers, expiries, token counter
-- ARGV  the state key; the slot, or '' outside a Cluster; the action; the acting owner's epoch, id,
--       mode, ttl in ms, number, inbox ('' not to queue) and label; then the owners that leave,
--       where 'foreign' is whatever fencelock did not write
--       A mode is 'x' for exclusive, or the limit on sharers with 0 for none. The actions are:
--         ask      take the lock, or queue; the number counts the attempts
--         renew    prolong the lease whose token is the number
--         reclaim  the same, and move it to this epoch
--         restore  the same, and write it back if it is missing and the epoch is pausing
--         status   describe the holders
--         leave    nothing more
-- Reply the outcome, its two details, then the token that each leaving owner held, or 0
--       For a status: the number of live waiters, the lock key's type, then for each holder
--       {owner, mode, token, age in ms, ms left, label}; a foreign holder is {ms left or -1}

local NOT_ASKED, GRANTED, BUSY, BUSY_FOREIGN, WRONG_TYPE, STALE, PAUSED, LOST = 0, 1, 2, 3, 4, 5, 6, 7
local ALONE, AWAITED, SHARED = 'fencelock:2:x:', 'fencelock:2:w:', 'fencelock:2:s'
---What stands in a key of format 1 once it has moved. Clients of that format refuse it.
local MOVED = '2:moved'
---`TOKEN_LEAD` of the core, in microseconds.
local LEAD = 250000
local call, match = redis.call, string.match
local lock, queue, waiters, sharers, expiries, counter = unpack(KEYS)
local ledger, slot, action, my_epoch, me, my_mode, my_ttl, my_number, my_inbox, my_label = unpack(ARGV, 1, 10)

---@param key string
---@return string
local function in_format_1(key)
  return (string.gsub(key, '#fencelock:', '\255'))
end

---@type string|false, string|false, string|false
local value, last, old_last = unpack(call('MGET', lock, counter, in_format_1(counter)))
old_last = old_last ~= MOVED and old_last
local last_token = tonumber(match(last or '2:0', '^2:(%d+)$'))
local old_token = tonumber(match(old_last or '1:0', '^1:(%d+)$'))
local version = value and match(value, '^fencelock:(%d+):') or '2'
if not last_token or not old_token then
  return redis.error_reply('NEWFORMAT ' .. match(last_token and old_last or last or '', '^%d*'))
elseif version ~= '1' and version ~= '2' then
  return redis.error_reply('NEWFORMAT ' .. version)
end
last_token = math.max(last_token, old_token)
-- Holders of format 1 are shown, broken and waited out. Nobody joins them, and they get no entry.
local is_old = version == '1'
if is_old then
  sharers, expiries, SHARED = in_format_1(sharers), in_format_1(expiries), 'fencelock:1:s'
end

local time = call('TIME')
local now_us = time[1] * 1000000 + time[2]
local now = math.floor(now_us / 1000)

-- The state is out of reach once the keys have moved to another shard, which pauses their slot.
local try = slot == '' and call or redis.pcall
local stored = try('HMGET', ledger, 'record', 'replid', 'slots', '+' .. slot, '=' .. lock)
local epoch, oldest_epoch, opens_at = match(stored[1] or '', '^(%d+) (%d+) (%d+) ')
local has_ledger = epoch ~= nil and not is_old
local is_open = epoch ~= nil and opens_at + 0 <= now_us
local slot_opens_in = (tonumber(match(stored[4] or '', '^%d+')) or 0) - now

---Whether the record still describes this server, and has taken note of this slot.
---@return boolean
local function is_unchanged()
  local info = call('INFO', 'replication')
  if not (string.find(info, 'master_replid:' .. stored[2], 1, true) and string.find(info, 'role:master', 1, true)) then
    return false
  end
  local number = tonumber(slot)
  for first, final in string.gmatch(number and stored[3] or '', '(%d+)%-?(%d*)') do
    if first + 0 <= number and number <= (tonumber(final) or first + 0) then
      return true
    end
  end
  return not number
end

local is_acting = me ~= ''
if is_acting and (my_epoch ~= epoch or action ~= 'renew' and not is_unchanged()) then
  return { STALE, 0, 0 }
elseif action == 'ask' and not is_open then
  return { PAUSED, math.ceil((opens_at - now_us) / 1000), 0 }
elseif action == 'ask' and slot_opens_in > 0 then
  return { PAUSED, slot_opens_in, 0 }
end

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

---@param entry string|false|nil
---@return number expiry, number epoch, string? value
local function read_entry(entry)
  local expiry, its_epoch, saved = match(entry or '', '^(%d+):(%d+):(.*)$')
  return tonumber(expiry) or 0, tonumber(its_epoch) or math.huge, saved
end

---Whether nobody trusts a lease of that epoch any longer.
---@param its_epoch number
---@return boolean
local function is_outdated(its_epoch)
  return is_open and its_epoch < oldest_epoch + 0
end

-- For sharers, the epoch of the name's entry is the lowest of theirs.
local entry_expiry, entry_epoch, saved = read_entry(has_ledger and stored[5])
local is_missing = not value and call('EXISTS', lock) == 0
local is_evicted = is_missing and saved ~= nil and entry_expiry >= now
if is_evicted then
  value = saved or false
end

---@type 'free'|'exclusive'|'shared'|'foreign'|'wrong type'
local state = 'foreign'
---The exclusive holder, and whether its value says that the queue must be looked at on release.
---@type string?, number?, boolean?
local holder, holder_token, awaited
if not value then
  state = is_missing and 'free' or 'wrong type'
elseif value == SHARED then
  state = 'shared'
else
  local flag, owner, token = match(value, '^fencelock:[12]:([xw]):([%x-]+):(%d+):')
  if flag then
    state, holder, holder_token, awaited = 'exclusive', owner, tonumber(token), flag == 'w'
  end
end
local was_taken = state ~= 'free' or saved ~= nil
local entry_owner = match(saved or '', '^fencelock:2:[xw]:([%x-]+):')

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
  if has_ledger then
    call('HDEL', ledger, '@' .. owner .. lock)
  end
end

---The lock key stands for the sharers, and lasts exactly as long as the last of them. Their
---records last a second longer, because PEXPIREAT deletes a key whose last millisecond has begun.
local function fit_to_sharers()
  local latest = call('ZRANGE', expiries, '-1', '-1', 'WITHSCORES')[2]
  state = latest and 'shared' or 'free'
  if latest then
    call('SET', lock, SHARED, 'PXAT', digits(latest + 0))
    call('PEXPIREAT', sharers, digits(latest + 1000))
    call('PEXPIREAT', expiries, digits(latest + 1000))
  end
  if latest and has_ledger then
    entry_epoch = math.min(entry_epoch, epoch + 0)
    call('HSET', ledger, '=' .. lock, digits(latest + 0) .. ':' .. digits(entry_epoch) .. ':' .. SHARED)
  end
end

---Writes a lease, or prolongs it, in its keys and in the ledger.
---@param owner string
---@param expiry number
---@param record string the lock key's value, or a sharer's record
local function write_lease(owner, expiry, record)
  local entry = digits(expiry) .. ':' .. epoch .. ':' .. record
  if state == 'exclusive' then
    value = record
    call('SET', lock, record, 'PXAT', digits(expiry))
    call('HSET', ledger, '=' .. lock, entry)
  else
    call('HSET', sharers, owner, record)
    call('ZADD', expiries, digits(expiry), owner)
    call('HSET', ledger, '@' .. owner .. lock, entry)
    fit_to_sharers()
  end
end

---@param owner string
---@param mode string
---@param token number
---@param expiry number
---@param label string
---@param followed boolean whether a waiter stays behind it
local function add_holder(owner, mode, token, expiry, label, followed)
  local stamp = digits(token) .. ':' .. digits(now) .. ':'
  if mode == 'x' then
    state, holder, holder_token, awaited = 'exclusive', owner, token, followed
    write_lease(owner, expiry, (followed and AWAITED or ALONE) .. owner .. ':' .. stamp .. label)
  else
    if state == 'free' then
      -- Sharers that are in neither the lock key nor the ledger have lost the lock.
      call('DEL', sharers, expiries)
      entry_epoch = math.huge
    end
    state = 'shared'
    write_lease(owner, expiry, stamp .. mode .. ':' .. label)
  end
end

-- What was evicted is written back, and what an old copy of the data brought back goes.
if state == 'exclusive' and holder == entry_owner and is_outdated(entry_epoch) then
  state = 'free'
elseif state == 'exclusive' and is_evicted then
  call('SET', lock, value, 'PXAT', digits(entry_expiry))
elseif state == 'shared' and saved == SHARED then
  local cursor = call('EXISTS', sharers, expiries) < 2 and '0'
  while cursor do
    local page = call('HSCAN', ledger, cursor, 'MATCH', '@*', 'COUNT', '1000')
    for i = 1, #page[2], 2 do
      if string.sub(page[2][i], 38) == lock then
        local owner, expiry, _, record = string.sub(page[2][i], 2, 37), read_entry(page[2][i + 1])
        call('HSET', sharers, owner, record)
        call('ZADD', expiries, digits(expiry), owner)
      end
    end
    cursor = page[1] ~= '0' and page[1]
  end
  if is_outdated(entry_epoch) then
    for _, owner in ipairs(call('ZRANGE', expiries, '0', '-1')) do
      if is_outdated((select(2, read_entry(call('HGET', ledger, '@' .. owner .. lock))))) then
        drop_sharer(owner)
      end
    end
    entry_epoch = oldest_epoch + 0
  end
end

---@param owner string
---@return number expiry, string mode, string attempt, string inbox, string epoch, string label
local function read_waiter(owner)
  local record = call('HGET', waiters, owner) or ''
  local expiry, mode, attempt, inbox, its_epoch, label = match(record, '^(%d+):(%w+):(%d+):(%x+):(%d+):(.*)$')
  return tonumber(expiry) or 0, mode, attempt, inbox, its_epoch, label
end

---@param owner string
local function drop_waiter(owner)
  call('LREM', queue, '1', owner)
  call('HDEL', waiters, owner)
end

-- Expired sharers and leaving owners go.
---@type any[]
local reply = { NOT_ASKED, 0, 0 }
if state == 'shared' then
  for _, owner in ipairs(call('ZRANGE', expiries, '-inf', '(' .. digits(now), 'BYSCORE')) do
    drop_sharer(owner)
  end
end
for i = 11, #ARGV do
  local owner = ARGV[i]
  local token = token_of(owner)
  if owner == 'foreign' and (state == 'foreign' or state == 'wrong type') then
    token = 1
  end
  if not token then
    drop_waiter(owner)
    -- Another library's client may have taken the key of a lease that was evicted.
    if has_ledger then
      call('HDEL', ledger, (owner == entry_owner and '=' or '@' .. owner) .. lock)
    end
  elseif state == 'shared' then
    drop_sharer(owner)
  else
    state = 'free'
  end
  reply[i - 7] = token or 0
end
if state == 'shared' then
  fit_to_sharers()
end

if action == 'status' then
  local waiting = 0
  for _, key in ipairs({ waiters, in_format_1(waiters) }) do
    for _, record in ipairs(call('HVALS', key)) do
      waiting = waiting + ((tonumber(match(record, '^%d+')) or 0) > now and 1 or 0)
    end
  end
  reply = { waiting, call('TYPE', lock).ok }
  if state == 'shared' then
    local live = call('ZRANGE', expiries, '0', '-1', 'WITHSCORES')
    for i = 1, #live, 2 do
      local token, since, mode, label = match(call('HGET', sharers, live[i]) or '', '^(%d+):(%d+):(%d+):(.*)$')
      if token then
        reply[#reply + 1] = { live[i], mode, token, now - since, live[i + 1] - now, label }
      end
    end
  elseif state ~= 'free' then
    local expiry = call('PEXPIRETIME', lock)
    local left = expiry == -1 and -1 or math.max(expiry - now, 0)
    local token, since, label = match(holder and value or '', '^fencelock:%d:.:[%x-]+:(%d+):(%d+):(.*)$')
    reply[3] = token and { holder, 'x', token, now - since, left, label } or { left }
  end
  return reply
end

local asking, my_expiry = action == 'ask', is_acting and now + my_ttl or 0
local my_token = is_acting and not is_old and token_of(me) or nil
if is_acting and not asking and my_token ~= tonumber(my_number) then
  my_token = nil
  -- Of leases that conflict the greater token stays: the other was released before the loss.
  local token = my_number + 0
  local is_pausing = action == 'restore' and not is_open or action ~= 'renew' and slot_opens_in > 0
  local rivals = state == 'exclusive' and { holder } or {}
  if state == 'shared' and my_mode == 'x' then
    rivals = call('ZRANGE', expiries, '0', '-1')
  end
  local wins = is_pausing and not is_old and state ~= 'foreign' and state ~= 'wrong type'
  for _, owner in ipairs(rivals) do
    wins = wins and (token_of(owner) or 0) < token
  end
  if wins then
    for _, owner in ipairs(state == 'shared' and rivals or {}) do
      drop_sharer(owner)
    end
    state = #rivals > 0 and 'free' or state
    add_holder(me, my_mode, token, my_expiry, my_label, false)
    my_token = token
  end
elseif my_token then
  -- An owner that has the lock already starts its ttl again. This always writes, for WAIT's sake.
  local is_shared = state == 'shared'
  local expiry = is_shared and tonumber(call('ZSCORE', expiries, me)) or call('PEXPIRETIME', lock)
  write_lease(me, math.max(my_expiry, expiry), is_shared and call('HGET', sharers, me) or value or '')
end
local has_drawn = my_token ~= nil and my_token > last_token
last_token = math.max(last_token, my_token or 0)

---@param mode string
---@return boolean
local function admits(mode)
  if is_old or state ~= 'shared' or mode == 'x' then
    return state == 'free' and not is_old
  end
  return mode == '0' or call('ZCARD', expiries) < tonumber(mode)
end

---@param owner string
---@param mode string
---@param expiry number
---@param label string
---@param followed boolean
---@return number token
local function grant(owner, mode, expiry, label, followed)
  last_token, has_drawn = math.max(now_us + LEAD, last_token + 1), true
  add_holder(owner, mode, last_token, expiry, label, followed)
  return last_token
end

-- The head of the queue is let in for as long as it fits. A grant to a waiter ends when its place
-- would have, so any number of dead waiters are gone one ttl after their last heartbeat.
local head = call('LINDEX', queue, '0')
local may_grant = asking or head and is_open and slot_opens_in <= 0 and is_unchanged()
while head and may_grant and (state == 'free' or state == 'shared') do
  local second = call('LINDEX', queue, '1')
  if head == me and asking then
    if not admits(my_mode) then
      break
    end
    my_token = my_token or grant(me, my_mode, my_expiry, my_label, second ~= false)
  else
    local expiry, mode, attempt, inbox, its_epoch, label = read_waiter(head)
    if expiry > now then
      if not admits(mode) then
        break
      end
      -- A waiter of another epoch may be one that an old copy brought back, so it must ask again.
      local token = its_epoch == epoch and digits(grant(head, mode, expiry, label, second ~= false)) or '0'
      -- An ACL may forbid this; the waiter then finds its grant when it next asks.
      redis.pcall('PUBLISH', 'fencelock:' .. inbox, head .. ':' .. attempt .. ':' .. token)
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
elseif is_acting and not asking then
  reply[1] = LOST
elseif asking and state == 'wrong type' then
  reply[1] = WRONG_TYPE
elseif asking then
  reply[1] = (state == 'foreign' or is_old) and BUSY_FOREIGN or BUSY
  if my_inbox ~= '' then
    local ends = digits(my_expiry)
    local record = table.concat({ ends, my_mode, my_number, my_inbox, epoch, my_label }, ':')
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
      local expiry = call('PEXPIRETIME', lock)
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
if head and state == 'exclusive' and not awaited and not is_old and call('EXISTS', lock) == 1 then
  call('SETRANGE', lock, '0', AWAITED)
end
-- A key whose holders have left has stayed until now, as a grant would have overwritten it.
if state == 'free' and was_taken then
  call('DEL', lock)
  if has_ledger then
    call('HDEL', ledger, '=' .. lock)
  end
end
if has_drawn then
  call('SET', counter, '2:' .. digits(last_token))
end
-- Clients of format 1 know of neither pauses nor the ledger, so from now on they are refused.
if has_drawn and old_last then
  call('SET', in_format_1(counter), MOVED)
  call('HSET', ledger, 'format1', 'seen')
end
return reply
