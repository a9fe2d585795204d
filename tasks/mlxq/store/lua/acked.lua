-- Notes that these jobs' messages are gone, so each record need last only as long as its result.
for _, id in ipairs(ARGV) do
  local record = record_of(id)
  if redis.call('HDEL', key('job', id), 'unacked') == 1 and not record.erased then
    keep(id, record.tenant, tonumber(record.seconds))
    settle(id)
  end
end
