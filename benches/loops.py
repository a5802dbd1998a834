"""Statements compiled into timing loops, so that no wrapper's call is part of a figure."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import cycle
from textwrap import indent

Keys = Sequence[object]

_LOOP = """
{kind} run(batches=batches, {names}):
    keys = next(batches)
{body}
"""


def loop(statement: str, batches: Sequence[Keys], **names: object) -> Callable[[], object]:
    """A contender that takes the next batch each round, and runs `statement` on it.

    The statement runs once for each `key`, or just once if it uses `keys`.
    """
    body = statement if "keys" in statement else f"for key in keys:\n{indent(statement, '    ')}"
    source = _LOOP.format(
        kind="async def" if is_async(statement) else "def",
        names=", ".join(f"{name}={name}" for name in names),
        body=indent(body, "    "),
    )
    scope = {"batches": cycle(batches), **names}
    exec(source, scope)
    return scope["run"]


def is_async(statement: str) -> bool:
    return statement.startswith(("await ", "async "))


def short_strings(count: int, start: int = 0) -> list[str]:
    return [f"user:{number}" for number in range(start, start + count)]
