-- Frees the result of the job in ARGV[2]. That of a revoked job is freed as soon as there is one.
local seconds, id = unpack(ARGV)
local record = record_of(id)
-- The state may be all that there is of a revoke, if one of the app's own workers has stored it.
if not record.ended and string.find(redis.call('GET', celerys .. id) or '', '"status": "REVOKED"', 1, true) then
  redis.call('SET', key('stop', id), 'revoked', 'EX', seconds)
end
if not record.tenant then
  delete_text(id)
elseif record.ended or redis.call('EXISTS', key('stop', id)) == 1 then
  redis.call('HSET', key('job', id), 'freed', 1)
  settle(id)
end
