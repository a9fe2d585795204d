-- Pops messages and records them as unacknowledged, with nothing in between.
-- Returns the time, the pauses, and for each message its lease's id, when it came, its list's name
-- and itself. `rooms` says for each priority how many the worker can take, and the last is the least.
local request = cjson.decode(ARGV[1])
local taken, count, bytes = {}, 0, 0

local function next_lease()
  return string.format('%s:%012d', request.worker, request.serial + count)
end

local function deliver(since, list, message)
  local lease = next_lease()
  redis.call('ZADD', leases, now + request.seconds, lease)
  table.insert(taken, {lease, tostring(since), list, message})
  count, bytes = count + 1, bytes + #message
end

-- A call whose reply was lost is repeated with the same serial, and gets the same messages.
while redis.call('HEXISTS', messages, next_lease()) == 1 do
  deliver(now, split(redis.call('HGET', messages, next_lease())))
end

requeue_overdue(schedule)

-- The worker may have slept since it chose these queues, and lost them to other weights.
local function room(priority) return now > request.deadline and 0 or request.rooms[priority] end

-- Returns how many this worker may take, so that all workers with room get the same load.
local function share(queue)
  local total, workers = request.load, 1
  for _, list in ipairs(queue.lists) do total = total + count_ready(list) end
  local takers = redis.call('HGETALL', queue.takers)
  for i = 1, #takers, 2 do
    local load, deadline = string.match(takers[i + 1], '(%S+) (%S+)')
    if tonumber(deadline) < now then
      redis.call('HDEL', queue.takers, takers[i])
    elseif takers[i] ~= request.worker then
      total, workers = total + load, workers + 1
    end
  end
  return math.ceil(total / workers) - request.load
end

for _, queue in ipairs(request.queues) do queue.share = is_paused[queue.pause] and 0 or share(queue) end

-- The best priority goes first. Within one priority, the queues take turns.
for priority = 1, #request.rooms do
  repeat
    local before = count
    for _, queue in ipairs(request.queues) do
      if count < room(priority) and bytes < request.bytes and queue.share > 0 then
        local list = queue.lists[priority]
        local since, message = pop(list)
        if message then
          redis.call('HSET', messages, next_lease(), list .. '\n' .. message)
          deliver(since, list, message)
          queue.share = queue.share - 1
        end
      end
    end
  until count == before
end

-- An idle worker calls this all the time, and each write reaches the disk, so it writes only changes.
for _, queue in ipairs(request.queues) do
  local load, deadline = string.match(redis.call('HGET', queue.takers, request.worker) or '-1 0', '(%S+) (%S+)')
  if count >= room(#request.rooms) then
    redis.call('HDEL', queue.takers, request.worker)
  elseif tonumber(load) ~= request.load + count or tonumber(deadline) < now + 0.5 then
    redis.call('HSET', queue.takers, request.worker, (request.load + count) .. ' ' .. (now + 1.5))
    redis.call('EXPIRE', queue.takers, 60)
  end
end

return {tostring(now), pauses, taken}
