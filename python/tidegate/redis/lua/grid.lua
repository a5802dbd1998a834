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
