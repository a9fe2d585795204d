-- Replaces a job's state, if it is as the caller last saw it and none of KEYS[4...] revokes the job.
-- Given a mode, it starts the job. It returns the modes of the earlier attempts that crashed, the
-- seconds since mlxq's client sent the job, and whether a job of its tenant has just been erased.
-- Given an ending, it counts the job's usage, and keeps a copy of any partial result or, for a
-- job that has failed, of its fields.
local state, expected, new, partial = KEYS[3], unpack(ARGV, 1, 3)
local job, fields = cjson.decode(ARGV[4]), ARGV[5]
local id, record, current = job.id, record_of(job.id), redis.call('GET', state) or ''
local tenant, ending = job.tenant or record.tenant or '', job.ending

local written = ending and string.sub(redis.sha1hex(new), 1, 12)
if ending and record.written == written then return {'done', {}, '0', 0} end -- Its reply was lost.
if (record.tenant or tenant) ~= tenant then return {'taken'} end
if record.earlier == job.message and job.message ~= '' then return {'freed', '', ''} end
if current == '' and record.ended then
  -- Its result is gone. Only a new message from plain Celery starts a new job under the same id.
  local is_duplicate = record.brief or (record.direct and job.direct) or record.message == job.message
  if is_duplicate or record.erased then
    return {'freed', record.state, record.follows and record.ended or ''}
  end
  start_anew(id)
  record = {}
end
if current ~= new then -- Otherwise this call is a repeat of one whose reply was lost.
  if current ~= expected then return {'changed', current} end
  for i = 4, #KEYS do
    if redis.call('EXISTS', KEYS[i]) == 1 then return {'revoked'} end
  end
  -- A chain may send its next job just after its tenant's jobs were searched for.
  if was_ordered('revoked', tenant, job.since) then
    if not (ending and ending.state == 'REVOKED') then return {'revoked'} end
    if was_ordered('erased', tenant, job.since) then record.erased = 1 end
  end
  if record.erased and not (ending and ending.has_no_text) then return {ending and 'erased' or 'revoked'} end
end

local function count_usage()
  local day = key('usage', today)
  for name, count in pairs(ending.counts) do
    redis.call('HINCRBY', day, name .. ' ' .. ending.model .. ' ' .. tenant, count)
  end
  redis.call('ZADD', key('usage', 'days'), today, today)
  if tenant ~= '' then
    local used = key('tenant:tokens:' .. today, redis.sha1hex(tenant))
    redis.call('INCRBY', used, (ending.counts.prompt_tokens or 0) + (ending.counts.completion_tokens or 0))
    redis.call('EXPIRE', used, 86400)
  end
end

local seconds, own = job.seconds, tonumber(record.seconds) or 0
if own > 0 and (seconds == 0 or own < seconds) then seconds = own end
if seconds > 0 then seconds = math.max(seconds, tonumber(record.least_seconds) or 0) end
local attempts, crashed = key('attempts', id), {}
local sent_at = tonumber(redis.call('GET', key('sent', id))) or now
redis.call('HSET', key('job', id), 'tenant', tenant)
if ending then
  if not record.ended then count_usage() end
  redis.call('DEL', attempts, key('sent', id))
  redis.call('HSET', key('job', id), 'ended', ending.delivery, 'written', written, 'unacked', 1)
  redis.call('HSET', key('job', id), 'state', ending.state, 'message', job.message, 'seconds', seconds)
  for name, value in pairs(ending.marks) do redis.call('HSET', key('job', id), name, value) end
  unlist('open', tenant, id)
  unlist('stopped', tenant, id)
  redis.call('HSET', key('job', id), 'time', math.floor(now * 1000) / 1000)
  if fields == '' or record.erased then release_documents(id) else keep_fields(id, fields, seconds) end
  if record.erased then
    redis.call('HSET', key('job', id), 'erased', 1)
    redis.call('DEL', key('stream', id))
  end
else
  redis.call('HSETNX', key('job', id), 'time', job.seen_at)
  redis.call('HDEL', attempts, job.attempt)
  crashed = redis.call('HVALS', attempts)
  redis.call('HSET', attempts, job.attempt, job.mode)
  redis.call('EXPIRE', attempts, job.revoke_seconds)
end
keep(id, tenant, ending and seconds == 0 and 0 or job.revoke_seconds)
if current ~= new then
  redis.call('SET', state, new)
  if partial ~= '' then redis.call('SET', key('partial', id), partial) end
  if seconds ~= 0 then
    -- A job may run for longer than its answer is to be kept.
    redis.call('EXPIRE', state, ending and seconds or math.max(seconds, job.seconds))
    redis.call('EXPIRE', key('partial', id), seconds)
  end
  redis.call('PUBLISH', state, new)
end
if record.freed then settle(id) end
local uncached_at = tonumber(redis.call('ZSCORE', key('tenants', 'uncached'), tenant)) or 0
return {'done', crashed, tostring(now - sent_at), now - uncached_at < 2 and 1 or 0}
