// Lua, so that each of these is atomic in Redis.

const NOW = `
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
`;

const RELEASE_LOCKS = `
redis.call('ZREM', prefix .. 'lock-queue', id)
redis.call('HDEL', prefix .. 'lock-wishes', id)
local locks = redis.call('HGETALL', prefix .. 'locks')
for i = 1, #locks, 2 do
  if locks[i + 1] == id then redis.call('HDEL', prefix .. 'locks', locks[i]) end
end
`;

/**
 * Compare-and-set of one run, with its events, indexes and locks.
 * ARGV: prefix, id, expected revision, record, events, options.
 */
export const COMMIT = `${NOW}
local prefix, id, options = ARGV[1], ARGV[2], cjson.decode(ARGV[6])
local run, events = prefix .. 'run:' .. id, prefix .. 'events:' .. id

-- A write whose reply was lost is sent again after the reconnect.
local receipt = prefix .. 'receipt:' .. options.receipt
local earlier = redis.call('GET', receipt)
if earlier then return {'ok', earlier} end

-- A write that its sender has given up on must not land when Redis wakes up.
if options.notAfter and now > options.notAfter then return {'late'} end
if (redis.call('HGET', run, 'revision') or '0') ~= ARGV[3] then return {'conflict'} end

if ARGV[3] == '0' and options.openLimit and redis.call('SCARD', prefix .. 'open') >= options.openLimit then
  return {'full'}
end

redis.call('SET', receipt, id, 'EX', 900)
redis.call('HSET', run, 'record', ARGV[4], 'revision', ARGV[3] + 1, 'owner', options.owner or '')
for _, event in ipairs(cjson.decode(ARGV[5])) do
  local sequence = redis.call('HINCRBY', run, 'events', 1)
  redis.call('XADD', events, '0-' .. sequence, 'event', event, 'at', now)
end
if options.listed then redis.call('ZADD', prefix .. 'changes', 'NX', now, id) end
if options.drawn then
  redis.call('HSET', prefix .. 'undrawn', id, ARGV[3] + 1)
  redis.call('PUBLISH', prefix .. 'undrawn', id)
end
if options.releaseLocks then ${RELEASE_LOCKS} end
if options.keepMs then
  redis.call('SREM', prefix .. 'active', id)
  redis.call('SREM', prefix .. 'open', id)
  for _, key in ipairs({run, events, prefix .. 'view:' .. id}) do redis.call('PEXPIRE', key, options.keepMs) end
else
  redis.call('SADD', prefix .. 'active', id)
  if options.openLimit then redis.call('SADD', prefix .. 'open', id) end
end
redis.call('PUBLISH', prefix .. 'changed', id)
if options.stopped then redis.call('PUBLISH', prefix .. 'stopped', id) end
return {'ok', id}
`;

/** Deletes every trace of a run. ARGV: prefix, id. */
export const FORGET = `
local prefix, id = ARGV[1], ARGV[2]
${RELEASE_LOCKS}
redis.call('DEL', prefix .. 'run:' .. id, prefix .. 'events:' .. id, prefix .. 'view:' .. id)
redis.call('SREM', prefix .. 'active', id)
redis.call('SREM', prefix .. 'open', id)
redis.call('ZREM', prefix .. 'changes', id)
redis.call('HDEL', prefix .. 'undrawn', id)
redis.call('PUBLISH', prefix .. 'changed', id)
return {'ok'}
`;

/**
 * Takes all the locks or none, first come first served. Returns the run in the way, if any.
 * ARGV: prefix, id, owner, names.
 */
export const TAKE_LOCKS = `${NOW}
local prefix, id, names = ARGV[1], ARGV[2], cjson.decode(ARGV[4])
if redis.call('HGET', prefix .. 'run:' .. id, 'owner') ~= ARGV[3] then return {'disowned'} end
redis.call('ZADD', prefix .. 'lock-queue', 'NX', now, id)
redis.call('HSET', prefix .. 'lock-wishes', id, ARGV[4])

local missing = {}
for _, name in ipairs(names) do
  local holder = redis.call('HGET', prefix .. 'locks', name)
  if holder and holder ~= id then return {'behind', holder} end
  missing[name] = not holder
end
for _, other in ipairs(redis.call('ZRANGE', prefix .. 'lock-queue', 0, -1)) do
  if other == id then break end
  for _, name in ipairs(cjson.decode(redis.call('HGET', prefix .. 'lock-wishes', other))) do
    if missing[name] then return {'behind', other} end
  end
end

for _, name in ipairs(names) do redis.call('HSET', prefix .. 'locks', name, id) end
redis.call('ZREM', prefix .. 'lock-queue', id)
redis.call('HDEL', prefix .. 'lock-wishes', id)
return {'ok'}
`;

/**
 * The next fencing number, for the run's owner only. It follows the clock and the machine's own number, so it
 * still rises after Redis has lost its data. ARGV: prefix, id, owner, the machine's number.
 */
export const NEXT_FENCE = `${NOW}
if redis.call('HGET', ARGV[1] .. 'run:' .. ARGV[2], 'owner') ~= ARGV[3] then return {'disowned'} end
local fence = string.format('%.0f', math.max(now, (redis.call('GET', ARGV[1] .. 'fence') or 0) + 1, ARGV[4] + 1))
redis.call('SET', ARGV[1] .. 'fence', fence)
return {'ok', fence}
`;

/** Queues a notice, unless its topic has had one. ARGV: prefix, topic, notice, for how long that is remembered. */
export const POST_ONCE = `
if not redis.call('SET', ARGV[1] .. 'told:' .. ARGV[2], '', 'NX', 'PX', ARGV[4]) then return {'told'} end
if ARGV[3] ~= '' then
  redis.call('RPUSH', ARGV[1] .. 'notices', ARGV[3])
  redis.call('PUBLISH', ARGV[1] .. 'undrawn', 'notices')
end
return {'ok'}
`;

/**
 * Compare-and-set of a topic's memory, with the notices that follow from it.
 * ARGV: prefix, topic, expected memory, memory, notices as pairs of the id that they edit and their text, most queued.
 */
export const REVISE = `
local prefix = ARGV[1]
if (redis.call('GET', prefix .. 'memory:' .. ARGV[2]) or 'null') ~= ARGV[3] then return {'conflict'} end
redis.call('SET', prefix .. 'memory:' .. ARGV[2], ARGV[4])
for _, notice in ipairs(cjson.decode(ARGV[5])) do
  if notice[1] == '' then redis.call('RPUSH', prefix .. 'notices', notice[2])
  else redis.call('HSET', prefix .. 'notice-edits', notice[1], notice[2]) end
  redis.call('PUBLISH', prefix .. 'undrawn', 'notices')
end
redis.call('LTRIM', prefix .. 'notices', -ARGV[6], -1)
return {'ok'}
`;

/** Drops an edit of a notice unless a newer one has taken its place. ARGV: prefix, id, the edit. */
export const DROP_EDIT = `
if redis.call('HGET', ARGV[1] .. 'notice-edits', ARGV[2]) == ARGV[3] then
  redis.call('HDEL', ARGV[1] .. 'notice-edits', ARGV[2])
end
return {'ok'}
`;

/** Clears a run's "undrawn" mark unless it has changed since. ARGV: prefix, id, revision. */
export const MARK_DRAWN = `
if redis.call('HGET', ARGV[1] .. 'undrawn', ARGV[2]) == ARGV[3] then
  redis.call('HDEL', ARGV[1] .. 'undrawn', ARGV[2])
end
return {'ok'}
`;
