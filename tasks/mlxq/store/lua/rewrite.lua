-- Replaces entries of a list between the places ARGV[1] and ARGV[2], or at any fields of a hash.
-- From ARGV[3] on come a field or '', an entry's SHA-1, and what takes its place.
local name, new = KEYS[1], {}
for i = 3, #ARGV, 3 do
  if ARGV[i] == '' then
    new[ARGV[i + 1]] = ARGV[i + 2]
  elseif redis.sha1hex(redis.call('HGET', name, ARGV[i]) or '') == ARGV[i + 1] then
    redis.call('HSET', name, ARGV[i], ARGV[i + 2])
  end
end
if next(new) then
  for i, entry in ipairs(redis.call('LRANGE', name, ARGV[1], ARGV[2])) do
    local replacement = new[redis.sha1hex(entry)]
    if replacement then redis.call('LSET', name, ARGV[1] + i - 1, replacement) end
  end
end
