"""The Lua scripts, and the commands that run them."""

from __future__ import annotations

from asyncio import Future
from collections.abc import Awaitable, Callable, Iterable, Sequence
from functools import cache
from hashlib import sha1
from importlib.resources import files
from itertools import repeat
from typing import Any

from hiredis import pack_command

from ..._native import LUA_TWINS


class Script:
    __slots__ = ("by_digest", "by_source")

    def __init__(self, source: bytes) -> None:
        self.by_source = b"EVAL", source
        self.by_digest = b"EVALSHA", sha1(source, usedforsecurity=False).hexdigest().encode()


@cache
def script_for(numbers: bytes, takes_turns: bool) -> Script:
    """For the algorithms of these numbers alone, because Redis runs all of a script each time."""

    def read(name: str) -> str:
        return (files(__package__) / "lua" / f"{name}.lua").read_text()

    twins = (f"{read(LUA_TWINS[it])}algorithms[{it}] = {LUA_TWINS[it]}\n" for it in {*numbers})
    end = read("turns") if takes_turns else "return decide(#KEYS, true)"
    return Script("".join([read("prelude"), *sorted(twins), read("driver"), end]).encode())


class Command:
    """One run of a script, and what came of it."""

    __slots__ = ("arguments", "can_be_withdrawn", "future", "is_sent", "names", "reply", "script")

    #: Done when `reply` is final. Only async callers have one.
    future: Future[None]

    def __init__(
        self, script: Script, names: list[bytes], arguments: list[bytes], is_optional: bool = False
    ) -> None:
        self.script = script
        #: The keys, of which the first decides the node.
        self.names = names
        self.arguments = arguments
        #: Whether a cancelled caller leaves no reason to send it.
        self.can_be_withdrawn = is_optional
        #: The script's bytes or a `Failure`; while it is under way, None or Redis's error.
        self.reply: Any = None
        #: False if it is certain that Redis has not run it.
        self.is_sent = False

    def abandon(self, *, cancelled: bool = False) -> None:
        """Nobody will read the reply. A cancelled call's command may yet be sent."""

    def words(self, known: set[Script] | None) -> Any:
        """What to send. A script that is not in `known` goes in full: once, or with None always."""
        self.is_sent, script = True, self.script
        start = script.by_digest if known and script in known else script.by_source
        if known is not None:
            known.add(script)
        # Bytes only: hiredis crashes if a signal handler raises while it converts a number.
        return *start, b"%d" % len(self.names), *self.names, *self.arguments


#: Runs commands, each on its key's node.
Send = Callable[[Sequence[Command]], Awaitable[None]]


def packed(commands: Iterable[Command], known: set[Script] | None) -> bytes:
    return b"".join(map(pack_command, map(Command.words, commands, repeat(known))))


# A write, because a replica or a Redis that is out of memory still answers reads.
_PROBE = Script(b"redis.call('SET', KEYS[1], '1') redis.call('DEL', KEYS[1]) return ''")


def probe_beside(name: bytes) -> Command:
    """A command that succeeds only if that key could be written."""
    return Command(_PROBE, [name + b":probe"], [])
