-- Looks at a stretch of the jobs' records, or at one. Returns the cursor for the next, and the facts of each
-- job that has ended as the request asks, between its times `after` and `before`.
local request, found = cjson.decode(ARGV[1]), {}
local scanned = request.id and {'0', {key('job', request.id)}}
  or redis.call('SCAN', request.cursor, 'MATCH', request.pattern, 'COUNT', 2000)
for _, name in ipairs(scanned[2]) do
  local id = string.sub(name, #key('job', '') + 1)
  local job = record_of(id)
  job.outcome = job.code and 'failed' or job.state == 'REVOKED' and 'revoked' or 'succeeded'
  local is_wanted = job.ended and job.time and not job.erased and request.outcomes[job.outcome]
    and tonumber(job.time) >= request.after and tonumber(job.time) <= request.before
  for field, value in pairs(request.equal) do is_wanted = is_wanted and job[field] == value end
  -- A job that was freed is no longer on its tenant's list, so an erasure has not marked it.
  if is_wanted and not was_ordered('erased', job.tenant or '', tonumber(job.time)) then
    local can_retry = job.code and not job.run and redis.call('EXISTS', key('fields', id)) or 0
    found[#found + 1] = {id, job.outcome, job.time, can_retry}
    for _, field in ipairs(request.fields) do table.insert(found[#found], job[field] or '') end
  end
end
return {scanned[1], found}
