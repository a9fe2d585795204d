-- Returns the lists on which the messages of the lists in ARGV are parked.
local found = {}
for _, list in ipairs(ARGV) do
  for _, tenant in ipairs(redis.call('LRANGE', turns_key(list), 0, -1)) do
    found[#found + 1] = parked_key(list, tenant, '')
    for _, user in ipairs(redis.call('LRANGE', users_key(list, tenant), 0, -1)) do
      if user ~= '' then found[#found + 1] = parked_key(list, tenant, user) end
    end
  end
end
return found
