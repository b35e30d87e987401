-- The ledger `a`, with one stored pod and one held create in the partition `abc`.
local prefix, partitioned = 'tollgate:v1:{a}:', 'u:cpu@ba7816bf8f01cfea414140de5dae2223'
redis.call('HSET', prefix .. 'root', 'epoch', 'e', 'opens_at', 0, 'leader', 'earlier', 'q:q', '=d',
  'run', string.match(redis.call('INFO', 'server'), 'run_id:(%x+)'),
  'replication', string.match(redis.call('INFO', 'replication'), 'master_replid:(%x+)'))
redis.call('HSET', prefix .. 'quota:q', '', 1, 'u:cpu', 2, partitioned, 5,
  'o:ns/pods/a', cmsgpack.pack({{['u:cpu'] = 2}}),
  'o:ns/pods/b', cmsgpack.pack({{}, {'uid', 0, 1e15, {[partitioned] = 5}}}))
redis.call('ZADD', prefix .. 'holds:q', '+inf', '', 1e15, 'ns/pods/b')
