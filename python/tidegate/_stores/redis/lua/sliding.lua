-- The sliding window and the sliding log. Usage is the total in 6 bytes, then up to 1,024 entries
-- of an expiry and a count, oldest first. The two differ only in how the expiry is rounded.

-- When a spend made now expires, given that the newest entry expires at `newest`.
local function expiry(now_s, now_n, newest_s, newest_n, terms, at)
  local slices, window_s, window_n, early_s, early_n, step_s, step_n = unpack('<ddddddd', terms, at)
  local s, n = now_s + window_s, now_n + window_n
  if newest_s and (newest_s + early_s - s) * 1e9 + (newest_n + early_n - n) >= 0 then
    return newest_s, newest_n
  elseif slices > 0 then
    -- The time since this slice began is the remainder below, divided by `slices`.
    local over_s, over_n = modulo(now_s * slices, now_n * slices, window_s, window_n)
    local odd_s = over_s % slices
    s, n = s - (over_s - odd_s) / slices, n - math.floor((odd_s * 1e9 + over_n) / slices)
  elseif step_s + step_n > 0 then
    local over_s, over_n = modulo(s, n - 1, step_s, step_n)
    s, n = s - over_s + step_s, n - 1 - over_n + step_n
  end
  if newest_s and (newest_s - s) * 1e9 + (newest_n - n) > 0 then
    return newest_s, newest_n
  end
  return normal(s, n)
end

local function sliding(usage, op, now_s, now_n, cost, limit, given_s, given_n, terms, at)
  -- The live entries start at the bytes from `first` to `last`, and `added` follows them.
  local first, last, added = 7, #usage - 15, ''
  local total = usage == '' and 0 or unpack('<I6', usage)
  while first <= last do
    local s, n, count = unpack(ENTRY, usage, first)
    if (s - now_s) * 1e9 + (n - now_n) > 0 then
      break
    end
    first, total = first + 16, total - count
  end
  local changed = first > 7

  local wait_s, wait_n, excess = 0, 0, total + cost - limit
  for entry = first, last, 16 do
    if excess <= 0 then
      break
    end
    local s, n, count = unpack(ENTRY, usage, entry)
    wait_s, wait_n, excess = s - now_s, n - now_n, excess - count
  end

  if op == REFUND or op == REVOKE then
    for entry = last, first, -16 do
      local s, n, count = unpack(ENTRY, usage, entry)
      if op == REFUND or s == given_s and n == given_n then
        local left = math.max(0, count - cost)
        total, cost, changed = total - (count - left), cost - (count - left), true
        if left == 0 and entry == last then
          last = last - 16
        else
          usage = usage:sub(1, entry - 1) .. pack(ENTRY, s, n, left) .. usage:sub(entry + 16)
          break
        end
      end
    end
    while first <= last and unpack('<I6', usage, last + 10) == 0 do
      last = last - 16
    end
    while first <= last and unpack('<I6', usage, first + 10) == 0 do
      first = first + 16
    end
  end

  local newest_s, newest_n, newest_count
  if first <= last then
    newest_s, newest_n, newest_count = unpack(ENTRY, usage, last)
  end
  if op == CHARGE or op == TAKE and total + cost <= limit then
    local count = total + cost < 2 ^ 48 and cost or 2 ^ 48 - 1 - total
    local s, n = expiry(now_s, now_n, newest_s, newest_n, terms, at)
    total = total + count
    -- With no room for another entry the newest is extended: late, never early.
    if s == newest_s and n == newest_n or last - first == 1023 * 16 then
      last, count = last - 16, count + newest_count
    end
    newest_s, newest_n, added, changed = s, n, pack(ENTRY, s, n, count), true
  end

  if not newest_s then
    return '', 0, 0, 0, 0, 0
  elseif changed then
    usage = pack('<I6', total) .. usage:sub(first, last + 15) .. added
  end
  return usage, total, newest_s - now_s, newest_n - now_n, wait_s, wait_n
end
