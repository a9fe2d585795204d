-- Frees the result of the job in ARGV[2], now or once it has one. A revoke stays for ARGV[1] seconds.
local seconds, id = unpack(ARGV)
if record_of(id).tenant then
  redis.call('HSET', key('job', id), 'freed', 1)
  return settle(id)
end
-- The state may be all that there is of a revoke, if one of the app's own workers has stored it.
if string.find(redis.call('GET', celerys .. id) or '', '"status": "REVOKED"', 1, true) then
  redis.call('SET', key('stop', id), 'revoked', 'EX', seconds)
end
delete_text(id)
