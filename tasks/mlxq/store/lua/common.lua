-- This file comes before each script that works on the broker.
local messages, leases, schedule = KEYS[1], KEYS[2], KEYS[3]

-- The time is Redis's, since the workers' clocks may differ.
local time = redis.call('TIME')
local now = time[1] + time[2] / 1e6

-- An unacknowledged entry is the name of the list that it came from, a line break, and the message.
local function split(entry)
  local cut = string.find(entry, '\n', 1, true)
  return string.sub(entry, 1, cut - 1), string.sub(entry, cut + 1)
end

local function remove(lease)
  local entry = redis.call('HGET', messages, lease)
  redis.call('HDEL', messages, lease)
  redis.call('ZREM', leases, lease)
  redis.call('ZREM', schedule, lease)
  return entry
end

-- Requeues a message at the front of its own list, or at the back of another. The message keeps the
-- id of its first lease, which tells it from a second message for the same job.
local function requeue(lease, other_list)
  local entry = remove(lease)
  if not entry then return end
  local list, message = split(entry)
  local _, brace = string.find(message, '^%s*{')
  if brace and not string.find(message, '^{"mlxq_v1": ') then
    message = '{"mlxq_v1": "' .. lease .. '", ' .. string.sub(message, brace + 1)
  end
  redis.call(other_list and 'LPUSH' or 'RPUSH', other_list or list, message)
end

-- The latest goes back first, so that the earliest ends up in front.
local function requeue_overdue(index)
  local overdue = redis.call('ZRANGEBYSCORE', index, '-inf', now, 'LIMIT', 0, 500)
  for i = #overdue, 1, -1 do requeue(overdue[i]) end
  return #overdue
end
