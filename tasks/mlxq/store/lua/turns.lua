-- The tenants of one list take turns. A message that names a tenant is parked on a list of that
-- tenant's own, and those that name none stay where they are and share the tenant ''.
-- The hash `waiting` counts the parked messages of each list.

-- The tenant that was served last comes first here, and the others follow in their order.
local function turns_key(list) return waiting .. ':turns:' .. list end
local function parked_key(list, tenant) return waiting .. ':parked:' .. tenant .. ':' .. list end
local function count_parked(list) return tonumber(redis.call('HGET', waiting, list) or 0) end

local function park(list, tenant, message)
  local turns = turns_key(list)
  if redis.call('EXISTS', turns) == 0 then redis.call('RPUSH', turns, '') end
  local is_first = redis.call('LPUSH', parked_key(list, tenant), now .. '\n' .. message) == 1
  if is_first and redis.call('LINDEX', turns, 0) ~= tenant then redis.call('RPUSH', turns, tenant) end
  redis.call('PERSIST', turns)
  redis.call('HINCRBY', waiting, list, 1)
end

local function pop_unparked(list)
  local message = redis.call('RPOP', list)
  if message then return redis.call('RPOP', seen_key(list)) or now, message end
end

local function forget_parked(list)
  redis.call('HDEL', waiting, list)
  redis.call('EXPIRE', turns_key(list), SEEN_SECONDS)
end

-- Pops the message whose turn it is. Returns when it came and the message, or nothing.
local function pop(list)
  local turns = turns_key(list)
  if count_parked(list) > 0 then
    for _ = 1, redis.call('LLEN', turns) do
      local last = redis.call('LPOP', turns)
      if last == '' or redis.call('EXISTS', parked_key(list, last)) == 1 then
        redis.call('RPUSH', turns, last)
      end
      local tenant = redis.call('LINDEX', turns, 0)
      if tenant == '' then
        local since, message = pop_unparked(list)
        if message then return since, message end
      else
        local entry = redis.call('RPOP', parked_key(list, tenant))
        if entry then
          if redis.call('HINCRBY', waiting, list, -1) == 0 then forget_parked(list) end
          return split(entry)
        end
      end
    end
    forget_parked(list) -- Someone has deleted the parked messages.
  end
  local since, message = pop_unparked(list)
  if message then redis.call('DEL', turns) end
  return since, message
end
