-- Stores a worker's report, or removes it if it is '', and drops those of the workers that are gone.
-- Given a pid, it returns 0 and stores nothing if a process with another pid has the hostname.
local live, hostname, report, seconds, pid = KEYS[1], unpack(ARGV)
local reports = redis.call('HGETALL', live)
for i = 1, #reports, 2 do
  local other = cjson.decode(reports[i + 1])
  if now - other.time > tonumber(seconds) then
    redis.call('HDEL', live, reports[i])
  elseif pid and reports[i] == hostname and other.pid ~= tonumber(pid) then
    return 0
  end
end
if report == '' then
  redis.call('HDEL', live, hostname)
else
  redis.call('HSET', live, hostname, report)
  redis.call('EXPIRE', live, 6 * seconds)
end
return 1
