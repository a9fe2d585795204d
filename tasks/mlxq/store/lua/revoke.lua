-- Stores a batch of revokes. Each job that has no state yet also gets a notice as its state.
-- The notice comes split at each place for its id.
local request = cjson.decode(ARGV[1])
for _, name in ipairs(request.keys) do redis.call('SET', name, 'revoked', 'EX', request.seconds) end
for _, id in ipairs(request.ids) do
  local record, state = record_of(id), celerys .. id
  redis.call('SET', key('stop', id), 'revoked', 'EX', request.seconds)
  if not record.ended then release_documents(id) end
  if record.tenant and redis.call('ZREM', tenant_key('open', record.tenant), id) == 1 then
    list('stopped', record.tenant, id, 3600)
  end
  local needs_state = not record.ended or (record.erased and record.state == 'REVOKED')
  if needs_state and redis.call('EXISTS', state) == 0 then
    local notice = table.concat(request.notice, cjson.encode(id))
    redis.call('DEL', key('attempts', id), key('sent', id))
    redis.call('SET', state, notice, 'EX', request.seconds)
    redis.call('PUBLISH', state, notice)
  end
end
