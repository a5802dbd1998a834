-- A counter. The one entry is the end of the open window and what it has admitted.

local function fixed_window(usage, op, now_s, now_n, cost, limit, given_s, given_n, terms, at)
  local end_s, end_n, count = now_s, now_n, 0
  if usage ~= '' then
    end_s, end_n, count = unpack(ENTRY, usage)
    if (end_s - now_s) * 1e9 + (end_n - now_n) <= 0 then
      usage, end_s, end_n, count = '', now_s, now_n, 0
    end
  end
  local wait_s, wait_n = 0, 0
  if count + cost > limit then
    wait_s, wait_n = end_s - now_s, end_n - now_n
  end

  if op == CHARGE or op == TAKE and count + cost <= limit then
    if usage == '' then
      local aligned, window_s, window_n = unpack('<Bdd', terms, at)
      local phase_s, phase_n = 0, 0
      if aligned == 1 then
        phase_s, phase_n = modulo(now_s, now_n, window_s, window_n)
      end
      end_s, end_n = normal(now_s - phase_s + window_s, now_n - phase_n + window_n)
    end
    count = count + cost < 2 ^ 48 and count + cost or 2 ^ 48 - 1
    usage = pack(ENTRY, end_s, end_n, count)
  elseif op == REFUND or op == REVOKE and given_s == end_s and given_n == end_n then
    if cost >= count then
      return '', 0, 0, 0, 0, 0
    end
    count = count - cost
    usage = pack(ENTRY, end_s, end_n, count)
  end
  return usage, count, end_s - now_s, end_n - now_n, wait_s, wait_n
end
