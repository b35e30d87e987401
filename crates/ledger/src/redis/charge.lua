-- Takes tokens and holds quota for one request, all or nothing.
--
-- KEYS: the root; each bucket; each claim's hash and its set of holds.
-- ARGV[1]: [dry run, [[interval, window]...], [[quota, definition, optional, object, uid, base version,
--           [counter...], [amount...], [limit or -1...], basis, bytes that the partition adds to a counter]...],
--           whether the caller may grant holds, whether this is its final try]
-- Reply: each bucket's wait in microseconds; then for each claim -1 if it is closed, or the number of its excesses
--        followed by each one's position, growth and total. The reply is nil if the ledger is full. It is 0, unless
--        the try is final, if the caller must attend before it can take from an open quota.

-- Requests choose the keys of buckets and the names of objects, so both have a bound. A bucket that will be full within
-- a minute goes by itself soon enough, and only the others are counted, in the sorted set `lasting`.
local MAX_HELD_OBJECTS, MAX_LASTING_BUCKETS, LASTING = 100000, 200000, 60e6
local lasting = prefix .. 'lasting'

local dry_run, buckets, claims, may_grant, is_final = unpack(cjson.decode(ARGV[1]))
local state = claims[1] and redis.call('HMGET', root, 'replication', 'epoch')
local epoch = state and is_intact(state[1]) and state[2]
local time, reply, limited, fits = now(), {}, false, true

-- GCRA: a bucket is the time at which it will be full. The upper bound is for a clock that went back.
for i, bucket in ipairs(buckets) do
  local full_at = math.min(math.max(tonumber(redis.call('GET', KEYS[1 + i])) or 0, time), time + bucket[2])
  bucket.full_at = full_at + bucket[1]
  reply[i] = math.max(bucket.full_at - time - bucket[2], 0)
  limited = limited or reply[i] > 0
  bucket.member = reply[i] == 0 and bucket.full_at - time > LASTING and string.sub(KEYS[1 + i], -32)
  if bucket.member and redis.call('ZCOUNT', lasting, whole(time), '+inf') >= MAX_LASTING_BUCKETS
    and not redis.call('ZSCORE', lasting, bucket.member) then
    return false
  end
end

-- A quota whose limits have changed stays open for a claim that is checked only against those that are counted.
local function is_open(claim)
  local definition = redis.call('HGET', root, 'q:' .. claim[1])
  if definition == '=' .. claim[2] then return true end
  local counted = redis.call('HGET', root, 'l:' .. claim[1])
  counted = counted and counted ~= '' and cjson.decode(counted)
  if not counted or counted[1] ~= definition or counted[2] ~= claim[10] or claim[10] == '' then return false end
  for j, counter in ipairs(claim[7]) do
    if claim[9][j] >= 0 and not counted[3][string.sub(counter, 3, -claim[11] - 1)] then return false end
  end
  return true
end

local is_seated = dry_run or (may_grant and epoch == callers_epoch)
for i, claim in ipairs(claims) do
  local _, _, optional, object, _, _, counters, amounts, limits = unpack(claim)
  local hash, open = KEYS[#buckets + 2 * i], epoch and is_open(claim)
  if open and not is_seated and not is_final then return 0 end
  local fields = open and is_seated and redis.call('HMGET', hash, '', 'o:' .. object, unpack(counters))
  local count = #reply + 1
  if fields and fields[1] then
    -- The set also has its empty member.
    if not fields[2] and redis.call('ZCARD', KEYS[#buckets + 2 * i + 1]) > MAX_HELD_OBJECTS then return false end
    reply[count] = 0
    claim.entry, claim.totals = fields[2] and cmsgpack.unpack(fields[2]) or {{}}, {}
    local share = share_of(claim.entry)
    for j, counter in ipairs(counters) do
      local growth, total = math.max(amounts[j] - (share[counter] or 0), 0), fields[2 + j] or '0'
      local key = all_owners(counter)
      local key_total = key and (redis.call('HGET', hash, key) or '0')
      -- A key is taken if another object has it under another owner.
      local used = key and key_total - total - ((share[key] or 0) - (share[counter] or 0)) or total
      if limits[j] >= 0 and (key and used > 0 or not key and total + growth > limits[j]) then
        reply[count], fits = reply[count] + 1, false
        for _, value in ipairs({j - 1, growth, used}) do reply[#reply + 1] = value end
      elseif growth > 0 then
        local totals = claim.totals
        totals[#totals + 1], totals[#totals + 2] = counter, add(total, growth)
        if key then totals[#totals + 1], totals[#totals + 2] = key, add(key_total, growth) end
      end
    end
  else
    reply[count], fits = -1, fits and optional
  end
end

if dry_run or limited then return reply end

for i, bucket in ipairs(buckets) do
  local expires = whole(math.ceil(bucket.full_at / 1000))
  redis.call('SET', KEYS[1 + i], whole(bucket.full_at), 'PXAT', expires)
  if bucket.member then
    local ended = redis.call('ZCOUNT', lasting, '-inf', whole(time))
    if ended > 0 then redis.call('ZREMRANGEBYRANK', lasting, 0, math.min(ended, 8) - 1) end
    redis.call('ZADD', lasting, whole(bucket.full_at), bucket.member)
    if redis.call('PEXPIREAT', lasting, expires, 'NX') == 0 then redis.call('PEXPIREAT', lasting, expires, 'GT') end
  end
end

for i, claim in ipairs(claims) do
  local entry = fits and claim.entry
  if entry then
    local object, amounts, was_oldest = claim[4], {}, oldest_hold(entry)
    for j, counter in ipairs(claim[7]) do amounts[counter] = claim[8][j] end
    add_hold(entry, claim[5], claim[6], time, amounts)
    redis.call('HSET', KEYS[#buckets + 2 * i], 'o:' .. object, cmsgpack.pack(entry), unpack(claim.totals))
    if oldest_hold(entry) ~= was_oldest then
      redis.call('ZADD', KEYS[#buckets + 2 * i + 1], whole(oldest_hold(entry)), object)
    end
  end
end
return reply
