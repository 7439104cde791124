-- Carries out one host's operations on any number of replies, and returns reports. Every operation
-- is safe to repeat, and uses only keys that the call declares. docs/store.md describes the keys,
-- and the core's store/redis/records.rs the operations and reports.

if #KEYS == 0 then return '' end -- The call only loads the script.

local prefix, host = ARGV[1], ARGV[2]
local lease_ms, keep_ms, segment_ms = tonumber(ARGV[3]), tonumber(ARGV[4]), ARGV[5]
-- A runner gets this long after somebody sees that its lease is over.
local grace_ms = tonumber(ARGV[6])
local known_epoch, is_in_doubt, is_cluster = ARGV[7], ARGV[8] == '1', ARGV[9] == '1'
local operations = ARGV[10]

local VERSION = '2'
local SEGMENT_BYTES = 512 * 1024
local HOST_BYTES = 16
local NO_RUN = ('\0'):rep(16)
-- Followers fetch larger writes at their own pace, as Redis drops a subscriber that lags.
local NEWS_BYTES = 32 * 1024
local DAY_MS = 24 * 3600 * 1000
local DOUBT_MS = 2000
local EARLY_CANCEL_MS = 30000
-- Segments outlive their head, so that a reader that has just found it has time to hold them.
local FINISHED_SEGMENT_MS = keep_ms + 2000
local RUNNING_MS = lease_ms + 3000 + keep_ms

local call, pack, unpack_record = redis.call, struct.pack, struct.unpack
local time = call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local reports, news = {}, {}

-- An epoch is the time at which a host found none. A new one shows that Redis has lost its data,
-- so until runners have had the time to write their replies again, nothing counts as absent.
local stored_epoch = call('GET', KEYS[1])
local epoch = stored_epoch or string.format('%d', now)
local is_epoch_trusted = known_epoch == '' or known_epoch == epoch
  or math.abs(now - (tonumber(epoch) or 0)) >= DOUBT_MS
local is_sure = is_epoch_trusted and not is_in_doubt

-- The current operation's keys are those after `taken`, up to `last_key`.
local taken, last_key = 1, 1

local function next_key()
  if taken == last_key then return nil end
  taken = taken + 1
  return KEYS[taken]
end

