-- Renews the leases in ARGV[3...]. Then, unless the time is past ARGV[2], puts back the messages
-- whose leases have run out.
-- Returns the time, how many were put back, and the caller's leases that are gone.
local seconds, trusted_until = tonumber(ARGV[1]), tonumber(ARGV[2])
local lost = {}
for i = 3, #ARGV do
  if redis.call('ZSCORE', leases, ARGV[i]) then
    redis.call('ZADD', leases, now + seconds, ARGV[i])
  else
    table.insert(lost, ARGV[i])
  end
end
return {tostring(now), now < trusted_until and requeue_overdue(leases) or 0, lost}
