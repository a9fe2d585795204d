-- Gives ids that plain Celery has sent to their tenants. ARGV[3...] are pairs of an id and a tenant.
-- ARGV[2] says whether they are being sent now. Returns how many of them belong to another tenant.
local seconds, is_sending, taken = tonumber(ARGV[1]), ARGV[2] == '1', 0
for i = 3, #ARGV, 2 do
  local id, tenant = ARGV[i], ARGV[i + 1]
  local record = record_of(id)
  if (record.tenant or tenant) ~= tenant then
    taken = taken + 1
  elseif not record.erased and redis.call('EXISTS', celerys .. id, key('ignored', id)) == 0 then
    local is_anew = is_sending and record.ended and not record.brief
    if is_anew then start_anew(id) end
    if is_anew or not record.tenant then
      redis.call('HSET', key('job', id), 'tenant', tenant)
      keep(id, tenant, seconds)
    end
  end
end
return taken
