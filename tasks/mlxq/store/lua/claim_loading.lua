-- Gives the worker in ARGV[1] the right to load a model for ARGV[2] seconds, unless another has it.
if (redis.call('GET', KEYS[1]) or ARGV[1]) ~= ARGV[1] then return false end
return redis.call('SET', KEYS[1], ARGV[1], 'EX', ARGV[2])
