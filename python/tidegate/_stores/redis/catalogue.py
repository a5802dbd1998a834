"""The list of limits in use: a sorted set, scored by the second at which each entry lapses."""

from collections.abc import Iterable
from time import monotonic

from ..._native import Part
from .keys import StoredLimit, start_of_names
from .scripts import Command, Script
from .settings import RedisSettings

_SHORTEST_SECONDS, _LONGEST_SECONDS = 30, 600
_MOST_REMEMBERED = 4096
_LIST = Script(b"""
local now = tonumber(redis.call('TIME')[1])
for _, lapsed in ipairs(redis.call('ZRANGEBYSCORE', KEYS[1], 0, now, 'LIMIT', 0, 20)) do
  redis.call('ZREM', KEYS[1], lapsed)
end
local lapse = now + ARGV[2]
local is_last = not redis.call('ZRANGEBYSCORE', KEYS[1], lapse, '+inf', 'LIMIT', 0, 1)[1]
redis.call('ZADD', KEYS[1], lapse, ARGV[1])
if is_last then redis.call('PEXPIRE', KEYS[1], ARGV[2] .. '000') end
return ''
""")


class Catalogue:
    def __init__(self, settings: RedisSettings) -> None:
        self._name = start_of_names(settings) + b"{limits}"
        #: By digest: when to list a limit again.
        self._due: dict[bytes, float] = {}

    def is_due(self, parts: Iterable[Part]) -> bool:
        for part in parts:  # noqa: SIM110 - a generator would double the cost, on every call.
            if self._due.get(part.budget.stored.digest, 0) <= monotonic():
                return True
        return False

    def renewals(self, parts: Iterable[Part]) -> list[Command]:
        """An entry outlives the keys of any call that is made before its next renewal."""
        commands, now = [], monotonic()
        for budget in (part.budget for part in parts):
            limit: StoredLimit = budget.stored
            if self._due.get(limit.digest, 0) > now:
                continue
            if len(self._due) >= _MOST_REMEMBERED:
                self._due.clear()
            period = budget.policy.period_nanos // 10**9 + 1
            interval = min(max(period, _SHORTEST_SECONDS), _LONGEST_SECONDS)
            self._due[limit.digest] = now + interval
            text = f"\n{budget.policy!r}\n{limit.filing.name}".encode(errors="replace")
            entry = [limit.digest + text, b"%d" % (period + interval)]
            commands.append(Command(_LIST, [self._name], entry))
        return commands
