-- Carries out one host's orders for all of its replies, and returns reports. Any order is safe to
-- repeat. The records are described in the core's kept/relay/records.rs.
--
-- PREFIX:NAME      A hash. `version`; `run`; `runner` and `followers`, the hosts that get its news;
--                  `lease`, a time; `suspect`, when that was first seen to be over; `stop`, which
--                  is "sealed" or names a cancel; and at last `ending` and the log's `size`.
-- PREFIX:NAME:log  The packed chunks.
-- PREFIX:gone:RUN  Keeps a runner from writing again what was deleted or given up.

local prefix, host, orders = ARGV[1] .. ':', ARGV[2], ARGV[6]
local lease_ms, keep_ms, may_judge = tonumber(ARGV[3]), tonumber(ARGV[4]), ARGV[5] == '1'

local VERSION = '1'
-- A runner that was cut off from Redis gets this long after somebody sees that its lease is over.
local GRACE_MS = 900
local RUNNING_MS = lease_ms + 3 * GRACE_MS + keep_ms
local GONE_MS = math.max(RUNNING_MS, 24 * 3600 * 1000)
-- Followers fetch larger writes at their own pace, as Redis drops a subscriber that lags.
local NEWS_BYTES = 32 * 1024
local FETCH_BYTES = 256 * 1024
local fetchable = 8 * FETCH_BYTES
local HOST_BYTES = 16

local call, pack = redis.call, struct.pack
local time = call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local reports, news = {}, {}

