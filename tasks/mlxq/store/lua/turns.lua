-- The tenants of one list take turns, and so do the users within a tenant. A message that names
-- either is parked on a list of their own. Those that name neither stay where they are.
-- The hash `waiting` counts the parked messages of each list, and '' stands for no name.

-- In each of these rings, the one that was served last comes first, and the others follow in order.
local function turns_key(list) return waiting .. ':turns:' .. list end
local function users_key(list, tenant) return waiting .. ':users:' .. tenant .. ':' .. list end
local function parked_key(list, tenant, user)
  return waiting .. ':parked:' .. tenant .. (user == '' and '' or '/' .. user) .. ':' .. list
end
local function count_parked(list) return tonumber(redis.call('HGET', waiting, list) or 0) end
local function exists(...) return redis.call('EXISTS', ...) > 0 end
local function has_parked(list, tenant) return exists(parked_key(list, tenant, ''), users_key(list, tenant)) end

-- Returns the lists on which a tenant's messages are parked.
local function parked_keys(list, tenant)
  local found = {parked_key(list, tenant, '')}
  for _, user in ipairs(redis.call('LRANGE', users_key(list, tenant), 0, -1)) do
    if user ~= '' then found[#found + 1] = parked_key(list, tenant, user) end
  end
  return found
end

-- A paused tenant gets no turn. A paused run's messages are parked as if it were such a tenant.
local pauses, is_paused, paused_tenants = redis.call('HKEYS', waiting .. ':paused'), {}, {}
for _, pause in ipairs(pauses) do
  local kind, name = string.match(pause, '^(%a+):(.*)$')
  is_paused[pause] = true
  if kind == 'tenant' then paused_tenants[redis.sha1hex(name)] = true end
  if kind == 'run' then paused_tenants['run-' .. redis.sha1hex(name)] = true end
end

-- To count a tenant's messages is to visit each of its users, so the count is kept for a while.
local function count_key(list, tenant) return waiting .. ':count:' .. tenant .. ':' .. list end

local function count_of(list, tenant, is_anew)
  local count = not is_anew and tonumber(redis.call('GET', count_key(list, tenant)))
  if count then return count end
  local lists = parked_keys(list, tenant)
  count = 0
  for _, parked in ipairs(lists) do count = count + redis.call('LLEN', parked) end
  if #lists > 1 then redis.pcall('SET', count_key(list, tenant), count, 'EX', 10) end
  return count
end

local paused_counts = {}
local function count_paused(list, is_anew)
  if is_anew or not paused_counts[list] then
    paused_counts[list] = 0
    for tenant in pairs(count_parked(list) > 0 and paused_tenants or {}) do
      paused_counts[list] = paused_counts[list] + count_of(list, tenant, is_anew)
    end
  end
  return paused_counts[list]
end

local function count_ready(list) return redis.call('LLEN', list) + count_parked(list) - count_paused(list) end

local function join(ring, member, is_waiting)
  if not exists(ring) then redis.call('RPUSH', ring, '') end
  if member ~= '' and not is_waiting and redis.call('LINDEX', ring, 0) ~= member then
    redis.call('RPUSH', ring, member)
  end
  redis.call('PERSIST', ring)
end

local function park(list, tenant, user, message, since)
  local parked = parked_key(list, tenant, user)
  join(turns_key(list), tenant, has_parked(list, tenant))
  if user ~= '' then join(users_key(list, tenant), user, exists(parked)) end
  redis.call('LPUSH', parked, (since or now) .. '\n' .. message)
  redis.call('HINCRBY', waiting, list, 1)
  if exists(count_key(list, tenant)) then redis.call('INCR', count_key(list, tenant)) end
end

local function forget_parked(list)
  redis.call('HDEL', waiting, list)
  redis.call('EXPIRE', turns_key(list), SEEN_SECONDS)
end

local function pop_own(list, tenant, user)
  if tenant == '' and user == '' then
    local message = redis.call('RPOP', list)
    if message then return redis.call('RPOP', seen_key(list)) or now, message end
    return
  end
  local entry = redis.call('RPOP', parked_key(list, tenant, user))
  if not entry then return end
  redis.call('DEL', count_key(list, tenant))
  if redis.call('HINCRBY', waiting, list, -1) == 0 then forget_parked(list) end
  return split(entry)
end

local function pop_in_turn(ring, is_waiting, pop_member)
  for _ = 1, redis.call('LLEN', ring) do
    local last = redis.call('LPOP', ring)
    if last == '' or is_waiting(last) then redis.call('RPUSH', ring, last) end
    local since, message = pop_member(redis.call('LINDEX', ring, 0))
    if message then return since, message end
  end
end

local function pop_tenant(list, tenant)
  if paused_tenants[tenant] then return end
  local ring = users_key(list, tenant)
  if not exists(ring) then return pop_own(list, tenant, '') end
  local function is_waiting(user) return user ~= '' and exists(parked_key(list, tenant, user)) end
  local since, message = pop_in_turn(ring, is_waiting, function(user) return pop_own(list, tenant, user) end)
  local users = redis.call('LRANGE', ring, 0, 2)
  if #users < 3 and not (is_waiting(users[1]) or is_waiting(users[2] or '')) then redis.call('DEL', ring) end
  return since, message
end

-- Pops the message whose turn it is. Returns when it came and the message, or nothing.
local function pop(list)
  local turns = turns_key(list)
  if count_parked(list) > count_paused(list) then
    local function is_waiting(tenant) return has_parked(list, tenant) end
    local since, message = pop_in_turn(turns, is_waiting, function(tenant) return pop_tenant(list, tenant) end)
    if message then return since, message end
    -- Someone has deleted the parked messages.
    local left = count_paused(list, true)
    if left == 0 then forget_parked(list) else redis.call('HSET', waiting, list, left) end
  end
  local since, message = pop_own(list, '', '')
  if message and count_paused(list) == 0 then redis.call('DEL', turns) end
  return since, message
end
