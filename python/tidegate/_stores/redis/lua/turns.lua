-- Ends a script in place of `return decide(...)`, for a waiter, so that no host starves another.
--
-- A waiter that a key has refused for a while claims it, and other hosts' waiters then stand back.
-- The claim is a key of its own: the host, the priority, since when, and when it lapses. It holds
-- others back only for a moment unless it is renewed, so a dead waiter's does no harm.
--
-- The reply starts with a byte that says whether a claim was new.

local CLAIM, CLAIMS_AFTER_MS, IDLE_MS, GRACE_MS = '<c8ddd', 50, 10000, 80
local count, now = #ARGV - 1, clock_s * 1000 + math.floor(clock_n / 1e6)
local host, priority, waited = unpack('<c8dd', ARGV[count + 1])
local since, own, ahead, is_behind = now - waited, {}, {}, false

local function is_lenient(index)
  return ARGV[index]:byte(5) == 1
end

local function write(index, lapse, who, level, from)
  local life = string.format('%d', math.floor(lapse - now))
  call('SET', KEYS[count + index], pack(CLAIM, who, level, from, lapse), 'PX', life)
end

for index = 1, count do
  local claim = call('GET', KEYS[count + index])
  if claim then
    local other, level, from, lapse = unpack(CLAIM, claim)
    own[index] = other == host
    local is_before = level > priority or level == priority and from < since
    if is_before and not own[index] and not is_lenient(index) then
      ahead[index], is_behind = { other, level, from, lapse }, true
    end
  end
end

local reply, is_new = decide(count, not is_behind), 0
local verdicts, is_granted = {}, not is_behind
for index = 1, count do
  verdicts[index] = reply:sub(58 * index - 57, 58 * index)
  is_granted = is_granted and verdicts[index]:byte(1) == 0
end
for index, verdict in ipairs(verdicts) do
  local outcome, _, _, wait_s, wait_n = unpack('<BBi8i8i8', verdict)
  local claim = ahead[index]
  if is_granted and own[index] then
    call('DEL', KEYS[count + index])
  elseif claim and outcome == 0 then
    if claim[4] > now + GRACE_MS then
      write(index, now + GRACE_MS, claim[1], claim[2], claim[3])
    end
    verdicts[index] = '\1' .. verdict:sub(2, 10) .. pack('<i8i8', 0, 50e6) .. verdict:sub(27)
  elseif not claim and (outcome == 1 or outcome == 2) then
    local known_wait = outcome == 2 and wait_s * 1000 + wait_n / 1e6 or 0
    if waited + known_wait > CLAIMS_AFTER_MS then
      is_new = own[index] and is_new or 1
      write(index, now + IDLE_MS, host, priority, since)
    end
  end
end
return string.char(is_new) .. table.concat(verdicts) .. reply:sub(58 * count + 1)
