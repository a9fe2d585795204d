-- Returns the lists on which the messages of the lists in ARGV are parked.
local found = {}
for _, list in ipairs(ARGV) do
  for _, tenant in ipairs(redis.call('LRANGE', turns_key(list), 0, -1)) do
    for _, parked in ipairs(parked_keys(list, tenant)) do found[#found + 1] = parked end
  end
end
return found
