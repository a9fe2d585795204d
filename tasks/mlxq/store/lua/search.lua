-- Looks at a stretch of a list, from its newest entry on, for those that hold one of some marks.
-- Returns where to go on, or -1 at the end, those entries, and when sort.lua saw each, or ''.
local list, request = KEYS[1], cjson.decode(ARGV[1])
local place, bytes, window, found, times = request.start, 0, 1, {}, {}
local length = redis.call('LLEN', list)
while place - request.start < request.messages and bytes < request.bytes do
  local entries, before = redis.call('LRANGE', list, place, place + window - 1), bytes
  if #entries == 0 then return {-1, found, times} end
  for _, entry in ipairs(entries) do
    place, bytes = place + 1, bytes + #entry
    for _, mark in ipairs(request.marks) do
      if string.find(entry, mark, 1, true) then
        found[#found + 1] = entry
        times[#found] = request.seen and redis.call('LINDEX', request.seen, place - length - 1) or ''
        break
      end
    end
  end
  -- Each read walks the list, so small entries are read many at a time.
  window = bytes - before < request.bytes / 16 and math.min(2 * window, 64) or 1
end
return {place, found, times}
