-- Gives a worker the places that no live worker with other weights holds. Its name comes first,
-- and without that it gets none. Returns each place that it lacks, and then the holder's hostname.
local holders, request, taken = KEYS[1], cjson.decode(ARGV[1]), {}
local stored = redis.call('HGETALL', holders)
-- The field '' stays when the holders leave. Without it Redis has lost them, and they may come back.
if #stored == 0 and request.is_patient then return false end
if #stored == 0 then redis.call('HSET', holders, '', '{"places": [], "time": 1e12}') end
for i = 1, #stored, 2 do
  local hostname, other = stored[i], cjson.decode(stored[i + 1])
  if request.exited[hostname] or (request.may_expire and now - other.time > request.seconds) then
    redis.call('HDEL', holders, hostname)
  elseif hostname ~= request.hostname and other.fingerprint ~= request.fingerprint then
    for _, place in ipairs(other.places) do taken[place] = hostname end
  end
end

local held, lacking = {}, {}
for _, place in ipairs(request.places) do
  local holder = taken[place] or taken[request.places[1]]
  if holder then lacking[#lacking + 1] = {place, holder} else held[#held + 1] = place end
end
-- A worker that waits calls this all the time, and each write reaches the disk.
local new = {fingerprint = request.fingerprint, places = held, time = now}
local old = cjson.decode(redis.call('HGET', holders, request.hostname) or '{"places": [], "time": 0}')
if #held == 0 then
  redis.call('HDEL', holders, request.hostname)
elseif now - old.time > 1 or old.fingerprint ~= new.fingerprint or cjson.encode(old.places) ~= cjson.encode(held) then
  redis.call('HSET', holders, request.hostname, cjson.encode(new))
end
if redis.call('TTL', holders) < request.kept_seconds / 2 then redis.call('EXPIRE', holders, request.kept_seconds) end
return lacking
