-- Shared by the scripts: the root, a quota's entries and its totals. `memory/book.rs` is its twin.
--
-- KEYS[1] is always the root. Other keys may be made from its name, and share its hash slot.
-- ARGV[1] is one JSON array, whose form each script gives. Then come the caller's id, its epoch, the number of this
-- call, and the number of its latest call that was answered.
-- An entry is MessagePack: [confirmed, hold...], a hold is [uid, base version, time, amounts, 1], the oldest comes first,
-- and amounts map the fields of counters to numbers.

local root, caller, callers_epoch = KEYS[1], ARGV[2], ARGV[3]
local prefix = string.sub(root, 1, -#'root' - 1)
local MAX_HOLDS, MAX_AMOUNT = 8, 9007199254740991

local function now()
  local time = redis.call('TIME')
  return time[1] * 1e6 + time[2]
end

-- Lua prints only 14 digits by itself.
local function whole(number)
  return string.format('%d', number)
end

-- Gives nil on a server that keeps INFO from scripts, or leaves the field out.
local function info(section, field)
  local text = redis.pcall('INFO', section)
  local last = type(text) == 'string' and select(2, string.find(text, field, 1, true))
  return last and string.sub(text, last + 1, last + 40) or nil
end

-- Ends the epoch, which closes every quota and deposes the leader.
local function condemn()
  redis.call('HDEL', root, 'epoch', 'leader', 'replication')
  redis.call('HSET', root, 'damaged', 1)
  return false
end

-- The server does not say who it is.
local is_anonymous = false

-- Whether no write can have been lost since the root was written. A restart or a promotion can lose writes, and both
-- change the replication id. So does the first replica that attaches, which loses none.
--
-- Without that id, a caller can tell only that its own latest write is gone. After a new connection it names a call that
-- was never made.
local function is_intact(replication_id)
  local current = replication_id ~= '' and info('replication', 'master_replid:')
  if not current then
    is_anonymous = true
    local latest = tonumber(redis.call('ZSCORE', prefix .. 'calls', caller)) or 0
    redis.call('ZADD', prefix .. 'calls', 'GT', ARGV[4], caller)
    if latest < tonumber(ARGV[5]) and redis.call('HGET', root, 'epoch') == callers_epoch then return condemn() end
    return replication_id and true
  end
  if replication_id == current then return true end
  if not replication_id or redis.call('HGET', root, 'run') ~= info('server', 'run_id:')
    or string.find(info('replication', 'master_replid2:') or 'unknown', '[^0]') then
    return false
  end
  redis.call('HSET', root, 'replication', current)
  return true
end

local function charge_of(entry)
  local charge = {}
  for i, part in ipairs(entry) do
    for counter, amount in pairs(i == 1 and part or part[4]) do
      if amount > (charge[counter] or 0) then charge[counter] = amount end
    end
  end
  return charge
end

-- The counter of a key under one owner starts with the name of its counter under all owners.
local function all_owners(counter)
  return string.sub(counter, 1, 2) == 'k:' and string.sub(counter, 1, 34)
end

-- What an entry adds to the totals of its quota.
local function share_of(entry)
  local share, keys = charge_of(entry), {}
  for counter, amount in pairs(share) do
    local key = all_owners(counter)
    if key then keys[key] = (keys[key] or 0) + amount end
  end
  for key, amount in pairs(keys) do share[key] = amount end
  return share
end

-- A total is decimal text. It can pass 2^53, so its last 15 digits are added apart from the rest.
local function add(total, change)
  total = total or '0'
  local low = math.fmod(change, 1e15)
  local high = (tonumber(string.sub(total, 1, -16)) or 0) + (change - low) / 1e15
  low = low + tonumber(string.sub(total, -15))
  if low < 0 then high, low = high - 1, low + 1e15 elseif low >= 1e15 then high, low = high + 1, low - 1e15 end
  return high > 0 and string.format('%d%015d', high, low) or whole(low)
end

local function oldest_hold(entry)
  return entry[2] and entry[2][3]
end

local function covers(amounts, others)
  for counter, amount in pairs(others) do
    if amount > (amounts[counter] or 0) then return false end
  end
  return true
end

local function add_hold(entry, uid, base_version, time, amounts)
  for j = #entry, 2, -1 do
    if entry[j][1] == uid and entry[j][2] == base_version and covers(amounts, entry[j][4]) then table.remove(entry, j) end
  end
  if #entry > MAX_HOLDS then
    local newest, before = table.remove(entry), table.remove(entry)
    entry[#entry + 1] = {'', MAX_AMOUNT, newest[3], charge_of({newest[4], before}), 1}
  end
  entry[#entry + 1] = {uid, base_version, time, amounts, 1}
end

