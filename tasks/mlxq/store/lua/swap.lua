-- Replaces a job's state, if it is as the caller last saw it and none of KEYS[5...] revokes the job.
-- Given an attempt, it starts the job. It returns the modes of the earlier attempts that crashed, and
-- the seconds since mlxq's client sent the job, if it did.
-- Given none, it ends the job and keeps a copy of any partial result.
local state, attempts, sent, copy = unpack(KEYS, 1, 4)
local expected, new, seconds, partial, attempt, mode, attempt_seconds = unpack(ARGV)

local current = redis.call('GET', state) or ''
if current ~= new then -- Otherwise this call is a repeat of one whose reply was lost.
  if current ~= expected then return {'changed', current} end
  for i = 5, #KEYS do
    if redis.call('EXISTS', KEYS[i]) == 1 then return {'revoked'} end
  end
end

local crashed, sent_at = {}, tonumber(redis.call('GET', sent)) or now
if attempt then
  redis.call('HDEL', attempts, attempt)
  crashed = redis.call('HVALS', attempts)
  redis.call('HSET', attempts, attempt, mode)
  redis.call('EXPIRE', attempts, attempt_seconds)
else
  redis.call('DEL', attempts, sent)
end
if current ~= new then
  redis.call('SET', state, new)
  if partial ~= '' then redis.call('SET', copy, partial) end
  if seconds ~= '0' then
    redis.call('EXPIRE', state, seconds)
    redis.call('EXPIRE', copy, seconds)
  end
  redis.call('PUBLISH', state, new)
end
return {'done', crashed, tostring(now - sent_at)}