local function sized(data)
  return pack('<I4', #data) .. data
end

-- Reads `count` strings that each have their length before them.
local function read_strings(data, at, count)
  if count == 0 then return end
  local length, start = unpack_record('<I4', data, at)
  return data:sub(start, start + length - 1), read_strings(data, start + length, count - 1)
end

local function record(kind, run, number, data)
  data = data or ''
  return pack('<c1c16I4I4', kind, run, number or 0, #data) .. data
end

local function report(...)
  reports[#reports + 1] = record(...)
end

-- Queues news for `hosts`, which is their ids end to end.
local function tell(hosts, message)
  for at = 1, #hosts, HOST_BYTES do
    local to = hosts:sub(at, at + HOST_BYTES - 1)
    local queue = news[to] or {}
    news[to], queue[#queue + 1] = queue, message
  end
end

-- Heads

local function read_hash(key)
  local fields = call('HGETALL', key)
  if #fields == 0 then return nil end
  local hash = {key = key}
  for at = 1, #fields, 2 do hash[fields[at]] = fields[at + 1] end
  return hash
end

-- Returns a reply's head, or else whether its id has been cancelled before any start.
local function load(key)
  local head = read_hash(key)
  if not head or head.cancelled then return nil, head ~= nil end
  head.size, head.lease = tonumber(head.size), tonumber(head.lease)
  local is_whole = head.size and head.lease and head.runner and head.followers
  if not (is_whole and head.version == VERSION and #(head.run or '') == 16) then
    error('WRONGTYPE')
  end
  return head
end

-- Takes the keys of format 1 if the call has them, and returns their reply if it has finished.
local function format_1_keys()
  if is_cluster then return nil end
  return {head = next_key(), log = next_key()}
end

local function load_format_1(keys)
  local head = keys and read_hash(keys.head)
  if not head then return nil end
  if not (head.version == '1' and #(head.run or '') == 16 and tonumber(head.lease)) then
    error('WRONGTYPE')
  end
  local size = call('STRLEN', keys.log)
  if head.ending and size ~= tonumber(head.size) then return nil end
  if not head.ending and now <= tonumber(head.lease) + grace_ms then return nil end
  local dead_outcome = head.stop and head.stop ~= 'sealed' and 'X' or 'F'
  return {key = keys.head, run = head.run, size = size, outcome = head.ending or dead_outcome, format = 1}
end

local function create(key, run)
  -- A script may pass Redis's `maxmemory` once it has written anything, and a delete counts.
  if call('EXISTS', key) == 1 then call('DEL', key) end
  local head = {key = key, run = run, runner = host, followers = '', size = 0, lease = now + lease_ms}
  call('HSET', key, 'version', VERSION, 'run', run, 'runner', host, 'followers', '', 'size', 0,
    'lease', head.lease)
  call('PEXPIRE', key, RUNNING_MS)
  return head
end

local function describe(head, has_index)
  local kept = head.outcome and math.max(0, math.min(call('PTTL', head.key), 2 ^ 31)) or 0
  return pack('<I4I4B', head.size, kept, head.format or 2) .. sized(head.dialect or '')
    .. sized(has_index and head.index or '') .. (head.outcome or '')
end

local function head_record(head)
  return record('S', head.run, 0, describe(head))
end

local function report_head(head)
  reports[#reports + 1] = head_record(head)
end

local function set_size(head, size)
  head.size = size
  call('HSET', head.key, 'size', size)
end

local function set_outcome(head, outcome, ...)
  head.outcome = outcome
  call('HSET', head.key, 'outcome', outcome)
  call('PEXPIRE', head.key, keep_ms, ...)
  tell(head.followers, head_record(head))
end

local function is_cancelled(head)
  return head.stop and head.stop ~= 'sealed'
end

-- Keeps a runner from ever writing this run again.
local function ban(gone_key, run, reason)
  call('HSET', gone_key, run, reason)
  call('PEXPIRE', gone_key, math.max(RUNNING_MS, DAY_MS))
end

local function give_up(head, gone_key)
  ban(gone_key, head.run, 'R')
  -- Nobody renews its segments any more, and the head must not outlive them.
  set_outcome(head, is_cancelled(head) and 'X' or 'F', 'LT')
end

-- Loads a head, and ends its reply if its runner has died.
local function judge(key, gone_key)
  local head, is_cancelled_early = load(key)
  if not head or head.outcome or now <= head.lease then return head, is_cancelled_early end
  local suspect = tonumber(head.suspect)
  if not suspect then
    call('HSET', key, 'suspect', now)
  elseif now >= suspect + grace_ms then
    give_up(head, gone_key)
  end
  return head
end

-- Why a run does not have its name: it was deleted or replaced, or else Redis has lost it.
local function why_absent(head, gone_key, run)
  return call('HGET', gone_key, run) or head and 'R' or 'M'
end

-- Cuts a head's size back to the first byte that one of the operation's segments lacks. Those are
-- numbered from `number`, and those that are whole get `life_ms`.
local function check_segments(head, number, life_ms)
  for key in next_key do
    local start = number * SEGMENT_BYTES
    if start >= head.size then return end
    local length = call('STRLEN', key)
    if length < math.min(SEGMENT_BYTES, head.size - start) then
      return set_size(head, start + length)
    end
    if life_ms then call('PEXPIRE', key, life_ms) end
    number = number + 1
  end
end

-- Queries. The number of each is its id.

-- Takes a reply's keys, and returns its head in either format, whether its id was cancelled early,
-- and the keys of its head and of its gone runs.
local function find_head()
  local key, gone_key = next_key(), next_key()
  local old_keys = format_1_keys()
  local head, is_cancelled_early = judge(key, gone_key)
  return head or load_format_1(old_keys), is_cancelled_early, key, gone_key
end

-- Takes a conversation's keys, and says whether it is free. If not, the query has been answered:
-- with `busy` and the running reply's id, or with what the host needs in order to ask again.
local function is_conversation_free(key, holder, id, busy)
  local held = read_hash(key)
  if not held then return true end
  if held.name ~= holder then return report('H', NO_RUN, id, held.name or '') end
  local head = judge(next_key(), next_key())
  if not head or head.run ~= held.run or head.outcome then return true end
  report(busy, NO_RUN, id, held.id)
end

local function hold_conversation(key, run, name, reply_id, since)
  call('HSET', key, 'run', run, 'name', name, 'id', reply_id, 'since', since)
  call('PEXPIRE', key, RUNNING_MS)
end

local function claim(run, id, data)
  local head, is_cancelled_early, key, gone_key = find_head()
  if head and head.run == run then return report(head.outcome and 'N' or 'Y', run, id) end
  local has_failed_empty = head and head.size == 0 and (head.outcome or ''):sub(1, 1) == 'F'
  if head and not has_failed_empty or call('HEXISTS', gone_key, run) == 1 then
    return report('N', run, id)
  end
  if is_cancelled_early then
    set_outcome(create(key, run), 'X')
    return report('N', run, id)
  end
  local conversation_key, holder, name, reply_id = next_key()
  if conversation_key then
    holder, name, reply_id = read_strings(data, 1, 3)
    if not is_conversation_free(conversation_key, holder, id, 'B') then return end
  end
  if not is_sure then return report('W', run, id) end
  create(key, run)
  if conversation_key then hold_conversation(conversation_key, run, name, reply_id, now) end
  report('Y', run, id)
end

local function find(run, id)
  local head = find_head()
  if head then return report('Y', head.run, id, describe(head, true)) end
  report(is_sure and 'N' or 'W', run, id)
end

local function running(run, id, data)
  if is_conversation_free(next_key(), read_strings(data, 1, 1), id, 'Y') then
    report(is_sure and 'N' or 'W', run, id)
  end
end

local function cancel(run, id)
  local head, _, key = find_head()
  if not head then
    if not is_sure then return report('W', run, id) end
    call('HSET', key, 'cancelled', 1)
    call('PEXPIRE', key, EARLY_CANCEL_MS)
    return report('N', run, id)
  end
  -- The token tells a repeat of this cancel from any other.
  local token = host .. id
  if not head.outcome and not head.stop then
    head.stop = token
    call('HSET', key, 'stop', token)
    tell(head.runner, record('X', head.run))
  end
  report(head.stop == token and 'Y' or 'L', head.run, id, describe(head))
end

-- Erases a run and its segments. `reason` is what its runner and its followers are told. With an
-- id of 0, this is a host's own clean-up, and no query.
local function erase(run, id, reason)
  local key, gone_key = next_key(), next_key()
  local old_keys = format_1_keys()
  local head, is_cancelled_early = load(key)
  if head and head.run == run then
    call('UNLINK', key)
    tell(head.runner .. head.followers, record(reason, run))
  end
  for segment in next_key do call('UNLINK', segment) end
  if id ~= 0 then
    if is_cancelled_early then call('UNLINK', key) end
    if load_format_1(old_keys) then call('UNLINK', old_keys.head, old_keys.log) end
    report(reason, run)
    report('Y', run, id)
  end
  if run ~= NO_RUN then ban(gone_key, run, reason) end
end

-- A runner's operations. Each reports the head only if it is not as the runner expects.

local RUNNING, SETTLED = 0, 2

-- Renews or frees a reply's conversation. Returns false if a later reply has taken it.
local function keep_conversation(key, run, stage, since, name, reply_id)
  local held = call('HMGET', key, 'run', 'since')
  if held[1] == run then
    if stage == SETTLED then call('DEL', key) else call('PEXPIRE', key, RUNNING_MS) end
  elseif stage ~= SETTLED then
    if (tonumber(held[2]) or 0) > since then return false end
    hold_conversation(key, run, name, reply_id, since)
  end
  return true
end

-- Renews a lease, and makes the head again if Redis has lost it.
local function renew(run, expected_size, data)
  local key, gone_key = next_key(), next_key()
  local stage, age_ms, first_segment, at = unpack_record('<I4I4I4', data)
  local dialect, index, name, reply_id = read_strings(data, at, 4)
  local head, is_cancelled_early = load(key)
  if not head or head.run ~= run then
    local why = why_absent(head, gone_key, run)
    if why ~= 'M' then return report(why, run) end
    head = create(key, run)
    if is_cancelled_early then
      head.stop = 'early'
      call('HSET', key, 'stop', head.stop)
    end
  end
  if head.outcome then return report_head(head) end
  call('HSET', key, 'lease', now + lease_ms, 'suspect', '')
  call('PEXPIRE', key, RUNNING_MS)
  if reply_id ~= '' and not keep_conversation(next_key(), run, stage, now - age_ms, name, reply_id) then
    give_up(head, gone_key)
    return report('R', run)
  end
  if index ~= '' then call('HSET', key, 'index', index) end
  if dialect ~= (head.dialect or '') then
    head.dialect = dialect
    call('HSET', key, 'dialect', dialect)
    tell(head.followers, head_record(head))
  end
  if is_cancelled(head) then
    report('X', run)
  elseif stage ~= RUNNING and not head.stop then
    call('HSET', key, 'stop', 'sealed')
  end
  check_segments(head, first_segment, segment_ms)
  if head.size ~= expected_size then report_head(head) end
end

-- The head of a run that has not ended. If there is none, the runner is told.
local function running_head(key, run)
  local head = load(key)
  if not head or head.run ~= run then return report('M', run) end
  if head.outcome then return report_head(head) end
  return head
end

-- Nearly every operation is this one, so it reads no more than it must.
local function append(run, offset, data)
  local key, segment = next_key(), next_key()
  local fields = call('HMGET', key, 'run', 'size', 'outcome', 'followers')
  local stored, is_in_step = offset % SEGMENT_BYTES, tonumber(fields[2]) == offset
  if fields[1] ~= run or fields[3] or not is_in_step then
    local head = running_head(key, run)
    return head and report_head(head)
  end
  if stored == 0 then
    call('SET', segment, data, 'PX', segment_ms)
  elseif call('APPEND', segment, data) ~= stored + #data then
    -- The segment was not what the head said, so the runner has to write all of it again.
    call('DEL', segment)
    call('HSET', key, 'size', offset - stored)
    return report_head(load(key))
  end
  call('HSET', key, 'size', string.format('%d', offset + #data))
  if fields[4] ~= '' then
    tell(fields[4], #data > NEWS_BYTES and head_record(load(key)) or record('d', run, offset, data))
  end
end

-- Counts a segment that the runner has just stored by a plain command, up to `size`.
local function commit(run, size)
  local head = running_head(next_key(), run)
  if not head then return end
  local start = math.floor((size - 1) / SEGMENT_BYTES) * SEGMENT_BYTES
  if head.size < start or head.size > size or call('STRLEN', next_key()) ~= size - start then
    return report_head(head)
  end
  set_size(head, size)
  tell(head.followers, head_record(head))
end

local function finish(run, size, outcome)
  local head = running_head(next_key(), run)
  if not head then return end
  local first_key = taken
  if head.size == size then check_segments(head, 0) end
  if head.size == size then
    set_outcome(head, outcome)
    for at = first_key + 1, last_key do call('PEXPIRE', KEYS[at], FINISHED_SEGMENT_MS) end
  end
  report_head(head)
end

-- Ends a reply for which there is no room, and frees what it took.
local function abort(run)
  local key = next_key()
  local head = running_head(key, run)
  if not head then return end
  for segment in next_key do call('UNLINK', segment) end
  set_size(head, 0)
  call('HDEL', key, 'index')
  set_outcome(head, 'O')
  report_head(head)
end

-- A follower's operations

local function set_following(head, follows)
  local others = head.followers:gsub(('.'):rep(HOST_BYTES), {[host] = ''})
  if (others ~= head.followers) ~= follows then
    -- A full Redis refuses this, and can still be read.
    redis.pcall('HSET', head.key, 'followers', follows and others .. host or others)
  end
end

-- Reports a head, and asks for its news. It may name a segment that a fetch has found too short.
local function follow(run, segment_number)
  local key, gone_key = next_key(), next_key()
  local head, segment = judge(key, gone_key), next_key()
  if not head or head.run ~= run then return report(why_absent(head, gone_key, run), run) end
  local due = math.min(SEGMENT_BYTES, head.size - segment_number * SEGMENT_BYTES)
  if head.outcome and segment and call('STRLEN', segment) < due then
    -- Nobody will write the segment again, so the id is unknown from now on.
    call('DEL', key)
    report_head(head)
    return report('M', run)
  end
  set_following(head, true)
  report_head(head)
end

local function unfollow(run)
  local head = load(next_key())
  if head and head.run == run then set_following(head, false) end
end

-- Puts off the expiry of segments that a reader has yet to fetch.
local function hold(_, life_ms)
  for segment in next_key do call('PEXPIRE', segment, life_ms, 'GT') end
end

local function fetch_format_1(run, offset, data)
  local stored_run, length = call('HGET', next_key(), 'run'), unpack_record('<I4', data)
  local bytes = call('GETRANGE', next_key(), offset, offset + length - 1)
  if (stored_run or run) ~= run or #bytes < length then return report('M', run) end
  report('d', run, offset, bytes)
end

local QUERIES = {c = claim, f = find, q = running, x = cancel, e = erase}
local OTHERS = {
  r = renew, a = append, m = commit, z = finish, o = abort,
  w = follow, u = unfollow, h = hold, g = fetch_format_1,
}

local at = 1
while at <= #operations do
  local kind, run, number, keys, length, start = unpack_record('<c1c16I4I4I4', operations, at)
  at, taken, last_key = start + length, last_key, last_key + keys
  local is_done, failure = pcall(OTHERS[kind] or QUERIES[kind], run, number, operations:sub(start, at - 1))
  if not is_done then
    failure = type(failure) == 'table' and failure.err or tostring(failure)
    -- A key that is not ours costs only its own reply.
    if not failure:find('WRONGTYPE', 1, true) then return redis.error_reply(failure) end
    report(QUERIES[kind] and '!' or '?', run, number)
  end
end

for to, queue in pairs(news) do
  call('PUBLISH', prefix .. ':host:' .. to, table.concat(queue))
end
-- This comes last, so that it lets nothing else pass `maxmemory`. As it is a write, a server that
-- has become a replica refuses every call, and the host then looks for the new primary.
if call('PEXPIRE', KEYS[1], DAY_MS) == 0 then call('SET', KEYS[1], epoch, 'PX', DAY_MS) end
if epoch ~= known_epoch then report('E', NO_RUN, is_epoch_trusted and 1 or 0, epoch) end
return table.concat(reports)
