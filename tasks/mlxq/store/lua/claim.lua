-- Gives some ids to a tenant before their jobs are sent, or gives none and returns the reason.
local request = cjson.decode(ARGV[1])
local tenant, new = request.tenant, {}

for _, id in ipairs(request.ids) do
  local record, state = record_of(id), redis.call('GET', celerys .. id)
  local has_state = state ~= false
  -- A state with no record is another task's or an earlier release's, unless no job has run for it.
  local is_foreign = has_state and redis.call('EXISTS', key('stop', id)) == 0
    and not string.find(state, '"status": "FAILURE"', 1, true)
    and not string.find(state, '"status": "REVOKED"', 1, true)
  is_foreign = is_foreign or redis.call('EXISTS', key('partial', id)) == 1
  if (record.tenant or (is_foreign and '' or tenant)) ~= tenant then return {'taken'} end
  if not (record.erased or has_state) then new[#new + 1] = id end
end

-- With no id, only the day's tokens are checked.
if tenant ~= '' and (#new > 0 or #request.ids == 0) then
  if was_ordered('revoked', tenant, request.since) then return {'revoked'} end
  local used = tonumber(redis.call('GET', key('tenant:tokens:' .. today, redis.sha1hex(tenant)))) or 0
  if request.tokens_per_day and used >= request.tokens_per_day then
    return {'tokens_per_day', math.ceil((today + 1) * 86400 - now)}
  end
  if request.in_flight and #new > 0 then
    local open = tenant_key('open', tenant)
    local count = redis.call('ZCOUNT', open, now, '+inf')
    for _, id in ipairs(new) do
      if (tonumber(redis.call('ZSCORE', open, id)) or 0) < now then count = count + 1 end
    end
    -- A revoked job gives up its place, but its message stays until a worker takes it.
    local stopped = redis.call('ZCOUNT', tenant_key('stopped', tenant), now, '+inf')
    if count > request.in_flight or stopped >= 10 * request.in_flight then return {'in_flight', 1} end
  end
end

for _, id in ipairs(new) do
  local name = key('job', id)
  -- Sending an id whose result is gone starts a new job.
  if redis.call('HEXISTS', name, 'ended') == 1 then start_anew(id) end
  redis.call('HSET', name, 'tenant', tenant, 'direct', 1)
  redis.call('HDEL', name, 'freed')
  if request.brief then redis.call('HSET', name, 'brief', 1) end
  if request.seconds then redis.call('HSET', name, 'seconds', request.seconds) end
  if request.least_seconds then redis.call('HSET', name, 'least_seconds', request.least_seconds) end
  if redis.call('EXISTS', key('sent', id)) == 0 then
    keep(id, tenant, request.claim_seconds)
    list('open', tenant, id, request.claim_seconds)
  end
end
return {'claimed'}
