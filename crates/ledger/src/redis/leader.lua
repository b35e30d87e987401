-- All that the leader does. It replies nil to a caller that is deposed.
--
-- KEYS: the root.
-- ARGV[1]: [command, leader, argument...], as the functions below take them.

-- Earlier releases write names of any length into this layout, so replies are bounded in bytes as well as in number.
local BATCH, BATCH_BYTES, SHORTENED_BYTES = 64, 1048576, 1024
local arguments = cjson.decode(ARGV[1])
local command, leader = arguments[1], arguments[2]
local commands = {}

local state = redis.call('HMGET', root, 'leader', 'replication')
local has_lost_nothing = is_intact(state[2])

-- Replies [the time, field, value...] of the root.
function commands.lead()
  note_unlisted_leader()
  if not has_lost_nothing and redis.call('EXISTS', root) == 1 then condemn() end
  redis.call('HSET', root, 'leader', leader, 'musters', leader, 'run', info('server', 'run_id:') or '',
    'replication', info('replication', 'master_replid:') or '')
  local reply = redis.call('HGETALL', root)
  table.insert(reply, 1, whole(now()))
  return reply
end

function commands.renew(token)
  return redis.call('HSET', root, 'leader', token, 'musters', token)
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
  if wait > 0 then redis.call('HSET', root, 'horizon', whole(wait)) end
  redis.call('HDEL', root, 'damaged')
  return 1
end

-- Ends the wait if every gateway has put its holds back, or the leader has waited for long enough.
-- Replies [1 if the wait is over, the gateways that are missing, [quota...]].
function commands.muster(is_late)
  local epoch, vouched = unpack(redis.call('HMGET', root, 'epoch', 'vouched'))
  local missing, quotas = 0, {}
  for _, packed in ipairs(redis.call('HVALS', members)) do
    local record = cmsgpack.unpack(packed)
    if record[3] and record[5] ~= epoch then missing = missing + 1 end
  end
  if not is_late and (missing > 0 or vouched ~= epoch) then return {0, missing, quotas} end
  redis.call('HSET', root, 'opens_at', 0)
  for _, field in ipairs(redis.call('HKEYS', root)) do
    if string.sub(field, 1, 2) == 'q:' then quotas[#quotas + 1] = string.sub(field, 3) end
  end
  return {1, missing, quotas}
end

-- `definition` starts with '=', or is empty to close the quota. `counted` is the field `l:` as `charge.lua` reads it.
function commands.define(quota, definition, counted)
  if not begin_quota(quota) then return condemn() end
  return redis.call('HSET', root, 'q:' .. quota, definition, 'l:' .. quota, counted)
end

function commands.remove(quota)
  redis.call('UNLINK', keys(quota))
  redis.call('HDEL', root, 'l:' .. quota)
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
      if not hold[5] then note_unlisted_gateways() end
      local keep = hold[3] >= expires
      for _, seen in ipairs(settles) do keep = keep and not (hold[1] == seen[1] and hold[2] < seen[2]) end
      if keep then new[#new + 1] = hold end
    end
    for counter, amount in pairs(share_of(old)) do change(counter, -amount) end
    for counter, amount in pairs(share_of(new)) do change(counter, amount) end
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
  redis.call('HSET', root, 'horizon', whole(age))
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

if command ~= 'lead' and (state[1] ~= leader or not has_lost_nothing) then return false end
return commands[command](unpack(arguments, 3))
