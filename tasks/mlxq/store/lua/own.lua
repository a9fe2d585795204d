-- Gives ids that plain Celery has sent to their tenants. ARGV[2...] are pairs of an id and a tenant.
-- Returns how many of them belong to another tenant.
local seconds, taken = tonumber(ARGV[1]), 0
for i = 2, #ARGV, 2 do
  local id, tenant = ARGV[i], ARGV[i + 1]
  local owner = redis.call('HGET', key('job', id), 'tenant')
  if not owner and redis.call('EXISTS', celerys .. id, key('job', id)) == 0 then
    redis.call('HSET', key('job', id), 'tenant', tenant)
    keep(id, tenant, seconds)
  elseif owner and owner ~= tenant then
    taken = taken + 1
  end
end
return taken
