-- All that the leader does. It replies nil to a caller that is deposed.
--
-- KEYS: the root. The keys of quotas are made from its name, and share its hash slot.
-- ARGV[1]: [command, leader, argument...], as the functions below take them.

-- Earlier releases write names of any length into this layout, so replies are bounded in bytes as well as in number.
local BATCH, BATCH_BYTES, SHORTENED_BYTES = 64, 1048576, 1024
local arguments = cjson.decode(ARGV[1])
local command, leader = arguments[1], arguments[2]
local commands = {}

local function keys(quota)
  local prefix = string.sub(root, 1, -#'root' - 1)
  return prefix .. 'quota:' .. quota, prefix .. 'holds:' .. quota
end

-- Ends the epoch, which closes every quota and deposes the leader.
local function condemn()
  redis.call('HDEL', root, 'epoch', 'leader', 'replication')
  redis.call('HSET', root, 'damaged', 1)
  return false
end

-- Both keys of a quota have an empty member, so that one which was evicted or deleted is told from one with no entries.
local function is_whole(quota)
  local hash, holds = keys(quota)
  return redis.call('HEXISTS', hash, '') == 1 and redis.call('ZSCORE', holds, '')
end

-- Replies [the time, field, value...] of the root.
function commands.lead()
  local replication_id = redis.call('HGET', root, 'replication')
  if not same_primary(replication_id) and redis.call('EXISTS', root) == 1 then condemn() end
  redis.call('HSET', root, 'leader', leader, 'run', info('server', 'run_id:'),
    'replication', info('replication', 'master_replid:'))
  local reply = redis.call('HGETALL', root)
  table.insert(reply, 1, whole(now()))
  return reply
end

function commands.renew(token)
  return redis.call('HSET', root, 'leader', token)
end

-- Drops some quotas and replies 0, or if none is left begins the epoch and replies 1.
function commands.reset(epoch, wait)
  redis.call('HDEL', root, 'epoch')
  redis.call('HSET', root, 'damaged', 1)
  local dropped = 0
  for _, field in ipairs(redis.call('HKEYS', root)) do
    if string.sub(field, 1, 2) == 'q:' then
      if dropped == BATCH then return 0 end
      dropped = dropped + commands.remove(string.sub(field, 3))
    end
  end
  redis.call('HSET', root, 'epoch', epoch, 'opens_at', whole(now() + wait))
  redis.call('HDEL', root, 'damaged')
  return 1
end

-- `state` is '=' and the definition, or empty to close the quota.
function commands.define(quota, state)
  if redis.call('HEXISTS', root, 'q:' .. quota) == 0 then
    local hash, holds = keys(quota)
    redis.call('UNLINK', hash, holds)
    redis.call('HSET', hash, '', 1)
    redis.call('ZADD', holds, '+inf', '')
  elseif not is_whole(quota) then
    return condemn()
  end
  return redis.call('HSET', root, 'q:' .. quota, state)
end

function commands.remove(quota)
  redis.call('UNLINK', keys(quota))
  return redis.call('HDEL', root, 'q:' .. quota)
end

-- An observation is [object, {counter: amount}, [[uid, version]...], the time before which holds expire].
function commands.confirm(quota, observations)
  if not is_whole(quota) then return condemn() end
  local hash, holds = keys(quota)
  local changes = {}
  local function change(counter, amount)
    local sum = (changes[counter] or 0) + amount
    if math.abs(sum) > MAX_AMOUNT then
      redis.call('HSET', hash, counter, add(redis.call('HGET', hash, counter), changes[counter]))
      sum = amount
    end
    changes[counter] = sum
  end
  for _, observation in ipairs(observations) do
    local object, amounts, settles, expires = unpack(observation)
    local stored = redis.call('HGET', hash, 'o:' .. object)
    local old, new = stored and cmsgpack.unpack(stored) or {{}}, {amounts}
    for i = 2, #old do
      local hold = old[i]
      local keep = hold[3] >= expires
      for _, seen in ipairs(settles) do keep = keep and not (hold[1] == seen[1] and hold[2] < seen[2]) end
      if keep then new[#new + 1] = hold end
    end
    for counter, amount in pairs(charge_of(old)) do change(counter, -amount) end
    for counter, amount in pairs(charge_of(new)) do change(counter, amount) end
    if new[2] or next(amounts) then
      redis.call('HSET', hash, 'o:' .. object, cmsgpack.pack(new))
    elseif stored then
      redis.call('HDEL', hash, 'o:' .. object)
    end
    if new[2] then
      redis.call('ZADD', holds, whole(oldest_hold(new)), object)
    elseif old[2] then
      redis.call('ZREM', holds, object)
    end
  end
  for counter, amount in pairs(changes) do
    local total = add(redis.call('HGET', hash, counter), amount)
    if total == '0' then redis.call('HDEL', hash, counter) else redis.call('HSET', hash, counter, total) end
  end
  return 1
end

-- Replies [cursor, object...]. It leaves out a name that was never shortened and has only holds, since that can be too
-- large to send along with others, and `survey` finds it.
function commands.scan(quota, cursor)
  if not is_whole(quota) then return condemn() end
  local reply, bytes = {cursor}, 0
  for _ = 1, BATCH do
    local next_cursor, found = unpack(redis.call('HSCAN', keys(quota), reply[1], 'MATCH', 'o:*', 'COUNT', 4))
    reply[1] = next_cursor
    for i = 1, #found, 2 do
      bytes = bytes + #found[i] + #found[i + 1]
      if #found[i] <= #'o:' + SHORTENED_BYTES or next(cmsgpack.unpack(found[i + 1])[1]) then
        reply[#reply + 1] = string.sub(found[i], 3)
      end
    end
    if next_cursor == '0' or bytes > BATCH_BYTES then break end
  end
  return reply
end

-- `quotas` is [[quota, objects to skip]...].
-- Replies [the cutoff, [[position of the quota, object]...], 1 if there are more, [objects with holds, for each quota]].
function commands.survey(quotas, age)
  local cutoff, found, bytes, more, held = math.max(now() - age, 0), {}, 0, 0, {}
  for i, wanted in ipairs(quotas) do
    local quota, skip = unpack(wanted)
    if not is_whole(quota) then return condemn() end
    local _, holds = keys(quota)
    held[i] = redis.call('ZCARD', holds) - 1
    for rank = skip, redis.call('ZCOUNT', holds, '-inf', '(' .. whole(cutoff)) - 1 do
      if #found == BATCH or bytes > BATCH_BYTES then
        more = 1
        break
      end
      local object = redis.call('ZRANGE', holds, rank, rank)[1]
      found[#found + 1], bytes = {i - 1, object}, bytes + #object
    end
  end
  return {cutoff, found, more, held}
end

if command ~= 'lead' then
  local state = redis.call('HMGET', root, 'leader', 'replication')
  if state[1] ~= leader or not same_primary(state[2]) then return false end
end
return commands[command](unpack(arguments, 3))
