-- Returns 0 if the broker surely lacks the job whose id is spelled in ARGV[1], and otherwise 1.
-- ARGV[2] is its marker for an eta, and the lists that it could be on follow.
for i = 3, #ARGV do
  if redis.call('EXISTS', ARGV[i]) == 1 or redis.call('HEXISTS', waiting, ARGV[i]) == 1 then return 1 end
end
if redis.call('EXISTS', ARGV[2]) == 1 or redis.call('ZCOUNT', schedule, '-inf', now + 2) > 0 then return 1 end
for _, lease in ipairs(redis.call('ZRANGE', leases, 0, -1)) do
  if string.find(redis.call('HGET', messages, lease) or '', ARGV[1], 1, true) then return 1 end
end
return 0
