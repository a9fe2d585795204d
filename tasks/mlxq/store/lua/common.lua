-- This file comes before each script that works on the broker.
local messages, leases, schedule, waiting = unpack(KEYS)
local SEEN_SECONDS = 60

-- For each message at the front of a list that sort.lua has seen, this key holds when it came.
local function seen_key(list) return waiting .. ':seen:' .. list end

-- An entry is a line and then a message. In an unacknowledged entry the line names the message's list.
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

-- Ends a lease, and returns its list and its message. The message keeps the id of its first lease,
-- which tells it from a second message for the same job.
local function take_back(lease)
  local entry = remove(lease)
  if not entry then return end
  local list, message = split(entry)
  local _, brace = string.find(message, '^%s*{')
  if brace and not string.find(message, '^{"mlxq_v1": ') then
    message = '{"mlxq_v1": "' .. lease .. '", ' .. string.sub(message, brace + 1)
  end
  return list, message
end

-- Requeues a message at the front of its own list, or at the back of another.
local function requeue(lease, other_list, since)
  local list, message = take_back(lease)
  if not list then return end
  if other_list then return redis.call('LPUSH', other_list, message) end
  redis.call('RPUSH', list, message)
  redis.call('RPUSH', seen_key(list), since or now)
  redis.call('EXPIRE', seen_key(list), SEEN_SECONDS)
end

-- The latest goes back first, so that the earliest ends up in front.
local function requeue_overdue(index)
  local overdue = redis.call('ZRANGEBYSCORE', index, '-inf', now, 'WITHSCORES', 'LIMIT', 0, 500)
  for i = #overdue, 1, -2 do requeue(overdue[i - 1], nil, overdue[i]) end
  return #overdue / 2
end
