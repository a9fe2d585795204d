-- `adapters` has each name's latest digest. Each digest has its weights, and the names that it was
-- pushed under with their tenants. Each name has all its digests, which older recipes refer to.
-- A tenant is written as = and its name, and * stands for all of them.
local latest = KEYS[1] .. 's'
local function weights(digest) return KEYS[1] .. ':' .. digest end
local function names(digest) return weights(digest) .. ':names' end
local function digests(name) return KEYS[1] .. ':named:' .. name end
local action, name, tenant = ARGV[1], ARGV[2], ARGV[3]

if action == 'find' then -- Returns the digest and the description, or why there are none.
  local digest = redis.call('HGET', latest, name)
  local owners = digest and {redis.call('HGET', names(digest), name)} or redis.call('HVALS', names(name))
  for _, owner in ipairs(owners) do
    if owner == '*' or owner == tenant then
      return {digest or name, redis.call('HGET', weights(digest or name), 'description')}
    end
  end
  return #owners > 0 and 'other_tenant' or 'unknown'
elseif action == 'name' then -- Gives stored weights a name, unless that is another owner's.
  local digest, before = ARGV[4], redis.call('HGET', latest, name)
  if before and redis.call('HGET', names(before), name) ~= tenant then return 'other_tenant' end
  if redis.call('HLEN', weights(digest)) ~= tonumber(ARGV[5]) then return 'unknown' end
  redis.call('PERSIST', weights(digest))
  redis.call('HSET', names(digest), name, tenant)
  redis.call('SADD', digests(name), digest)
  redis.call('HSET', latest, name, digest)
  return before == digest and 'same' or 'new'
elseif action == 'delete' then
  for _, digest in ipairs(redis.call('SMEMBERS', digests(name))) do
    redis.call('HDEL', names(digest), name)
    if redis.call('EXISTS', names(digest)) == 0 then redis.call('UNLINK', weights(digest)) end
  end
  redis.call('DEL', digests(name))
  redis.call('HDEL', latest, name)
end
