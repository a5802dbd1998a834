-- Token and leaky buckets (GCRA). The one entry is the moment the bucket is back at rest, rounded
-- up to a nanosecond, and the ticks by which the true moment falls short of that.
--
-- Once units have been bought ahead, a ledger follows until the bucket is at rest: when it was
-- begun, the nanoseconds given back since, and how far ahead a purchase is charged. A purchase's
-- terms end with the last of those, and a return's with the first two as its purchase left them.

local function bucket(usage, op, now_s, now_n, cost, limit, given_s, given_n, terms, at)
  local paces, ticks_per_nano, whole_s, whole_n, whole_short, price_s, price_n, price_short =
    unpack('<Bddddddd', terms, at)
  local LEDGER, errand = '<I6dd', #terms > at + 56 and at + 57
  local debt_s, debt_n, short, ledger = 0, 0, 0, ''
  if usage ~= '' then
    local rest_s, rest_n, count = unpack(ENTRY, usage)
    if (rest_s - now_s) * 1e9 + (rest_n - now_n) > 0 then
      debt_s, debt_n = rest_s - now_s, rest_n - now_n
      -- An entry written at another rate may count in finer ticks.
      short = count < ticks_per_nano and count or ticks_per_nano - 1
      ledger = #usage > 16 and usage:sub(17) or ''
    else
      usage = ''
    end
  end

  local next_s, next_n, next_short, changes, turn_s, turn_n
  local wait_s, wait_n = 0, 0
  if op == REFUND or op == REVOKE then
    local owed_s, owed_n = given_s - now_s, given_n - now_n
    local born, credited, ahead = 0, 0, 0
    if ledger ~= '' then
      born, credited, ahead = unpack(LEDGER, ledger)
    end
    -- Only debt that no later spend can have found repaid may be given back.
    owed_n = owed_n - ahead
    if errand then
      local then_born, then_credited = unpack('<I6d', terms, errand)
      owed_n = then_born == born and owed_n - (credited - then_credited) or -math.huge
    end
    if op == REVOKE and (price_s - owed_s) * 1e9 + (price_n - owed_n) > 0 then
      price_s, price_n, price_short = owed_s, owed_n, 0
    end
    next_s, next_n, next_short = debt_s - price_s, debt_n - price_n, short - price_short
    if next_short < 0 then
      next_n, next_short = next_n + 1, next_short + ticks_per_nano
    end
    -- Taking back a turn with others queued behind it would hand out one turn twice.
    local is_last = (debt_s - owed_s) * 1e9 + (debt_n - owed_n) == 0
    changes = price_s * 1e9 + price_n >= 0 and (paces == 0 or is_last)
    if changes and ledger ~= '' then
      ledger = pack(LEDGER, born, credited + price_s * 1e9 + price_n, ahead)
    end
  else
    next_s, next_n, next_short = debt_s + price_s, debt_n + price_n, short + price_short
    if errand then
      -- As if all were spent at the last moment that they can be.
      local born, credited, ahead = (now_s * 1e6 + math.floor(now_n / 1e3)) % 2 ^ 48, 0, 0
      if ledger ~= '' then
        born, credited, ahead = unpack(LEDGER, ledger)
      end
      local life = unpack('<d', terms, errand)
      if debt_s * 1e9 + debt_n <= life then
        next_s, next_n, next_short = price_s, life + price_n, price_short
      end
      ledger = pack(LEDGER, born, credited, math.max(ahead, life))
    end
    if next_short >= ticks_per_nano then
      next_n, next_short = next_n - 1, next_short - ticks_per_nano
    end
    wait_s, wait_n = next_s - whole_s, next_n - whole_n + (next_short < whole_short and 1 or 0)
    if paces == 1 then
      turn_s, turn_n = debt_s, debt_n
      local late_s, late_n = turn_s - given_s, turn_n - given_n
      if (late_s - wait_s) * 1e9 + (late_n - wait_n) > 0 then
        wait_s, wait_n = late_s, late_n
      end
    end
    changes = op == CHARGE or op == TAKE and wait_s * 1e9 + wait_n <= 0
  end

  if changes and next_s * 1e9 + next_n <= 0 then
    usage, debt_s, debt_n, short = '', 0, 0, 0
  elseif changes then
    local DEEPEST_DEBT_S = 2 * 36525 * 86400
    debt_s, debt_n, short = next_s, next_n, next_short
    if (debt_s - DEEPEST_DEBT_S) * 1e9 + debt_n > 0 then
      debt_s, debt_n = DEEPEST_DEBT_S, 0
    end
    local rest_s, rest_n = normal(now_s + debt_s, now_n + debt_n)
    usage = pack(ENTRY, rest_s, rest_n, short) .. ledger
  end
  -- The caller divides the debt into units, and needs `short` for that.
  return usage, short, debt_s, debt_n, wait_s, wait_n, turn_s, turn_n, nil, errand and ledger
end
