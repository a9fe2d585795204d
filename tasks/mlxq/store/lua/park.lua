-- Ends a lease, and parks its message behind a tenant and a user until their pause is over.
local lease, tenant, user, since = unpack(ARGV)
local list, message = take_back(lease)
if list then park(list, tenant, user, message, since) end
