-- Puts the state in ARGV[2] in place of the one in ARGV[1], unless its job has been erased.
if redis.call('GET', KEYS[1]) == ARGV[1] and redis.call('HEXISTS', KEYS[2], 'erased') == 0 then
  redis.call('SET', KEYS[1], ARGV[2])
  if ARGV[3] ~= '0' then redis.call('EXPIRE', KEYS[1], ARGV[3]) end
  redis.call('PUBLISH', KEYS[1], ARGV[2])
end
