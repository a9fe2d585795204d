-- The time is Redis's, since the clocks of workers and producers may differ.
local time = redis.call('TIME')
local now = time[1] + time[2] / 1e6
