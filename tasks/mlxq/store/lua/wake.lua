-- Requeues those of the jobs in ARGV[2] that wait for their eta. ARGV[1] begins each one's marker.
if redis.call('EXISTS', schedule) == 0 then return end
for _, id in ipairs(cjson.decode(ARGV[2])) do
  local lease = redis.call('GET', ARGV[1] .. id)
  if lease and redis.call('ZSCORE', schedule, lease) then requeue(lease) end
  redis.call('DEL', ARGV[1] .. id)
end
