-- Shared by the leader and the members: the keys of a quota, and the list of members.

local members = prefix .. 'members'

local function keys(quota)
  return prefix .. 'quota:' .. quota, prefix .. 'holds:' .. quota
end

-- Both keys of a quota have an empty member, so that one which was evicted or deleted is told from one with no entries.
local function is_whole(quota)
  local hash, holds = keys(quota)
  return redis.call('HEXISTS', hash, '') == 1 and redis.call('ZSCORE', holds, '')
end

-- A quota that is new starts empty and closed. Tells whether the quota is whole.
local function begin_quota(quota)
  if redis.call('HSETNX', root, 'q:' .. quota, '') == 0 then return is_whole(quota) end
  local hash, holds = keys(quota)
  redis.call('UNLINK', hash, holds)
  redis.call('HSET', hash, '', 1)
  return redis.call('ZADD', holds, '+inf', '')
end

-- A member's record is [the time of its last call, the time of the last list that it has read, whether it is a gateway,
-- whether the others know of it, the epoch that has all its holds].
local function absent_gateway()
  return cmsgpack.pack({now(), MAX_AMOUNT, true, false, ''})
end

-- Gateways of a release without members cannot put their holds back, so they count as one member that never does.
local function note_unlisted_gateways()
  redis.call('HSET', members, 'unlisted', absent_gateway())
end

-- The leader of such a release writes no copy of its token.
local function note_unlisted_leader()
  local tokens = redis.call('HMGET', root, 'leader', 'musters')
  if tokens[1] and tokens[1] ~= tokens[2] then note_unlisted_gateways() end
end

