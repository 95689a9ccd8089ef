#!lua flags=allow-oom,allow-cross-slot-keys
-- The heartbeat: reads the recovery record and what identifies this server. It also notes the
-- slots that have arrived from other shards, and sweeps the ledger.
--
-- ARGV  the state key; in a Cluster, the pause of a slot that arrives, in ms
-- Reply names and values, all as text

local call, match = redis.call, string.match
local state, arrival_pause = ARGV[1], tonumber(ARGV[2])

---@type string[][]
local needed = {
  { 'hdel', state, '' }, { 'hget', state, '' }, { 'hmget', state, '' }, { 'hrandfield', state },
  { 'hscan', state, '0' }, { 'hset', state, '', '' }, { 'info' }, { 'time' },
  arrival_pause and { 'cluster', 'nodes' } or nil,
}
local refused = ''
for _, command in ipairs(needed) do
  local is_known, is_allowed = pcall(redis.acl_check_cmd, unpack(command))
  if is_known and not is_allowed then
    refused = refused .. ' +' .. (command[1] == 'cluster' and 'cluster|nodes' or command[1])
  end
end
if refused ~= '' then
  return redis.error_reply('NORIGHT' .. refused)
end
local info = redis.pcall('INFO', 'server', 'replication', 'persistence')
if type(info) ~= 'string' then
  return redis.error_reply('NOINFO ' .. info.err)
end

---@param name string
---@return string
local function field(name)
  local _, at = string.find(info, '\n' .. name .. ':', 1, true)
  return at and match(info, '^[^\r]*', at + 1) or ''
end

---@type string[]
local reply = {}
---@param name string
---@param value any
local function put(name, value)
  reply[#reply + 1] = name
  reply[#reply + 1] = tostring(value or '')
end

if field('role') ~= 'master' then
  return redis.error_reply('READONLY this is a replica')
end
local acknowledging = 0
for lag in string.gmatch(info, ',state=online,offset=%d+,lag=(%d+)') do
  acknowledging = acknowledging + (tonumber(lag) <= 1 and 1 or 0)
end
put('acknowledging', acknowledging)

---@type string?
local slots
if arrival_pause then
  local nodes = call('CLUSTER', 'NODES')
  for line in string.gmatch(nodes, '[^\n]+') do
    local id, flags, served = match(line, '^(%x+) %S+ (%S+) %S+ %S+ %S+ %S+ %S+(.*)$')
    if id and string.find(flags, 'myself', 1, true) then
      slots = string.gsub(served, ' %[.-%]', '')
      put('node', id)
      put('slots', served)
      put('replicas', select(2, string.gsub(nodes, ' ' .. id .. ' ', '')))
    end
  end
end

-- The client picks another state key if this one's slot has left.
local stored = (slots and redis.pcall or call)('HMGET', state, 'record', 'replid', 'slots', 'format1')
if stored.err then
  put('failure', stored.err)
  return reply
end
local record, stored_replid, stored_slots, saw_format_1 = unpack(stored)
local time = call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

-- The replication id changes at a restart and at a promotion, which keeps the last one as the
-- second id. It also changes, with no loss, when the first replica comes or the last has long gone.
local replid, boot = field('master_replid'), field('run_id')
local is_promoted = replid ~= stored_replid and not match(field('master_replid2'), '^0+$')
if record and replid ~= stored_replid and not is_promoted and match(record, '%S+$') == boot then
  call('HSET', state, 'replid', replid)
end

---@param ranges string
---@param visit fun(slot: integer)
local function each_slot(ranges, visit)
  for first, last in string.gmatch(ranges, '(%d+)%-?(%d*)') do
    for slot = first + 0, tonumber(last) or first + 0 do
      visit(slot)
    end
  end
end

if record and slots and slots ~= stored_slots then
  local had, entry = {}, string.format('%.0f:0:', now + arrival_pause)
  each_slot(stored_slots or '', function(slot)
    had[slot] = true
  end)
  each_slot(slots, function(slot)
    if not had[slot] then
      call('HSET', state, '+' .. slot, entry)
    end
  end)
  call('HSET', state, 'slots', slots)
end

-- Entries that have ended go, for as long as a quarter of a sample has.
for _ = 1, 16 do
  local sample, ended = call('HRANDFIELD', state, '32', 'WITHVALUES'), {}
  for i = 1, #sample, 2 do
    if (tonumber(match(sample[i + 1], '^(%d+):')) or now) < now then
      ended[#ended + 1] = sample[i]
    end
  end
  if #ended > 0 then
    call('HDEL', state, unpack(ended))
  end
  if #ended < 8 then
    break
  end
end

put('now', time[1] .. string.sub('00000' .. time[2], -6))
put('record', record)
put('replid', replid)
put('boot', boot)
put('promoted', is_promoted)
put('uptime', field('uptime_in_seconds'))
put('format1', saw_format_1)
-- A server that has had replicas cannot be told from one of them after a restart.
put('logs alone', field('aof_enabled') == '1' and field('aof_rewrite_in_progress') == '0'
  and field('aof_rewrite_scheduled') == '0' and field('repl_backlog_active') == '0')
return reply
