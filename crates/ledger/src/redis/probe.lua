#!lua
-- Runs every command of a charge on one scratch key. So it fails wherever a charge would: on a replica, on a Redis before 7,
-- on a full server, and for a user who lacks a right.

local key, time = KEYS[1], redis.call('TIME')
local expires = string.format('%d', time[1] * 1000 + 60000)
redis.call('DEL', key)
redis.call('SET', key, 1, 'PXAT', expires)
redis.call('GET', key)
redis.call('DEL', key)
redis.call('HSET', key, 'field', 1)
redis.call('HGET', key, 'field')
redis.call('HMGET', key, 'field')
redis.call('HDEL', key, 'field')
redis.call('ZADD', key, 1, 'member')
redis.call('ZSCORE', key, 'member')
redis.call('ZCARD', key)
redis.call('ZCOUNT', key, 0, 1)
redis.call('PEXPIREAT', key, expires, 'NX')
return redis.call('ZREMRANGEBYRANK', key, 0, 0)
