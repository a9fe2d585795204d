-- Returns for each id its state, its partial result, its tenant, and which marks it has.
local found = {}
for i, id in ipairs(ARGV) do
  local stored = redis.call('MGET', celerys .. id, key('partial', id), key('sent', id), key('stop', id))
  local record = redis.call('HMGET', key('job', id), 'tenant', 'ended', 'erased', 'freed')
  if record[2] and record[4] then stored = {false, false} end
  local marks = (stored[3] and 'sent ' or '') .. (stored[4] and 'stop ' or '')
  marks = marks .. (record[1] and 'record ' or '') .. (record[2] and 'ended ' or '') .. (record[3] and 'erased' or '')
  found[i] = {stored[1] or '', stored[2] or '', record[1] or '', marks}
end
return found
