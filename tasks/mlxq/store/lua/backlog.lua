-- Returns for each queue how many of its messages are ready and how many are paused, the index of
-- the best priority that is ready, and each priority's oldest ready messages as {since, id}.
-- The id is '' for a job with an eta, whose wait does not begin when it is sent.
local request, found = cjson.decode(ARGV[1]), {}
local first_seen = waiting .. ':oldest'

local function id_in(message)
  return not string.find(message, '"eta": "', 1, true) and string.match(message, '"id": "([^"\\]*)"') or ''
end

-- Plain Celery does not say when it sent a job, and no worker may be up to see it come.
local function oldest_unsorted(list)
  local message = redis.call('LINDEX', list, -1)
  local tag, since = string.match(redis.call('HGET', first_seen, list) or '', '(%S+) (%S+)')
  if not message then
    if tag then redis.call('HDEL', first_seen, list) end
    return
  end
  if tag ~= redis.sha1hex(message) then
    since = now
    redis.call('HSET', first_seen, list, redis.sha1hex(message) .. ' ' .. now)
    redis.call('EXPIRE', first_seen, request.seconds)
  end
  return {tostring(math.min(since, redis.call('LINDEX', seen_key(list), -1) or now)), id_in(message)}
end

local function oldest_parked(list)
  local best, best_message
  for _, tenant in ipairs(count_parked(list) > 0 and redis.call('LRANGE', turns_key(list), 0, -1) or {}) do
    for _, parked in ipairs(paused_tenants[tenant] and {} or parked_keys(list, tenant)) do
      local entry = redis.call('LINDEX', parked, -1)
      if entry then
        local since, message = split(entry)
        if not best or tonumber(since) < tonumber(best) then best, best_message = since, message end
      end
    end
  end
  return best and {best, id_in(best_message)}
end

for i, queue in ipairs(request.queues) do
  local ready, paused, best, oldest = 0, 0, -1, {}
  for priority, list in ipairs(queue.lists) do
    ready, paused = ready + count_ready(list), paused + count_paused(list)
    if best < 0 and ready > 0 then best = priority - 1 end
    if request.with_oldest then
      oldest[#oldest + 1] = oldest_unsorted(list)
      oldest[#oldest + 1] = oldest_parked(list)
    end
  end
  found[i] = is_paused[queue.pause] and {0, ready + paused, -1, oldest} or {ready, paused, best, oldest}
end
return found
