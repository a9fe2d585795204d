-- Pops messages and records them as unacknowledged, with nothing in between.
-- Returns lease id, list and message for each.
local ask = cjson.decode(ARGV[1])
local taken, count, bytes = {}, 0, 0

local function next_lease()
  return string.format('%s:%012d', ask.worker, ask.serial + count)
end

local function deliver(list, message)
  local lease = next_lease()
  redis.call('ZADD', leases, now + ask.seconds, lease)
  table.insert(taken, {lease, list, message})
  count, bytes = count + 1, bytes + #message
end

-- A call whose reply was lost is repeated with the same serial, and gets the same messages.
while redis.call('HEXISTS', messages, next_lease()) == 1 do
  deliver(split(redis.call('HGET', messages, next_lease())))
end

put_back_overdue(schedule)

-- How many this worker may take, so that all who have room end up with the same load.
local function share(queue)
  local total, workers = ask.load, 1
  for _, list in ipairs(queue.lists) do total = total + redis.call('LLEN', list) end
  local takers = redis.call('HGETALL', queue.takers)
  for i = 1, #takers, 2 do
    local load, deadline = string.match(takers[i + 1], '(%S+) (%S+)')
    if tonumber(deadline) < now then
      redis.call('HDEL', queue.takers, takers[i])
    elseif takers[i] ~= ask.worker then
      total, workers = total + load, workers + 1
    end
  end
  return math.ceil(total / workers) - ask.load
end

for _, queue in ipairs(ask.queues) do queue.share = share(queue) end

-- Priority first. Within one, the queues take turns.
for priority = 1, ask.priorities do
  repeat
    local before = count
    for _, queue in ipairs(ask.queues) do
      if count < ask.room and bytes < ask.bytes and queue.share > 0 then
        local list = queue.lists[priority]
        local message = redis.call('RPOP', list)
        if message then
          redis.call('HSET', messages, next_lease(), list .. '\n' .. message)
          deliver(list, message)
          queue.share = queue.share - 1
        end
      end
    end
  until count == before
end

-- An idle worker calls this all the time, so it writes only news: each write reaches the disk.
for _, queue in ipairs(ask.queues) do
  local load, deadline = string.match(redis.call('HGET', queue.takers, ask.worker) or '-1 0', '(%S+) (%S+)')
  if count >= ask.room then
    redis.call('HDEL', queue.takers, ask.worker)
  elseif tonumber(load) ~= ask.load + count or tonumber(deadline) < now + 0.5 then
    redis.pcall('HSET', queue.takers, ask.worker, (ask.load + count) .. ' ' .. (now + 1.5))
    redis.call('EXPIRE', queue.takers, 60)
  end
end

return taken
