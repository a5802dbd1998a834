-- The rules that all algorithms share (src/algorithm/verdict.rs), and storage. Each key has one
-- argument, its terms, and gets one verdict in the reply: src/algorithm/lua.rs writes and reads both.
--
-- A key's value is its usage and then, if it is paused, the end of the pause in 9 bytes.

local clock = call('TIME')
local clock_s, clock_n = clock[1] + 0, clock[2] * 1000

-- Carries out one key's terms. Returns its verdict, and whether that allows the call.
local function step(key, terms, may_take)
  local ALLOWED, BUSY, LIMITED, PAUSED, FINAL = 0, 1, 2, 3, 4
  local number, op, holds, manual, lenient, now_s, now_n, cost, limit, given_s, given_n, at =
    unpack('<BBBBBdddddd', terms)
  local algorithm, holds_permits = algorithms[number], holds == 1
  if not algorithm then
    error('tidegate: no algorithm has the number ' .. number)
  end
  if manual == 0 then
    now_s, now_n = clock_s, clock_n
  end

  local stored
  if holds_permits then
    stored = call('ZRANGEBYSCORE', key, '0', '0')[1] or ''
  else
    stored = call('GET', key) or ''
  end
  local usage, pause_s, pause_n = stored, 0, 0
  if #stored % 2 == 1 then
    local end_s, end_n = unpack('<I5I4', stored, #stored - 8)
    usage, pause_s, pause_n = stored:sub(1, -10), end_s - now_s, end_n - now_n
  end
  if op == RESET then
    usage, pause_s, pause_n = holds_permits and usage or '', 0, 0
  elseif op == UNPAUSE then
    pause_s, pause_n = 0, 0
  elseif op == PAUSE and (given_s - pause_s) * 1e9 + (given_n - pause_n) > 0 then
    pause_s, pause_n = given_s, given_n
  end
  local paused = pause_s * 1e9 + pause_n > 0
  -- In a dry run, a pause holds nobody back and a refusal stops no other key.
  local held_back = paused and lenient == 0
  if op == TAKE and (held_back or cost == 0 or cost > limit or not may_take) then
    op = PEEK
  end

  local used, rest_s, rest_n, wait_s, wait_n, turn_s, turn_n, fits, needed_ms, more, kept_days
  if holds_permits then
    local now_ms = clock_s * 1000 + math.floor(clock_n / 1e6)
    usage, used, fits, needed_ms, more = algorithm(usage, op, now_ms, cost, limit, key, terms, at)
    rest_s, rest_n, wait_s, wait_n = 0, 0, 0, 0
  else
    usage, used, rest_s, rest_n, wait_s, wait_n, turn_s, turn_n, kept_days, more =
      algorithm(usage, op, now_s, now_n, cost, limit, given_s, given_n, terms, at)
    fits, needed_ms = wait_s * 1e9 + wait_n <= 0, 0
  end

  local value = usage
  if paused then
    value = usage .. pack('<I5I4', normal(now_s + pause_s, now_n + pause_n))
    if (pause_s - rest_s) * 1e9 + (pause_n - rest_n) > 0 then
      rest_s, rest_n = pause_s, pause_n
    end
  end
  if value ~= stored and value == '' then
    call('DEL', key)
  elseif value ~= stored then
    -- Rounded up. Redis cannot tell when a manual clock will get there, so that gets a day more.
    local rest_ms = rest_s * 1000 + rest_n / 1e6 + (kept_days or manual) * 86400000
    local life = string.format('%d', math.floor(math.max(rest_ms, needed_ms)) + 2)
    if not holds_permits then
      call('SET', key, value, 'PX', life)
    else
      if stored ~= '' then
        call('ZREM', key, stored)
      end
      call('ZADD', key, '0', value)
      call('PEXPIRE', key, life)
    end
  end

  -- From here `wait` is the time to the caller's turn, or to a retry.
  local outcome = ALLOWED
  if cost > limit then
    outcome, wait_s, wait_n = FINAL, 18446744073, 709551615
  elseif cost == 0 then
    wait_s, wait_n = 0, 0
  elseif held_back then
    outcome = PAUSED
    if (pause_s - wait_s) * 1e9 + (pause_n - wait_n) > 0 then
      wait_s, wait_n = pause_s, pause_n
    end
  elseif fits then
    wait_s, wait_n = turn_s or 0, turn_n or 0
  elseif holds_permits then
    outcome, wait_n = BUSY, 50e6
  else
    outcome = turn_s and FINAL or LIMITED
  end
  local verdict = pack('<BBi8i8i8i8i8i8i8',
    outcome, paused and 1 or 0, used, wait_s, wait_n, rest_s, rest_n, now_s, now_n)
  return more and verdict .. more or verdict, outcome == ALLOWED or lenient == 1
end

-- Carries out the terms of the first `count` keys, and returns their verdicts.
local function decide(count, may_take)
  if count == 1 then
    return (step(KEYS[1], ARGV[1], may_take))
  end
  -- Every key or none: look at all but the first, and take from those only if the first is taken.
  local verdicts, all_fit = { '' }, may_take
  for index = 2, count do
    local verdict, allowed = step(KEYS[index], ARGV[index], false)
    verdicts[index], all_fit = verdict, all_fit and allowed
  end
  local verdict, allowed = step(KEYS[1], ARGV[1], all_fit)
  verdicts[1] = verdict
  if all_fit and allowed and ARGV[1]:byte(2) == TAKE then
    for index = 2, count do
      verdicts[index] = step(KEYS[index], ARGV[index], true)
    end
  end
  return table.concat(verdicts)
end
