"""Which keys one script may have together.

A sharding proxy looks like one server, but sends a script to the shard of its first key. The other
keys would be counted there too, apart from their own counts. So this writes some keys together,
and sees whether each can be read alone.
"""

import os
from collections.abc import Callable, Hashable, Sequence
from math import inf
from time import monotonic

from redis.crc import key_slot

from ..._native import Part
from ..breaker import Failure
from .keys import name_of, start_of_names
from .scripts import Command, Script, Send
from .settings import RedisSettings
from .topology import Topology

#: Of two shards, one gets all of these once in eight million times.
_KEYS = 24
#: A proxy with one shard may be given a second.
_TRUSTED_SECONDS = 300

_WRITE = Script(b"for _, key in ipairs(KEYS) do redis.call('SET', key, '', 'EX', 60) end return ''")
_REMOVE = Script(b"return tostring(redis.call('DEL', KEYS[1]))")


def _anywhere(part: Part) -> int:
    return 0


def _slot_of(part: Part) -> int:
    return key_slot(name_of(part))


def _tag_of(part: Part) -> bytes:
    return part.key


class Shards:
    def __init__(self, settings: RedisSettings, kind: str) -> None:
        self._start = start_of_names(settings)
        #: Equal for the parts that are sure to be on one server.
        self.group_of: Callable[[Part], Hashable] = _slot_of if kind == "cluster" else _anywhere
        self._trusted_until = 0.0 if kind == "single" else inf

    def marks(self, pattern: bytes, topology: Topology) -> list[bytes]:
        """Names that between them reach every server. Empty while those are not known."""
        names = [pattern % tag for tag in range(4096)]
        # A proxy does not say where a key goes, so enough are tried to miss no shard.
        is_proxy = self.group_of in (_tag_of, name_of)
        return names[::16] if is_proxy else topology.one_for_each_node(names)

    def may_split(self, parts: Sequence[Part]) -> bool:
        return len(parts) > 1 and (
            monotonic() > self._trusted_until
            or (self.group_of is not _anywhere and len({*map(self.group_of, parts)}) > 1)
        )

    async def learn(self, send: Send) -> Failure | None:
        if monotonic() <= self._trusted_until:
            return None
        # A Redis that wants a login hangs up on a long command, and says why on a short one.
        await send([first := Command(_REMOVE, [self._start + b"{probe}"], [])])
        if isinstance(first.reply, Failure):
            return first.reply
        marks = [os.urandom(8).hex().encode() for _ in range(_KEYS)]
        group_of: Callable[[Part], Hashable] = name_of
        for tags, if_together in ((marks, _anywhere), ([marks[0]] * _KEYS, _tag_of)):
            names = [b"%b{%b}:%b" % (self._start, *it) for it in zip(tags, marks, strict=True)]
            # A proxy that refuses the write has answered the question too.
            await send([Command(_WRITE, names, [])])
            await send(reads := [Command(_REMOVE, [name], []) for name in names])
            if failure := next((it.reply for it in reads if isinstance(it.reply, Failure)), None):
                return failure
            if all(read.reply == b"1" for read in reads):
                group_of = if_together
                break
        self.group_of, self._trusted_until = group_of, monotonic() + _TRUSTED_SECONDS
        return None
