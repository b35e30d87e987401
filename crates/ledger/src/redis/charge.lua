-- Takes tokens and holds quota for one request, all or nothing.
--
-- KEYS: the root; each bucket; each claim's hash and its set of holds.
-- ARGV[1]: [dry run, [[interval, window]...], [[quota, definition, optional, object, uid, base version,
--           [counter...], [amount...], [limit or -1...]]...]]
-- Reply: each bucket's wait in microseconds; then for each claim -1 if it is closed, or the number of its excesses
--        followed by each one's position, growth and total. The reply is nil if the ledger is full.

-- Requests choose the keys of buckets and the names of objects, so both have a bound. A bucket that will be full within
-- a minute goes by itself soon enough, and only the others are counted, in the sorted set `lasting`.
local MAX_HELD_OBJECTS, MAX_LASTING_BUCKETS, LASTING = 100000, 200000, 60e6
local lasting = string.sub(root, 1, -#'root' - 1) .. 'lasting'

local dry_run, buckets, claims = unpack(cjson.decode(ARGV[1]))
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

local trusted
for i, claim in ipairs(claims) do
  local quota, definition, optional, object, _, _, counters, amounts, limits = unpack(claim)
  local state = redis.call('HMGET', root, 'replication', 'q:' .. quota, 'epoch')
  if trusted == nil then trusted = state[3] and same_primary(state[1]) end
  local fields = trusted and state[2] == '=' .. definition
    and redis.call('HMGET', KEYS[#buckets + 2 * i], '', 'o:' .. object, unpack(counters))
  local count = #reply + 1
  if fields and fields[1] then
    -- The set also has its empty member.
    if not fields[2] and redis.call('ZCARD', KEYS[#buckets + 2 * i + 1]) > MAX_HELD_OBJECTS then return false end
    reply[count] = 0
    claim.entry, claim.totals = fields[2] and cmsgpack.unpack(fields[2]) or {{}}, {}
    local charge = charge_of(claim.entry)
    for j, counter in ipairs(counters) do
      local growth, total = math.max(amounts[j] - (charge[counter] or 0), 0), fields[2 + j] or '0'
      if limits[j] >= 0 and total + growth > limits[j] then
        reply[count], fits = reply[count] + 1, false
        for _, value in ipairs({j - 1, growth, total}) do reply[#reply + 1] = value end
      elseif growth > 0 then
        claim.totals[#claim.totals + 1] = counter
        claim.totals[#claim.totals + 1] = add(total, growth)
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

local function covers(amounts, others)
  for counter, amount in pairs(others) do
    if amount > (amounts[counter] or 0) then return false end
  end
  return true
end

for i, claim in ipairs(claims) do
  local entry = fits and claim.entry
  if entry then
    local object, hold, was_oldest = claim[4], {claim[5], claim[6], time, {}}, oldest_hold(entry)
    for j, counter in ipairs(claim[7]) do hold[4][counter] = claim[8][j] end
    for j = #entry, 2, -1 do
      if entry[j][1] == hold[1] and entry[j][2] == hold[2] and covers(hold[4], entry[j][4]) then table.remove(entry, j) end
    end
    if #entry > MAX_HOLDS then
      local newest, before = table.remove(entry), table.remove(entry)
      entry[#entry + 1] = {'', MAX_AMOUNT, newest[3], charge_of({newest[4], before})}
    end
    entry[#entry + 1] = hold
    redis.call('HSET', KEYS[#buckets + 2 * i], 'o:' .. object, cmsgpack.pack(entry), unpack(claim.totals))
    if oldest_hold(entry) ~= was_oldest then
      redis.call('ZADD', KEYS[#buckets + 2 * i + 1], whole(oldest_hold(entry)), object)
    end
  end
end
return reply
