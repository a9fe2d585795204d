-- Works on the fields that failed jobs keep.
local action, id = ARGV[1], ARGV[2]

-- Nothing tells mlxq when a result expires, or when plain Celery forgets it.
local function drop_if_unwanted(job)
  local has_result = redis.call('EXISTS', celerys .. job, key('ignored', job)) > 0
  if not has_result or redis.call('EXISTS', key('fields', job)) == 0 then drop_fields(job) end
end

if action == 'claim' then -- Gives the retry its id, once. Returns that and the fields, if they are there.
  drop_if_unwanted(id)
  local record, fields = record_of(id), redis.call('GET', key('fields', id))
  if fields and not record.run then redis.call('HSETNX', key('job', id), 'retried', ARGV[3]) end
  local retried = redis.call('HGET', key('job', id), 'retried')
  return {retried or '', fields or '', record.code or '', record.run or '', record.seconds or '0'}
elseif action == 'sent' then -- Returns whether the retry was erased while it was being sent.
  drop_fields(id)
  return redis.call('HEXISTS', key('job', ARGV[3]), 'erased')
else -- Looks at the next stretch of the jobs that keep fields, and returns where to go on.
  local cursor, jobs = unpack(redis.call('SSCAN', KEEPERS, ARGV[2], 'COUNT', 1000))
  for _, job in ipairs(jobs) do drop_if_unwanted(job) end
  if redis.call('TTL', KEEPERS) < WEEK / 2 then redis.call('EXPIRE', KEEPERS, WEEK) end
  return cursor
end
