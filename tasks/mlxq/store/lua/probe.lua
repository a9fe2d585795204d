-- Reads a key that it has not declared, as the other scripts do.
return redis.call('EXISTS', KEYS[1] .. ':undeclared')
