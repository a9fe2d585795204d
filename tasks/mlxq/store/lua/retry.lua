-- Works on the fields that failed jobs keep.
local action, id = ARGV[1], ARGV[2]

if action == 'claim' then -- Gives the retry its id, once. Returns that and the fields, if they are there.
  local record, fields = record_of(id), redis.call('GET', key('fields', id))
  if fields and not record.run then redis.call('HSETNX', key('job', id), 'retried', ARGV[3]) end
  return {redis.call('HGET', key('job', id), 'retried') or '', fields or '', record.code or '', record.run or ''}
elseif action == 'drop' then
  drop_fields(id)
else -- Frees the documents of the jobs whose fields have expired.
  for _, expired in ipairs(redis.call('ZRANGEBYSCORE', key('document', 'kept'), '-inf', now, 'LIMIT', 0, 500)) do
    drop_fields(expired)
  end
end
