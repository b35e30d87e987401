-- Adds notices to those that wait for the leader, or takes them all.
--
-- KEYS[1]: a sorted set of the notices, each scored by how often it was posted.
-- ARGV[1]: [most notices, milliseconds to keep them, [[notice, count]...]]. Without notices to add, all are taken.
-- Reply: what was taken, as notice, count, notice, count...

local most, lifetime, notices = unpack(cjson.decode(ARGV[1]))

if #notices == 0 then
  local all = redis.call('ZRANGE', KEYS[1], 0, -1, 'WITHSCORES')
  if #all > 0 then redis.call('DEL', KEYS[1]) end
  return all
end

for _, notice in ipairs(notices) do
  if redis.call('ZCARD', KEYS[1]) < most or redis.call('ZSCORE', KEYS[1], notice[1]) then
    redis.call('ZINCRBY', KEYS[1], notice[2], notice[1])
  end
end
redis.call('PEXPIRE', KEYS[1], lifetime, 'NX')
return {}
