"""The ways to call a limiter, as entries for any limiter on any store."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import tidegate

from .contenders import EVERYDAY, LIMITERS, PLENTY, Entry


def work(key: object) -> None:
    """The function that decorators wrap."""


async def async_work(key: object) -> None:
    """The coroutine function that decorators wrap."""


class Interface(NamedTuple):
    path: str
    statement: str
    limit: int
    #: Whether a leaky bucket makes this call sleep until its turn.
    takes_turns: bool = False
    #: What must follow on `Concurrency`, to give the permit back.
    release: str = ""
    wrap: Callable[[tidegate.Limiter], object] = lambda limiter: limiter

    def entry(self, kind: str, scope: dict[str, Any]) -> Entry:
        def make(limit: int) -> object:
            if kind == "LeakyBucket" and self.takes_turns:
                # So fast that the turn has always come.
                return self.wrap(tidegate.LeakyBucket(PLENTY, PLENTY, **scope))
            return self.wrap(LIMITERS[kind](limit, **scope))

        release = self.release if kind == "Concurrency" else ""
        return Entry(f"{self.statement}\n{release}", make)


TRY = Interface("`try_acquire(key)`", "it.try_acquire(key)", EVERYDAY)
HIT = Interface("`hit(key)`", "it.hit(key)", EVERYDAY)
BATCH = Interface("`try_acquire_many`, a key", "it.try_acquire_many(keys)", EVERYDAY)
WITH = Interface("`with`", "with it: pass", PLENTY, takes_turns=True)
HOLD = Interface("`with hold(key)`", "with it.hold(key): pass", EVERYDAY, takes_turns=True)
ASYNC_WITH = Interface("`async with`", "async with it: pass", PLENTY, takes_turns=True)
AWAIT = Interface(
    "`await acquire_async()`",
    "await it.acquire_async()",
    PLENTY,
    takes_turns=True,
    release="it.release()",
)
DECORATED = Interface(
    "Decorated call",
    "it(key)",
    PLENTY,
    takes_turns=True,
    wrap=lambda limiter: tidegate.rate_limit(limiter)(work),
)
KEYED = Interface(
    "Decorated call with a key",
    "it(key)",
    EVERYDAY,
    takes_turns=True,
    wrap=lambda limiter: tidegate.rate_limit(limiter, key="key")(work),
)
ASYNC_DECORATED = DECORATED._replace(
    path="Decorated coroutine",
    statement="await it(key)",
    wrap=lambda limiter: tidegate.rate_limit(limiter)(async_work),
)
REFUSED = DECORATED._replace(
    path="Decorated call, refused",
    statement="try: it(key)\nexcept Exception: pass",
    limit=1,
    takes_turns=False,
)

PASSING = (TRY, HIT, BATCH, WITH, HOLD, ASYNC_WITH, AWAIT, DECORATED, KEYED, ASYNC_DECORATED)
