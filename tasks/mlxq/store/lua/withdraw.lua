-- Takes back the STARTED in ARGV[1], if it still stands, and the attempt in ARGV[2], if there is one.
if redis.call('GET', KEYS[1]) == ARGV[1] then redis.call('DEL', KEYS[1]) end
if ARGV[2] then redis.call('HDEL', KEYS[2], ARGV[2]) end
