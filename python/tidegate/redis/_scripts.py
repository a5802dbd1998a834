"""The Lua scripts, and the commands that run them, packed for the wire."""

from __future__ import annotations

from functools import cache
from hashlib import sha1
from importlib.resources import files
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from asyncio import Future
    from collections.abc import Iterable

# An algorithm's number is its position here, in driver.lua too.
BUCKET, FIXED_WINDOW, SLIDING, PERMITS = range(4)
_FILES = (["bucket"], ["grid", "fixed_window"], ["grid", "sliding"], ["permits"])


def bulk(data: bytes) -> bytes:
    return b"$%d\r\n%b\r\n" % (len(data), data)


class Script:
    """The start of a command that has `keys` keys and one argument for each, in two forms."""

    __slots__ = ("by_digest", "by_source")

    def __init__(self, source: bytes, keys: int) -> None:
        digest = sha1(source, usedforsecurity=False).hexdigest().encode()
        start, count = b"*%d\r\n" % (3 + 2 * keys), bulk(b"%d" % keys)
        self.by_digest = start + bulk(b"EVALSHA") + bulk(digest) + count
        self.by_source = start + bulk(b"EVAL") + bulk(source) + count


@cache
def script_for(*algorithms: int) -> Script:
    """For one key of each of these. Redis runs all of a script each time, so it has no others."""
    needed = dict.fromkeys(name for algorithm in sorted(algorithms) for name in _FILES[algorithm])
    folder = files(__package__) / "lua"
    sources = [(folder / f"{name}.lua").read_bytes() for name in ("prelude", *needed, "driver")]
    return Script(b"".join(sources), len(algorithms))


class Command:
    """One run of a script, and what came of it."""

    __slots__ = ("future", "name", "reply", "script", "sent_at", "tail")

    #: Whether a cancelled caller leaves no reason to send it.
    can_be_withdrawn = False
    #: Done when `reply` is final. Only async callers have one.
    future: Future[None]

    def __init__(self, script: Script, name: bytes, tail: bytes) -> None:
        self.script = script
        #: The first key, which decides the node.
        self.name = name
        #: The keys and arguments, packed.
        self.tail = tail
        #: The script's bytes or a `Failure`; while it is under way, None or Redis's error.
        self.reply: Any = None
        #: On the monotonic clock. 0 if it is certain that Redis has not run it.
        self.sent_at = 0.0


def packed(commands: Iterable[Command], known: set[Script], now: float) -> bytes:
    """The bytes to send. A script that is not in `known` goes in full, once."""
    pieces = []
    for command in commands:
        command.sent_at, script = now, command.script
        if script in known:
            pieces.append(script.by_digest + command.tail)
        else:
            known.add(script)
            pieces.append(script.by_source + command.tail)
    return b"".join(pieces)


# A write, because a replica or a Redis that is out of memory still answers reads.
_PROBE = Script(b"redis.call('SET', KEYS[1], ARGV[1]) redis.call('DEL', KEYS[1]) return ''", 1)
_ASKING = Script(b"", 0)
_ASKING.by_digest = _ASKING.by_source = b"*1\r\n" + bulk(b"ASKING")


def probe_beside(name: bytes) -> Command:
    """A command that succeeds only if that key could be written."""
    name += b":probe"
    return Command(_PROBE, name, bulk(name) + bulk(b"1"))


def asking() -> Command:
    """Lets the next command use a cluster slot that is still moving to its node."""
    return Command(_ASKING, b"", b"")
