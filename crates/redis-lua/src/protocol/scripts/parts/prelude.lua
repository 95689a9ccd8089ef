-- What every script shares.
--
-- A script that acts on a lease answers in these words, alone or at the head of a list:
--   granted, TOKEN, alone or awaited     a bare token is short for one that is alone
--   queued, MS, WAITERS_AHEAD, announced or unannounced
--                                        MS is until the holder or the waiter just ahead expires
--   renewed, released, refused, lost, wrong type
--   stale                                the record is of another epoch or server; nothing was done
--   paused, MS                           the name is not granted for this long; nothing was done
--   contended                            this script cannot decide, so queue.lua must; nothing was done

local TOKEN_LEAD_US = require('core').TOKEN_LEAD_US
local call, find, match = redis.call, string.find, string.match

---What stands in a key of format 1 once it has moved. Clients of that format refuse it.
local MOVED = '2:moved'

---Prints a time or a token. Lua would use an exponent, '%.0f' is slow, and one '%d' may have 32 bits.
local function digits(number)
  if number < 1e9 then
    return string.format('%d', number)
  end
  return string.format('%d%09d', number / 1e9, number % 1e9)
end

---@return number milliseconds, number microseconds
local function clock()
  local time = call('TIME')
  local micros = time[1] * 1000000 + time[2]
  return math.floor(micros / 1000), micros
end

local function next_token(last, now_us)
  return math.max(now_us + TOKEN_LEAD_US, last + 1)
end

---Gives the record, the replication id, the slots, this slot's pause, and then the fields asked for.
---It has only `err` once the keys have moved to another shard, which pauses their slot.
local function read_state(state_key, slot, ...)
  local try = slot == '' and call or redis.pcall
  return try('HMGET', state_key, 'record', 'replid', 'slots', 'slot:' .. slot, ...)
end

---Whether the record of `state` still describes this server, and has taken note of this slot.
local function is_unchanged(state, slot)
  local info = call('INFO', 'replication')
  if not (find(info, 'master_replid:' .. state[2], 1, true) and find(info, 'role:master', 1, true)) then
    return false
  end
  local number = tonumber(slot)
  for first, last in string.gmatch(number and state[3] or '', '(%d+)%-?(%d*)') do
    if first + 0 <= number and number <= (tonumber(last) or first + 0) then
      return true
    end
  end
  return not number
end

---Splits an entry of the ledger. One that is missing has ended, and is of no earlier epoch.
---@return number expiry, number epoch, string? value
local function read_entry(entry)
  local expiry, epoch, value = match(entry or '', '^(%d+):(%d+):(.*)$')
  return tonumber(expiry) or 0, tonumber(epoch) or math.huge, value
end

---Where format 1 kept this side key.
local function in_format_1(key)
  return (string.gsub(key, '#fencelock:', '\255'))
end

---The digits of a counter, a fence or a marker, if it has any. Another version fails the script.
---@return string?
local function read_number(value, version)
  if value and value ~= MOVED then
    return match(value, '^' .. version .. ':(%d+)$')
      or error(redis.error_reply('NEWFORMAT ' .. match(value, '^%d*')))
  end
end

---The last token, unless the counter is of another format or has a predecessor that still counts.
---@return number?
local function read_lone_counter(counter)
  local values = call('MGET', counter, in_format_1(counter))
  return (values[2] or MOVED) == MOVED and tonumber(match(values[1] or '2:0', '^2:(%d+)$')) or nil
end

---Whether a lock key's value is that of `grant`, which is 'OWNER:TOKEN:'.
local function is_of_grant(value, grant)
  local _, last = find(value or '', '^fencelock:2:%l+:')
  return last and string.sub(value, last + 1, last + #grant) == grant
end

---Whether a client of format 1 may be about. An account that only fences may not read the counter.
local function meets_format_1(oldest_format, counter)
  local old_counter = in_format_1(counter)
  return oldest_format == 'format 1'
    or redis.acl_check_cmd('exists', old_counter) and redis.pcall('EXISTS', old_counter) == 1
end

return {
  -- How a lock key's value begins. The release of one that is awaited must look at the queue.
  ALONE = 'fencelock:2:alone:',
  AWAITED = 'fencelock:2:awaited:',
  SHARED = 'fencelock:2:shared',
  MOVED = MOVED,
  clock = clock,
  digits = digits,
  in_format_1 = in_format_1,
  is_of_grant = is_of_grant,
  is_unchanged = is_unchanged,
  meets_format_1 = meets_format_1,
  next_token = next_token,
  read_entry = read_entry,
  read_lone_counter = read_lone_counter,
  read_number = read_number,
  read_state = read_state,
}
