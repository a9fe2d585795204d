-- Stores a batch of revokes. Each job that has no state yet also gets a notice as its state.
-- KEYS are how the names of a job's keys begin, and the notice comes split at each place for its id.
local stop, state, attempts, sent = unpack(KEYS)
local request = cjson.decode(ARGV[1])
for _, key in ipairs(request.keys) do redis.call('SET', key, 'revoked', 'EX', request.seconds) end
for _, id in ipairs(request.ids) do
  redis.call('SET', stop .. id, 'revoked', 'EX', request.seconds)
  if redis.call('EXISTS', state .. id) == 0 then
    local notice = table.concat(request.notice, cjson.encode(id))
    redis.call('DEL', attempts .. id, sent .. id)
    redis.call('SET', state .. id, notice, 'EX', request.seconds)
    redis.call('PUBLISH', state .. id, notice)
  end
end
