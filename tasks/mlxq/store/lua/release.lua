-- Ends a lease in one of several ways. Returns 0, and does nothing, if it had been lost.
local lease, how = ARGV[1], ARGV[2]
if not redis.call('ZSCORE', leases, lease) then return 0 end

-- Drops the message. From ARGV[first] on come a topic and the events to publish on it, and then the
-- follow-ups to push, as pairs of a list and a message.
local function ack(first)
  remove(lease)
  if ARGV[first + 1] ~= '' then redis.pcall('PUBLISH', ARGV[first], ARGV[first + 1]) end
  for i = first + 2, #ARGV, 2 do redis.call('LPUSH', ARGV[i], ARGV[i + 1]) end
end

if how == 'requeue' then
  requeue(lease, ARGV[3])
elseif how == 'schedule' then
  local due, marker = ARGV[3], ARGV[4]
  redis.call('ZREM', leases, lease)
  redis.call('ZADD', schedule, due, lease)
  redis.call('SET', marker, lease, 'EX', math.max(1, math.ceil(due - now)))
elseif how == 'dead_letter' then
  redis.call('LPUSH', ARGV[3], ARGV[4])
  redis.call('LTRIM', ARGV[3], 0, ARGV[5] - 1)
  redis.call('EXPIRE', ARGV[3], ARGV[6])
  ack(7)
else
  ack(3)
end
return 1
