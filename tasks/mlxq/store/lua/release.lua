-- Ends a lease in one of several ways. Returns 0, and does nothing, if it had been lost.
local lease, how = ARGV[1], ARGV[2]
if not redis.call('ZSCORE', leases, lease) then return 0 end

if how == 'requeue' then
  requeue(lease, ARGV[3])
elseif how == 'schedule' then
  redis.call('ZREM', leases, lease)
  redis.call('ZADD', schedule, now + ARGV[3], lease)
elseif how == 'dead_letter' then
  remove(lease)
  redis.call('LPUSH', ARGV[3], ARGV[4])
  redis.call('LTRIM', ARGV[3], 0, ARGV[5] - 1)
  for i = 6, #ARGV, 2 do redis.call('LPUSH', ARGV[i], ARGV[i + 1]) end
else -- Ack the message, and push its follow-ups, which come as pairs of a list and a message.
  remove(lease)
  for i = 3, #ARGV, 2 do redis.call('LPUSH', ARGV[i], ARGV[i + 1]) end
end
return 1
