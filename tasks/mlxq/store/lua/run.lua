-- Stores a run's report, or the order to cancel it. Returns whether there was such an order.
-- A command that begins takes an earlier order away.
local run, runs, cancelled = unpack(KEYS)
local action, id, report, seconds = unpack(ARGV)
local was_cancelled = redis.call('SISMEMBER', cancelled, id)
if action == 'cancel' then
  redis.call('SADD', cancelled, id)
else
  if action == 'begin' then redis.call('SREM', cancelled, id) end
  redis.call('HSET', run, 'report', report, 'time', now)
  redis.call('ZADD', runs, now, id)
end
for _, old in ipairs(redis.call('ZRANGEBYSCORE', runs, '-inf', now - seconds)) do
  redis.call('ZREM', runs, old)
  redis.call('SREM', cancelled, old)
end
for _, name in ipairs(KEYS) do redis.call('EXPIRE', name, seconds) end
return was_cancelled
