-- Concurrency. The key is a sorted set of leases, each scored by the millisecond of Redis's clock
-- at which it lapses. A lease is 14 bytes that name it and 6 that count its permits. Usage, which
-- driver.lua keeps at score 0, is the total, the last lapse and the last lapse that a reset cut off.
--
-- Whatever the op, `terms` ends with records of an action and a lease. Each is safe to repeat.
--
-- Returns the usage, the total, whether `cost` fits, the milliseconds for which the key is needed
-- and the leases that were not renewed.

local function permits(usage, op, now_ms, cost, limit, key, terms, at)
  local DROP, ADD, RENEW, GRANT = 0, 1, 2, 3
  local MOST_LAPSED = 200
  local total, last_lapse, void_until = 0, 0, 0
  if usage ~= '' then
    total, last_lapse, void_until = unpack('<I6I6I6', usage)
  end
  if op == RESET and total > 0 then
    call('UNLINK', key)
    total, void_until = 0, last_lapse
  end

  local function drop(lease)
    total = total - call('ZREM', key, lease) * unpack('<I6', lease, 15)
  end
  if total > 0 then
    local now = string.format('%d', now_ms)
    for _, lease in ipairs(call('ZRANGEBYSCORE', key, '1', now, 'LIMIT', '0', MOST_LAPSED)) do
      drop(lease)
    end
  end

  local lapse, fits, lost = math.floor(now_ms + unpack('<d', terms, at)), nil, ''
  for record = at + 8, #terms, 21 do
    local action, lease = unpack('Bc20', terms, record)
    if action == GRANT then
      fits = total + cost <= limit
    end
    if action == DROP then
      drop(lease)
    elseif action == RENEW and now_ms < void_until and not call('ZSCORE', key, lease) then
      lost = lost .. lease
    elseif action == ADD or action == RENEW or op == TAKE and fits then
      -- Renewing also restores a lease that a restart or a failover has lost.
      local is_new = call('ZADD', key, string.format('%d', lapse), lease)
      total, last_lapse = total + is_new * unpack('<I6', lease, 15), math.max(last_lapse, lapse)
    end
  end
  if fits == nil then
    fits = total + cost <= limit
  end

  local needed_ms = (total > 0 and last_lapse or void_until) - now_ms
  if total == 0 and needed_ms <= 0 then
    return '', 0, fits, 0, lost
  end
  return pack('<I6I6I6', total, last_lapse, void_until), total, fits, needed_ms, lost
end
