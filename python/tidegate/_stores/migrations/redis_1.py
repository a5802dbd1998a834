"""Moves keys of Redis format 1, whose names held the user's key as it was. Values are the same.

A name cannot be converted, because it has only a hash of the limit's former name. So a key moves
just before this process first uses it, for as long as Redis may have any. On a cluster the two
names are on different nodes, which is why this takes three scripts and not one.
"""

from __future__ import annotations

import re
from base64 import urlsafe_b64encode
from collections.abc import Iterable
from math import inf
from time import monotonic
from urllib.parse import quote_from_bytes

from ..._base.log import logger
from ..._native import Part, sha256
from ..redis.keys import name_of, start_of_names
from ..redis.scripts import Command, Script, Send
from ..redis.settings import RedisSettings
from ..redis.shards import Shards
from ..redis.topology import Topology

FORMAT = 1

_BETWEEN_STEPS_SECONDS, _BETWEEN_SEARCHES_SECONDS = 0.05, 60
_MOST_REMEMBERED = 20_000
_LONGEST_KEY = 80
_is_plain = re.compile(rb"[\w.~:@/-]{1,%d}" % _LONGEST_KEY).fullmatch

# A key travels packed: a string as it is, and a sorted set as its members and scores.
_PACK = """
local value = redis.pcall('GET', KEYS[1])
if type(value) == 'table' then
  value = redis.call('ZRANGEBYSCORE', KEYS[1], '0', '+inf', 'WITHSCORES')
end
local packed = value and cmsgpack.pack(value) or ''
"""
_READ = Script(f"{_PACK} return packed".encode())
_DELETE = Script(
    f"{_PACK} if packed == ARGV[1] then redis.call('DEL', KEYS[1]) end return ''".encode()
)
# The expiry is worked out from the value, because reading it needs a right that is not asked for.
# An entry's first 6 bytes are its end in seconds, and the last entry ends last.
_WRITE_IF_ABSENT = Script(b"""
if redis.pcall('GET', KEYS[1]) then return '' end
local value, now = cmsgpack.unpack(ARGV[1]), tonumber(ARGV[2]) or redis.call('TIME')[1]
local usage, last = value, 0
if type(value) == 'table' then
  usage = value[2] == '0' and value[1] or ''
  for at = 1, #value, 2 do
    redis.call('ZADD', KEYS[1], value[at + 1], value[at])
    last = math.max(last, value[at + 1] / 1000)
  end
end
if #usage % 2 == 1 then
  last, usage = math.max(last, (struct.unpack('<I5', usage, #usage - 8))), usage:sub(1, -10)
end
if type(value) == 'string' then
  last = math.max(last, #usage >= 16 and struct.unpack('<I6', usage, #usage - 15) or 0)
end
local life = string.format('%d', math.floor(math.max(last - now + 2, 1)) * 1000)
if type(value) == 'string' then
  redis.call('SET', KEYS[1], value, 'PX', life)
else
  redis.call('PEXPIRE', KEYS[1], life)
end
return 'written'
""")
# One step of a search for keys that match ARGV[1]. KEYS[1] marks a long one that found none.
_SEARCH = Script(b"""
if ARGV[2] == '0' and redis.pcall('GET', KEYS[1]) == '1' then return 'none' end
if redis.acl_check_cmd and not redis.acl_check_cmd('SCAN', '0') then return 'forbidden' end
local page = redis.pcall('SCAN', ARGV[2], 'MATCH', ARGV[1], 'COUNT', 1000)
if page.err then return 'forbidden' end
if #page[2] > 0 then return 'found' end
if page[1] ~= '0' then return page[1] end
if tonumber(ARGV[3]) > 20 then redis.pcall('SET', KEYS[1], '1', 'EX', 600) end
return 'none'
""")


