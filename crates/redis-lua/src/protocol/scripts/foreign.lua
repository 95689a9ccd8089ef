-- Whether a name still has a holder whose release sends no message. A waiter behind such a holder
-- polls with this, which costs the server a tenth of what asking does.
--
-- KEYS  the lock key
-- Reply 1 or 0

local value = redis.call('MGET', KEYS[1])[1]
return value and string.sub(value, 1, 12) ~= 'fencelock:2:' and 1 or 0
