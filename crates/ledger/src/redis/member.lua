-- All that a member does. `member.rs` says why.
--
-- KEYS: the root.
-- ARGV[1]: [command, argument...], as the functions below take them.

-- A gateway grants nothing once its last call is `LAPSE` old.
local MAX_MEMBERS, LAPSE, HOUR = 500, 10e6, 3600e6
local arguments = cjson.decode(ARGV[1])
local state = redis.call('HMGET', root, 'replication', 'epoch', 'opens_at', 'horizon')
local epoch = is_intact(state[1]) and state[2]
local commands = {}

-- `expected` are the gateways that the caller knows of, and it `vouches` if it knows them all. It `doubts` an epoch that
-- nobody can show to be intact.
-- Replies [the epoch, 1 if its wait is over, the time, the horizon, 1 if the server is anonymous, 1 if the caller was
-- listed, [[member, time of its last call, time of its last list, 1 if a gateway, 1 if known]...]].
function commands.attend(has_read, is_gateway, is_known, restored, expected, vouches, doubts)
  local time, horizon = now(), tonumber(state[4]) or 0
  local was_listed = redis.call('HEXISTS', members, caller) == 1
  if epoch == callers_epoch and (doubts or (is_known and not was_listed)) then epoch = condemn() end
  local is_settled = epoch and (tonumber(state[3]) or 0) <= time
  note_unlisted_leader()
  if was_listed or redis.call('HLEN', members) < MAX_MEMBERS then
    redis.call('HSET', members, caller, cmsgpack.pack({time, has_read, is_gateway, is_known, restored}))
  end
  if epoch == restored and not is_settled then
    for _, member in ipairs(expected) do redis.call('HSETNX', members, member, absent_gateway()) end
    if vouches then redis.call('HSET', root, 'vouched', epoch) end
  end
  local longest_silence = LAPSE + (is_settled and horizon > 0 and horizon or math.max(horizon, HOUR))
  local all, list = redis.call('HGETALL', members), {}
  for i = 1, #all, 2 do
    local record = cmsgpack.unpack(all[i + 1])
    if time - record[1] > longest_silence then
      redis.call('HDEL', members, all[i])
      redis.call('ZREM', prefix .. 'calls', all[i])
    else
      list[#list + 1] = {all[i], record[1], record[2], record[3] and 1 or 0, record[4] and 1 or 0}
    end
  end
  return {epoch or '', is_settled and 1 or 0, time, horizon, is_anonymous and 1 or 0, was_listed and 1 or 0, list}
end

-- A hold is [quota, object, uid, base version, {counter: amount}]. No limit applies, since each has been granted.
function commands.restore(granted)
  local time = now()
  for _, hold in ipairs(granted) do
    local quota, object, uid, base_version, amounts = unpack(hold)
    if not begin_quota(quota) then return condemn() end
    local hash, holds = keys(quota)
    local stored = redis.call('HGET', hash, 'o:' .. object)
    local entry = stored and cmsgpack.unpack(stored) or {{}}
    local before = share_of(entry)
    add_hold(entry, uid, base_version, time, amounts)
    for counter, amount in pairs(share_of(entry)) do
      local growth = amount - (before[counter] or 0)
      if growth > 0 then redis.call('HSET', hash, counter, add(redis.call('HGET', hash, counter), growth)) end
    end
    redis.call('HSET', hash, 'o:' .. object, cmsgpack.pack(entry))
    redis.call('ZADD', holds, whole(oldest_hold(entry)), object)
  end
  return 1
end

-- Replies 1 for each [quota, object] that has a hold, and otherwise 0.
function commands.held(objects)
  local reply, checked = {}, {}
  for i, wanted in ipairs(objects) do
    local quota, object = unpack(wanted)
    checked[quota] = checked[quota] or is_whole(quota) or redis.call('HEXISTS', root, 'q:' .. quota) == 0
    if not checked[quota] then return condemn() end
    reply[i] = redis.call('ZSCORE', select(2, keys(quota)), object) and 1 or 0
  end
  return reply
end

function commands.leave()
  redis.call('ZREM', prefix .. 'calls', caller)
  return redis.call('HDEL', members, caller)
end

-- The other commands are about the caller's own epoch.
if arguments[1] ~= 'attend' and arguments[1] ~= 'leave' and epoch ~= callers_epoch then return false end
return commands[arguments[1]](unpack(arguments, 2))