local function record(kind, run, number, data)
  data = data or ''
  return pack('<c1c16I4I4', kind, run, number or 0, #data) .. data
end

local function report(...)
  reports[#reports + 1] = record(...)
end

-- `hosts` is their ids, end to end.
local function tell(hosts, message)
  for at = 1, #hosts, HOST_BYTES do
    local to = hosts:sub(at, at + HOST_BYTES - 1)
    local queue = news[to] or {}
    news[to], queue[#queue + 1] = queue, message
  end
end

local function expire(key, ms)
  call('PEXPIRE', key, ms)
  call('PEXPIRE', key .. ':log', ms)
end

local function load(key)
  local fields = call('HGETALL', key)
  if #fields == 0 then return nil end
  local head = {key = key, length = call('STRLEN', key .. ':log')}
  for at = 1, #fields, 2 do head[fields[at]] = fields[at + 1] end
  local is_ours = head.version == VERSION and head.run and #head.run == 16
  if not (is_ours and head.runner and head.followers and tonumber(head.lease)) then
    error('WRONGTYPE')
  end
  -- Redis has evicted the log, and nobody will write it again.
  if head.ending and head.length ~= tonumber(head.size) then
    call('DEL', key, key .. ':log')
    return nil
  end
  return head
end

local function create(key, run)
  -- A script may pass Redis's `maxmemory` once it has written anything, and a delete counts.
  if call('EXISTS', key, key .. ':log') > 0 then call('DEL', key, key .. ':log') end
  call('HSET', key, 'version', VERSION, 'run', run, 'runner', host, 'followers', '',
    'lease', now + lease_ms)
  expire(key, RUNNING_MS)
  return load(key)
end

local function status(head)
  if not head.ending then return record('L', head.run, head.length) end
  local kept = pack('<I4', math.max(0, math.min(call('PTTL', head.key), 2 ^ 31)))
  return record('E', head.run, head.length, kept .. head.ending)
end

local function finish(head, ending)
  head.ending = ending
  call('HSET', head.key, 'ending', ending, 'size', head.length)
  expire(head.key, keep_ms)
  tell(head.followers, status(head))
end

local function is_cancelled(head)
  return head.stop and head.stop ~= 'sealed'
end

local function give_up(head)
  call('SET', prefix .. 'gone:' .. head.run, 'R', 'PX', GONE_MS)
  finish(head, is_cancelled(head) and 'X' or 'F')
end

-- Ends a reply whose runner has died.
local function judge(head)
  if not head or head.ending or now <= tonumber(head.lease) then return head end
  local suspect = tonumber(head.suspect)
  if may_judge and suspect and now >= suspect + GRACE_MS then
    give_up(head)
  else
    -- Even if that changes nothing: a Redis that refuses writes must not pass for one that works.
    call('HSET', head.key, 'suspect', suspect or may_judge and now or '')
  end
  return head
end

-- The head of this very run. Otherwise it reports why there is none, or has `restore` make one.
local function head_of(key, run, restore)
  local head = load(key)
  if head and head.run == run then return head end
  local gone = call('GET', prefix .. 'gone:' .. run) or (head and 'R')
  if not gone and restore then return restore(key, run) end
  report(gone or 'M', run)
end

local function answer(is_yes, run, ticket, data)
  report(is_yes and 'Y' or 'N', run, ticket, data)
end

local function claim(key, run, ticket)
  local head = judge(load(key))
  local is_free = not head or (head.length == 0 and head.ending and head.ending:sub(1, 1) == 'F')
  if is_free and call('EXISTS', prefix .. 'gone:' .. run) == 0 then head = create(key, run) end
  answer(head and head.run == run, run, ticket)
end

local function abandon(key, run)
  local head = load(key)
  call('SET', prefix .. 'gone:' .. run, 'R', 'PX', RUNNING_MS)
  if head and head.run == run then
    call('DEL', key)
    tell(head.followers, record('R', run))
  end
end

local function find(key, run, ticket)
  local head = judge(load(key))
  answer(head, head and head.run or run, ticket, head and head.ending)
end

local function cancel(key, run, ticket)
  local head, token = judge(load(key)), host .. ticket
  if head and head.run == run and not head.ending and not head.stop then
    head.stop = token
    call('HSET', key, 'stop', token)
    tell(head.runner, record('X', run))
  end
  answer(head and head.stop == token, run, ticket)
end

local function delete(key, run, ticket)
  local head = load(key)
  if head and head.run == run then
    call('UNLINK', key, key .. ':log')
    tell(head.runner .. head.followers, record('D', run))
  elseif not head then
    call('UNLINK', key .. ':log')
  end
  call('SET', prefix .. 'gone:' .. run, 'D', 'PX', GONE_MS)
  answer(true, run, ticket)
end

local function ping(_, run, ticket)
  answer(true, run, ticket)
end

local function renew(key, run, has_stopped)
  local head = head_of(key, run, create)
  if not head then return end
  if not head.ending then
    call('HSET', key, 'lease', now + lease_ms, 'suspect', '')
    expire(key, RUNNING_MS)
    if is_cancelled(head) then
      report('X', run)
    elseif has_stopped == 1 then
      call('HSET', key, 'stop', 'sealed')
    end
  end
  reports[#reports + 1] = status(head)
end

-- Nearly every order is this one, so it reads no more than it must.
local function write(key, run, offset, data)
  local head, log = call('HMGET', key, 'run', 'ending', 'followers'), key .. ':log'
  if head[1] ~= run or head[2] or call('STRLEN', log) ~= offset then return renew(key, run) end
  local length = call('APPEND', log, data)
  if offset == 0 then call('PEXPIRE', log, RUNNING_MS) end
  if #data > NEWS_BYTES then
    tell(head[3], record('L', run, length))
  elseif head[3] ~= '' then
    tell(head[3], record('d', run, offset, data))
  end
end

local function write_ending(key, run, size, ending)
  local head = head_of(key, run, create)
  if not head then return end
  if not head.ending and head.length == size then finish(head, ending) end
  reports[#reports + 1] = status(head)
end

local function set_following(head, follows)
  local followers = head.followers:gsub(('.'):rep(HOST_BYTES), {[host] = ''})
  if (followers ~= head.followers) ~= follows then
    -- A full Redis refuses this, and can still be read.
    redis.pcall('HSET', head.key, 'followers', follows and followers .. host or followers)
  end
end

local function follow(key, run, offset)
  local head = judge(head_of(key, run))
  if not head then return end
  set_following(head, true)
  local count = math.min(head.length - offset, FETCH_BYTES, fetchable)
  if count > 0 then
    fetchable = fetchable - count
    report('d', run, offset, call('GETRANGE', key .. ':log', offset, offset + count - 1))
  end
  reports[#reports + 1] = status(head)
end

local function unfollow(key, run)
  local head = load(key)
  if head and head.run == run then set_following(head, false) end
end

local QUESTIONS = {c = claim, f = find, x = cancel, e = delete, p = ping}
local OTHERS = {a = abandon, d = write, r = renew, z = write_ending, w = follow, u = unfollow}

local at = 1
while at <= #orders do
  local kind, name, run, number, length, start = struct.unpack('<c1c32c16I4I4', orders, at)
  at = start + length
  local order = OTHERS[kind] or QUESTIONS[kind]
  local is_done, fault = pcall(order, prefix .. name, run, number, orders:sub(start, at - 1))
  if not is_done then
    fault = type(fault) == 'table' and fault.err or tostring(fault)
    -- A key that is not ours costs only its own reply.
    if not fault:find('WRONGTYPE', 1, true) then return redis.error_reply(fault) end
    report(QUESTIONS[kind] and '!' or '?', run, number)
  end
end

for to, queue in pairs(news) do
  call('PUBLISH', prefix .. 'host:' .. to, table.concat(queue))
end
return table.concat(reports)
