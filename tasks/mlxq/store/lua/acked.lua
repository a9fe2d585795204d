-- Notes that these jobs' messages are gone, so each record need last only as long as its result.
for _, id in ipairs(ARGV) do
  local record = record_of(id)
  if redis.call('HDEL', key('job', id), 'unacked') == 1 and not record.erased then
    local seconds = tonumber(record.seconds)
    keep(id, record.tenant, seconds)
    -- Nothing could find a stream that outlived its record.
    if seconds > 0 and redis.call('TTL', key('stream', id)) > seconds then expire(key('stream', id), seconds) end
    settle(id)
  end
end
