-- Stores the revoke notice in ARGV[1] for ARGV[2] seconds, unless the job has a state already.
local state, attempts, sent = unpack(KEYS)
if redis.call('EXISTS', state) == 1 then return end
redis.call('DEL', attempts, sent)
redis.call('SET', state, ARGV[1], 'EX', ARGV[2])
redis.call('PUBLISH', state, ARGV[1])