class Mover:
    """One process's part in the move."""

    def __init__(self, settings: RedisSettings, topology: Topology, shards: Shards) -> None:
        #: False once Redis is known to have no key of format 1.
        self.is_needed = True
        self._prefix, self._topology, self._shards = settings.prefix, topology, shards
        self._marks = start_of_names(settings) + b"{%d}:searched"
        self._checked: set[bytes] = set()
        #: For each node that is still being searched: a key of its, the cursor, and the steps.
        self._searches: dict[bytes, tuple[bytes, int]] | None = None
        self._next_step_at = 0.0

    async def move(self, send: Send, parts: Iterable[Part], resets: bool = False) -> None:
        """A failure here is left for the call itself to meet."""
        if not self.is_needed or await self._shards.learn(send):
            return
        unchecked = {
            name: part
            for part in parts
            if part.budget.stored.former_identity
            and ((name := name_of(part)) not in self._checked or resets)
        }
        reads = [Command(_READ, [self._former_name(part)], []) for part in unchecked.values()]
        steps = self._next_steps()
        await send([*reads, *steps])
        self._note_steps(steps)
        moves = [
            (read, Command(_WRITE_IF_ABSENT, [name], [read.reply, _manual_seconds(part)]))
            for (name, part), read in zip(unchecked.items(), reads, strict=True)
            if read.reply and isinstance(read.reply, bytes)
        ]
        await send([write for _, write in moves])
        # If the new key was there first, the old one belongs to a host that is not yet upgraded.
        moved = [read for read, write in moves if write.reply == b"written" or resets]
        await send([Command(_DELETE, it.names, [it.reply]) for it in moved])
        if len(self._checked) >= _MOST_REMEMBERED:
            self._checked.clear()
        if all(isinstance(it.reply, bytes) for it in (*reads, *(write for _, write in moves))):
            self._checked.update(unchecked)

    def _next_steps(self) -> list[Command]:
        """One of the search on each node, if one is due."""
        if monotonic() < self._next_step_at:
            return []
        self._next_step_at = monotonic() + _BETWEEN_STEPS_SECONDS
        searches = self._searches or dict.fromkeys(
            self._shards.marks(self._marks, self._topology), (b"0", 0)
        )
        pattern = re.sub(rb"[][*?\\]", rb"\\\g<0>", b"%b:%d:{" % (self._prefix.encode(), FORMAT))
        return [
            Command(_SEARCH, [mark], [pattern + b"*", cursor, b"%d" % taken])
            for mark, (cursor, taken) in searches.items()
        ]

    def _note_steps(self, steps: list[Command]) -> None:
        replies = [step.reply for step in steps]
        if b"forbidden" in replies:
            self._next_step_at = inf
            logger().warning(
                "this Redis user may not SCAN, so each new key costs a second round trip to look "
                "for one that an earlier release wrote. Add +scan to its ACL."
            )
        elif b"found" in replies:
            self._searches, self._next_step_at = None, monotonic() + _BETWEEN_SEARCHES_SECONDS
        elif steps and all(isinstance(reply, bytes) for reply in replies):
            self._searches = {
                step.names[0]: (step.reply, int(step.arguments[-1]) + 1)
                for step in steps
                if step.reply != b"none"
            }
            self.is_needed = bool(self._searches)

    def _former_name(self, part: Part) -> bytes:
        if not _is_plain(key := part.key):
            text = quote_from_bytes(key[: _LONGEST_KEY + 1], ":@/").encode()
            key = text if len(text) <= _LONGEST_KEY else b"h" + _digest(key, 18)
        limit = _digest(part.budget.stored.former_identity.encode(errors="surrogatepass"), 9)
        return b"%b:%d:{%b}:%b" % (self._prefix.encode(), FORMAT, key, limit)


def _manual_seconds(part: Part) -> bytes:
    """A manual clock's reading, less the day that its keys are kept for."""
    is_manual = part.budget.stored.filing.is_manual
    return b"%d" % (part.budget.now() // 10**9 - 86_400) if is_manual else b""


def _digest(data: bytes, size: int) -> bytes:
    return urlsafe_b64encode(sha256(data)[:size])
