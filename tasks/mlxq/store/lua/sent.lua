-- Records that a job was sent, and when, for ARGV[1] seconds.
redis.call('SET', KEYS[1], now, 'EX', ARGV[1])
