-- Shared by both scripts: the root, a quota's entries and its totals. `memory/book.rs` is its twin.
--
-- KEYS[1] is always the root. ARGV[1] is one JSON array, whose form each script gives.
-- An entry is MessagePack: [confirmed, hold...], a hold is [uid, base version, time, amounts], the oldest comes first,
-- and amounts map the fields of counters to numbers.

local root = KEYS[1]
local MAX_HOLDS, MAX_AMOUNT = 8, 9007199254740991

local function now()
  local time = redis.call('TIME')
  return time[1] * 1e6 + time[2]
end

-- Lua prints only 14 digits by itself.
local function whole(number)
  return string.format('%d', number)
end

local function info(section, field)
  local text = redis.call('INFO', section)
  local _, last = string.find(text, field, 1, true)
  return string.sub(text, last + 1, last + 40)
end

-- Whether the data is that of the primary that the root was written on. A restart or a promotion can have lost writes,
-- and both change the replication id. So does the first replica that attaches, which loses none.
local function same_primary(replication_id)
  local current = info('replication', 'master_replid:')
  if replication_id == current then return true end
  if not replication_id or redis.call('HGET', root, 'run') ~= info('server', 'run_id:')
    or string.find(info('replication', 'master_replid2:'), '[^0]') then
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

