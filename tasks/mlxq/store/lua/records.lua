-- This file comes before each script that works on jobs' records. records.py says what one holds.
-- The first two keys are how mlxq's keys and Celery's states begin.
local ours, celerys = KEYS[1], KEYS[2]
local FREED_SECONDS, WEEK = 3600, 7 * 86400
local today = math.floor(now / 86400)

local function key(kind, id) return ours .. kind .. ':' .. id end
local function tenant_key(kind, tenant) return key('tenant:' .. kind, redis.sha1hex(tenant)) end

local function record_of(id)
  local record, stored = {}, redis.call('HGETALL', key('job', id))
  for i = 1, #stored, 2 do record[stored[i]] = stored[i + 1] end
  return record
end

local function was_ordered(order, tenant, since)
  return since and tenant ~= '' and (tonumber(redis.call('ZSCORE', key('tenants', order), tenant)) or 0) > since
end

local function expire(name, seconds)
  if seconds == 0 then redis.call('PERSIST', name) else redis.call('EXPIRE', name, seconds) end
end

-- Lists a job among its tenant's `jobs`, `open` jobs or `stopped` ones for so many seconds, where 0 is for ever.
local function list(kind, tenant, id, seconds)
  if tenant == '' then return end
  local name = tenant_key(kind, tenant)
  redis.call('ZADD', name, seconds == 0 and '+inf' or now + seconds, id)
  redis.call('ZREMRANGEBYSCORE', name, '-inf', now)
  local last = redis.call('ZRANGE', name, -1, -1, 'WITHSCORES')[2]
  expire(name, last == 'inf' and 0 or math.ceil(last - now))
end

local function unlist(kind, tenant, id)
  if tenant and tenant ~= '' then redis.call('ZREM', tenant_key(kind, tenant), id) end
end

local function keep(id, tenant, seconds)
  expire(key('job', id), seconds)
  list('jobs', tenant, id, seconds)
end

-- A stored document goes with the last job that holds it.
local function release_documents(id)
  for _, name in ipairs(redis.call('SMEMBERS', key('document:of', id))) do
    redis.call('SREM', key('document:of', id), name)
    redis.call('SREM', name .. ':jobs', id)
    if redis.call('EXISTS', name .. ':jobs') == 0 then redis.call('UNLINK', name) end
  end
end

-- A failed job keeps its fields and its document for so many seconds, so that it can be retried.
local KEEPERS = ours .. 'fields'
local function keep_fields(id, fields, seconds)
  redis.call('SET', key('fields', id), fields)
  expire(key('fields', id), seconds)
  for _, name in ipairs(redis.call('SMEMBERS', key('document:of', id))) do
    for _, each in ipairs({name, name .. ':jobs', key('document:of', id)}) do
      if seconds == 0 or redis.call('TTL', each) < seconds then expire(each, seconds) end
    end
  end
  redis.call('SADD', KEEPERS, id)
  if redis.call('TTL', KEEPERS) < seconds + WEEK then redis.call('EXPIRE', KEEPERS, seconds + WEEK) end
end

local function drop_fields(id)
  if redis.call('DEL', key('fields', id)) + redis.call('SREM', KEEPERS, id) > 0 then release_documents(id) end
end

local function delete_text(id)
  redis.call('DEL', celerys .. id, key('ignored', id), key('partial', id), key('stream', id), key('sent', id))
  drop_fields(id)
end

-- Lets an id whose result is gone start a new job. The old job's message may still come again.
local function start_anew(id)
  local record = record_of(id)
  drop_fields(id)
  redis.call('DEL', key('job', id))
  redis.call('HSET', key('job', id), 'tenant', record.tenant, 'earlier', record.message)
end

-- Deletes the result of a job that has been freed, as soon as no follow-up can need it.
local function settle(id)
  local record = record_of(id)
  if not (record.freed and record.ended) or (record.unacked and record.follows) then return end
  delete_text(id)
  if not record.follows then unlist('jobs', record.tenant, id) end
  if record.unacked then return end
  if record.brief then
    expire(key('job', id), FREED_SECONDS)
  elseif record.seconds == '0' then
    expire(key('job', id), WEEK)
  end
end

