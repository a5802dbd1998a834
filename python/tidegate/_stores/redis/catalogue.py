"""What operators see and set in Redis: the limits in use, hosts' figures, and the settings.

Every script here has the catalogue as its first key, so that all reach one server.
"""

import os
import re
from collections.abc import Awaitable, Callable, Iterator, Sequence
from struct import unpack_from

from ..._base.driver import BLOCKING, Driver, finish
from ..._native import StoreUnavailable, calendar_nanos
from .. import settings as stored_settings
from ..breaker import Failure
from ..liaison import DIGEST_BYTES, Report
from ..settings import Change, Setting
from .keys import StoredLimit, start_of_names
from .scripts import Command, Script
from .settings import RedisSettings
from .shards import Shards
from .transport import Transport

_FIGURES_AT_ONCE = 200

# The catalogue is a sorted set, scored by the second at which each entry lapses.
_REPORT = Script(b"""
local now = tonumber(redis.call('TIME')[1])
for _, lapsed in ipairs(redis.call('ZRANGEBYSCORE', KEYS[1], 0, now, 'LIMIT', 0, 20)) do
  redis.call('ZREM', KEYS[1], lapsed)
end
local lapse = now + ARGV[1]
local is_last = not redis.call('ZRANGEBYSCORE', KEYS[1], lapse, '+inf', 'LIMIT', 0, 1)[1]
for index = 3, #ARGV do redis.call('ZADD', KEYS[1], lapse, ARGV[index]) end
if is_last then redis.call('PEXPIRE', KEYS[1], ARGV[1] .. '000') end
redis.call('SET', KEYS[2], ARGV[2], 'EX', ARGV[1])
return ''
""")
_LIST = Script(b"""
local members = redis.call('ZRANGEBYSCORE', KEYS[1], redis.call('TIME')[1], '+inf')
for index, member in ipairs(members) do members[index] = struct.pack('<I4', #member) .. member end
return table.concat(members)
""")
_READ_FIGURES = Script(b"""
local all = {}
for index = 2, #KEYS do all[index - 1] = redis.call('GET', KEYS[index]) or '' end
return table.concat(all, '\\n')
""")
# The reply is the time, the version, and the settings unless the caller has that version.
_READ_SETTINGS = Script(b"""
local now, version = redis.call('TIME'), redis.call('GET', KEYS[2]) or '--------'
local settings = version ~= ARGV[1] and redis.call('GET', KEYS[3]) or ''
return struct.pack('<dd', now[1] + 0, now[2] + 0) .. version .. settings
""")
_REPLACE_SETTINGS = Script(b"""
if (redis.call('GET', KEYS[2]) or '--------') ~= ARGV[1] then return '' end
if ARGV[3] == '' then
  redis.call('DEL', KEYS[2], KEYS[3])
else
  redis.call('SET', KEYS[3], ARGV[3])
  redis.call('SET', KEYS[2], ARGV[2])
end
return 'replaced'
""")
_SCAN = Script(b"""
local page = redis.call('SCAN', ARGV[1], 'MATCH', ARGV[2], 'COUNT', 1000)
return page[1] .. '\\n' .. table.concat(page[2], '\\n')
""")


class Catalogue:
    def __init__(
        self,
        settings: RedisSettings,
        transport: Transport,
        shards: Shards,
        send: Callable[[Driver, Sequence[Command]], Awaitable[None]],
    ) -> None:
        self._start, self._transport, self._shards = start_of_names(settings), transport, shards
        self._send = send
        #: How far Redis's clock is ahead of this host's, in nanoseconds.
        self.skew = 0
        self._name = self._start + b"{limits}"
        self._of_settings = [self._name, self._name + b".version", self._name + b".settings"]

    async def read_settings(
        self, driver: Driver, known: bytes | None, quietly: bool
    ) -> tuple[bytes, list[Setting] | None] | None:
        command = Command(_READ_SETTINGS, self._of_settings, [known or b""])
        if quietly:
            self._send_quietly([command])
        else:
            await self._send(driver, [command])
        if not isinstance(command.reply, bytes):
            return None
        version, settings, now = _settings_in(command.reply)
        self.skew = now - calendar_nanos()
        return version, None if version == known else settings

    def report(self, reports: Sequence[Report]) -> bool:
        commands = []
        for source, stay, texts, figures in reports:
            members = [b"%b\n%b" % (source, text.encode()) for text in texts]
            arguments = [b"%d" % stay, figures, *members]
            commands.append(Command(_REPORT, [self._name, self._figures_of(source)], arguments))
        self._send_quietly(commands)
        return all(isinstance(command.reply, bytes) for command in commands)

    def listed(self) -> list[tuple[bytes, str, bytes]]:
        """For each host's entry, the oldest first: its limit's digest, its text and its figures."""
        data, at, members = self._ask(Command(_LIST, [self._name], [])), 0, []
        while at < len(data):
            members.append(data[at + 4 : (at := at + 4 + unpack_from("<I", data, at)[0])])
        entries = [member.split(b"\n", 1) for member in members]
        sources, figures = [*{source for source, _ in entries}], dict[bytes, bytes]()
        for start in range(0, len(sources), _FIGURES_AT_ONCE):
            some = sources[start : start + _FIGURES_AT_ONCE]
            reply = self._ask(
                Command(_READ_FIGURES, [self._name, *map(self._figures_of, some)], [])
            )
            figures.update(zip(some, reply.split(b"\n"), strict=True))
        # A host's figures go with only one of its entries for a limit.
        return [
            (source[:DIGEST_BYTES], text.decode(errors="replace"), figures.pop(source, b""))
            for source, text in entries
        ]

    def change_settings(self, change: Change) -> list[Setting]:
        """Returns them as they then are."""
        while True:
            reply = self._ask(Command(_READ_SETTINGS, self._of_settings, [b""]))
            version, before, now = _settings_in(reply)
            arguments = [version, os.urandom(8), stored_settings.pack(after := change(before), now)]
            if after == before or self._ask(
                Command(_REPLACE_SETTINGS, self._of_settings, arguments)
            ):
                return after

    def keys_of(self, stored: StoredLimit) -> Iterator[bytes]:
        """The fingerprints of a limit's keys. Some may come more than once."""
        finish(self._shards.learn(lambda commands: self._send(BLOCKING, commands)))
        before, after = stored.before_key, stored.after_key
        pattern = re.sub(rb"[][*?\\]", rb"\\\g<0>", before) + b"*" + after
        for mark in self._shards.marks(self._start + b"{%d}", self._transport.topology):
            cursor = None
            while cursor != b"0":
                reply = self._ask(Command(_SCAN, [mark], [cursor or b"0", pattern]))
                cursor, *names = reply.split(b"\n")
                yield from (name[len(before) : -len(after)] for name in names if name)

    def _figures_of(self, source: bytes) -> bytes:
        return b"%b.%b" % (self._name, source)

    def _send_quietly(self, commands: Sequence[Command]) -> None:
        if not self._transport.topology.node_for(self._name).breaker.outage:
            self._transport.ask(commands, quietly=True)

    def _ask(self, command: Command) -> bytes:
        self._transport.ask([command], quietly=True)
        reply: bytes | Failure = command.reply
        if isinstance(reply, Failure):
            raise StoreUnavailable(f"Redis did not answer as it should: {reply.reason}")
        return reply


def _settings_in(reply: bytes) -> tuple[bytes, list[Setting], int]:
    """The version, the settings and Redis's time."""
    seconds, micros = unpack_from("<dd", reply)
    now = int(seconds) * 10**9 + int(micros) * 1000
    return reply[16:24], stored_settings.unpack(reply[24:], now), now
