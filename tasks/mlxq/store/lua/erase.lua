-- Deletes the text of jobs that have been revoked, and marks them so that none is stored later.
-- Returns each one's tenant, its chord, and whether a message of it may still be on the broker.
local request, found = cjson.decode(ARGV[1]), {}
for i, id in ipairs(request.ids) do
  local record, name = record_of(id), key('job', id)
  redis.call('HSET', name, 'erased', 1)
  if redis.call('TTL', name) < request.seconds then expire(name, request.seconds) end
  unlist('jobs', record.tenant, id)
  -- Whoever waits for a job that has not ended needs its state, which has no text yet.
  if record.ended or request.ended[id] then delete_text(id) else redis.call('DEL', key('stream', id)) end
  found[i] = {record.tenant or '', record.chord or '', (record.unacked or not record.ended) and 1 or 0}
end
return found
