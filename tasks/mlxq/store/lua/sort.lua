-- Looks at each list's new messages, oldest first. It notes when each came, and parks those that name
-- a tenant or a user. Lua cannot decode a message, so one that may name either is returned to the
-- caller, who calls again with TENANT/USER under its SHA-1.
-- Returns whether there is more to do, and those messages.
local request = cjson.decode(ARGV[1])
local unread, count, bytes = {}, 0, 0
local HOLE = 'mlxq:parked'

local function has_time() return count < request.messages and bytes < request.bytes end

local function tenant_of(message)
  for _, mark in ipairs(request.marks) do
    if string.find(message, mark, 1, true) then return request.tenants[redis.sha1hex(message)] end
  end
  return '/'
end

local function sort(list)
  local seen, length = seen_key(list), redis.call('LLEN', list)
  local place, holes, unread_before, window = redis.call('LLEN', seen), 0, #unread, 1
  if place > length then -- Something other than take.lua has removed messages.
    redis.call('DEL', seen)
    place = 0
  end
  while place < length and has_time() do
    local found, bytes_before = redis.call('LRANGE', list, -place - window, -place - 1), bytes
    for i = #found, 1, -1 do
      local message, tenant = found[i], tenant_of(found[i])
      place, count, bytes = place + 1, count + 1, bytes + #message
      if not tenant then
        table.insert(unread, message)
      elseif #unread > unread_before then -- It has to wait for the one before it.
      elseif tenant == '/' then
        redis.call('LPUSH', seen, now)
      else
        local own, user = string.match(tenant, '(.*)/(.*)')
        park(list, own, user, message)
        redis.call('LSET', list, -place, HOLE)
        holes = holes + 1
      end
    end
    -- Each read walks the list, so small messages are read many at a time.
    window = bytes - bytes_before < request.bytes / 16 and math.min(2 * window, 64) or 1
  end
  if holes > 0 then redis.call('LREM', list, 2 * place < length and -holes or holes, HOLE) end
  if redis.call('TTL', seen) < SEEN_SECONDS / 2 then redis.call('EXPIRE', seen, SEEN_SECONDS) end
end

for _, list in ipairs(request.lists) do sort(list) end
return {(#unread > 0 or not has_time()) and 1 or 0, unread}
