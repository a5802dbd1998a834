-- A counter for each period of the calendar. Usage is one entry, the period's end and its count,
-- and then the tokens of the latest spends, so that one which is sent again is counted once.
--
-- An entry that is over stays until the next spend replaces it, and the key outlasts it by two
-- days, so a clock that steps back finds the period as it was left.

local function quota(usage, op, now_s, now_n, cost, limit, given_s, given_n, terms, at)
  local TOKENS, KEPT_DAYS = 16, 2
  local token, first, second, third = unpack('<c6ddd', terms, at)
  local end_s, count, tokens, is_repeat = 0, 0, usage:sub(17), false
  if usage ~= '' then
    local _
    end_s, _, count = unpack(ENTRY, usage)
  end
  local is_open = end_s > now_s
  if not is_open then
    end_s, count = now_s < first and first or now_s < second and second or third, 0
    if end_s <= now_s then
      error("tidegate: this host is wrong about Redis's clock by over a period")
    end
  end
  for from = 1, #tokens, 6 do
    is_repeat = is_repeat or tokens:sub(from, from + 5) == token
  end

  local wait_s, wait_n = 0, 0
  if count + cost > limit then
    wait_s, wait_n = end_s - now_s, -now_n
  end
  if not is_repeat and (op == CHARGE or op == TAKE and count + cost <= limit) then
    count = count + cost < 2 ^ 48 and count + cost or 2 ^ 48 - 1
    usage = pack(ENTRY, end_s, 0, count) .. token .. tokens:sub(1, 6 * (TOKENS - 1))
  elseif is_open and (op == REFUND or op == REVOKE and given_s == end_s and given_n == 0) then
    count = math.max(0, count - cost)
    usage = pack(ENTRY, end_s, 0, count) .. tokens
  end
  return usage, count, end_s - now_s, -now_n, wait_s, wait_n, nil, nil, KEPT_DAYS
end
