-- Records that a tenant's job was sent, and when. A worker may have ended it already.
local id, tenant, seconds = ARGV[1], ARGV[2], tonumber(ARGV[3])
if record_of(id).ended then return end
redis.call('SET', key('sent', id), now, 'EX', seconds)
redis.call('HSETNX', key('job', id), 'tenant', tenant)
keep(id, tenant, seconds)
if redis.call('EXISTS', key('stop', id)) == 0 then list('open', tenant, id, seconds) end
