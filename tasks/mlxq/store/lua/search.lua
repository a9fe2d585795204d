-- Looks at a stretch of a list, from its newest entry on, for those that hold one of some marks.
-- Returns where to go on, or -1 at the end, and those entries.
local list, request = KEYS[1], cjson.decode(ARGV[1])
local place, bytes, window, found = request.start, 0, 1, {}
while place - request.start < request.messages and bytes < request.bytes do
  local entries, before = redis.call('LRANGE', list, place, place + window - 1), bytes
  if #entries == 0 then return {-1, found} end
  for _, entry in ipairs(entries) do
    place, bytes = place + 1, bytes + #entry
    for _, mark in ipairs(request.marks) do
      if string.find(entry, mark, 1, true) then
        found[#found + 1] = entry
        break
      end
    end
  end
  -- Each read walks the list, so small entries are read many at a time.
  window = bytes - before < request.bytes / 16 and math.min(2 * window, 64) or 1
end
return {place, found}
