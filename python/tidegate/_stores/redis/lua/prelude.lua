-- A script is this file, the algorithms that its call needs, then driver.lua. Together they give
-- the same answers as src/algorithm, to the nanosecond.
--
-- A Lua number is exact only up to 104 days of nanoseconds, so a time is a pair: `x_s` seconds
-- plus `x_n` nanoseconds, which may be negative or over a second. `x_s * 1e9 + x_n` may be
-- rounded, but its sign is always right.
--
-- An algorithm is a function of
--   usage           the key's state, '' for none; always an even number of bytes
--   op              PEEK, TAKE (spend if it fits), CHARGE, REFUND or REVOKE
--   now, cost, limit
--   given           a time: the longest turn to accept, or the receipt to revoke
--   terms, at       the argument in which its own settings start at `at`
-- that returns the new usage, the amount used, the time until the key is at rest, the wait until
-- `cost` fits (0 or less if it does) and, for a leaky bucket, the time until the caller's turn.

local PEEK, TAKE, REFUND, CHARGE, REVOKE, PAUSE, RESET, UNPAUSE = 0, 1, 2, 3, 4, 5, 6, 7
local pack, unpack, call = struct.pack, struct.unpack, redis.call
-- Each algorithm's function, under the number that src/algorithm/traits.rs gives it.
local algorithms = {}

-- With the nanoseconds from 0 to just under a second.
local function normal(s, n)
  local rest = n % 1e9
  return s + (n - rest) / 1e9, rest
end

-- Usage that is over at a time: seconds, nanoseconds and a count, in 16 bytes.
local ENTRY = '<I6I4I6'

-- The remainder of one time by another, for windows that lie on the clock's grid.
local function modulo(s, n, step_s, step_n)
  local step = step_s * 1e9 + step_n
  if (s * 1e9 + n) / step > 1e6 then
    -- Keeps the products below exact.
    s, n = modulo(s, n, normal(step_s * 1e6, step_n * 1e6))
  end
  -- The rounded quotient may be one too many, so start from one fewer.
  local times = math.floor((s * 1e9 + n) / step) - 1
  s, n = normal(s - times * step_s, n - times * step_n)
  while (s - step_s) * 1e9 + (n - step_n) >= 0 do
    s, n = s - step_s, n - step_n
  end
  return normal(s, n)
end
