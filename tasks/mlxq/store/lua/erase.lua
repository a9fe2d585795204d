-- Deletes the text of jobs that have been revoked, and marks them so that none is stored later.
-- Returns each one's tenant, its chord, whether it may be queued, and on a queue of any name, and
-- the job that has retried it.
local seconds, found = tonumber(ARGV[1]), {}
for i = 2, #ARGV do
  local id = ARGV[i]
  local record, name = record_of(id), key('job', id)
  redis.call('HSET', name, 'erased', 1)
  if redis.call('TTL', name) < seconds then expire(name, seconds) end
  unlist('jobs', record.tenant, id)
  delete_text(id)
  local may_be_queued = (record.unacked or not (record.ended and record.brief)) and 1 or 0
  local on_any_queue = (record.direct or record.ended) and 0 or 1
  found[i - 1] = {record.tenant or '', record.chord or '', may_be_queued, on_any_queue, record.retried or ''}
end
return found
