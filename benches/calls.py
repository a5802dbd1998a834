"""Every call on every limiter.

Calls in a shared segment, as the default store is; a private limiter's time is in brackets.
Keyed calls go round 10,000 keys with a limit of 100 an hour. `AllOf` is a bucket and a fixed
window, beside two of the peer's limits. `Concurrency` gives its permit back in every row from
`with` down.
"""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractAsyncContextManager, nullcontext

import aiolimiter
import ratelimit

from . import interfaces
from .contenders import (
    EMPTY_NATIVE_CALL,
    HOUR,
    PASSES,
    PLENTY,
    Entry,
    beside,
    compare,
    deciders,
    floodgate_mapping,
    rust_py,
    semaphores,
    shared,
    throttled_limiter,
    wanted_limiters,
)
from .harness import ASIDE, FLOOR, OURS, Row
from .interfaces import Interface, async_work, work
from .loops import is_async, short_strings

KEYS = short_strings(10_000) * PASSES

TARGETS = {interfaces.AWAIT: 5, interfaces.DECORATED: 3}
CONCURRENCY_TARGETS = {
    interfaces.ASYNC_WITH: 1,
    interfaces.AWAIT: 1,
    interfaces.ASYNC_DECORATED: 1,
    interfaces.WITH: 5,
}
HEADLINES = {
    ("TokenBucket", interfaces.TRY),
    ("SlidingLog", interfaces.TRY),
    ("TokenBucket", interfaces.DECORATED),
    ("TokenBucket", interfaces.AWAIT),
    ("Concurrency", interfaces.WITH),
}


def rate_peers(kind: str, interface: Interface) -> dict[str, Entry]:
    make = rust_py(kind)
    match interface:
        case interfaces.TRY:
            return deciders(kind)
        case interfaces.HIT:
            return {"rust-py-rate-limit": Entry("it.check(key)", make)}
        case interfaces.BATCH if kind.startswith("Sliding"):
            return {"rust-py-rate-limit": Entry("list(map(it.allow, keys))", make)}
        case interfaces.BATCH:
            return {"floodgate-rs": Entry("list(map(it.trigger, keys))", floodgate_mapping)}
        case interfaces.WITH | interfaces.HOLD:
            # Its `with` has one fixed key, which spares it the work of many.
            return {"throttled-py": Entry("with it: pass", lambda _: throttled_limiter(PLENTY))}
        case interfaces.ASYNC_WITH:
            return {"aiolimiter": Entry("async with it: pass", async_limiter)}
        case interfaces.AWAIT:
            return {"aiolimiter": Entry("await it.acquire()", async_limiter)}
        case interfaces.ASYNC_DECORATED:
            guarded = Entry("await it(key)", lambda limit: guarded_async_work(async_limiter(limit)))
            return {"aiolimiter": guarded}
        case interfaces.DECORATED | interfaces.REFUSED:
            call = interface.statement
            return {
                "ratelimit": Entry(call, lambda limit: ratelimit.limits(limit, HOUR)(work)),
                "rust-py-rate-limit": Entry(call, lambda limit: make(limit).limit("")(work)),
            }
        case _:
            keyed = Entry("it(key)", lambda limit: make(limit).limit(lambda key: key)(work))
            return {"rust-py-rate-limit": keyed}


def semaphore_peers(interface: Interface) -> dict[str, Entry]:
    entry = {
        interfaces.BATCH: Entry("[it[key].acquire(False) for key in keys]", semaphores),
        interfaces.WITH: Entry("with it: pass", threading.Semaphore),
        interfaces.HOLD: Entry("with it[key]: pass", semaphores),
        interfaces.ASYNC_WITH: Entry("async with it: pass", asyncio.Semaphore),
        interfaces.AWAIT: Entry("await it.acquire()\nit.release()", asyncio.Semaphore),
        interfaces.DECORATED: Entry("it(None)", guarded_work),
        interfaces.KEYED: Entry("it(key)", guarded_work),
        interfaces.ASYNC_DECORATED: Entry(
            "await it(key)", lambda limit: guarded_async_work(asyncio.Semaphore(limit))
        ),
    }.get(interface)
    if entry is None:
        return deciders("Concurrency")
    return {"asyncio.Semaphore" if is_async(entry.statement) else "threading.Semaphore": entry}


def async_limiter(limit: int) -> aiolimiter.AsyncLimiter:
    return aiolimiter.AsyncLimiter(limit, HOUR)


def guarded_work(limit: int) -> Callable[[object], None]:
    guards = semaphores(limit)

    def guarded(key: object) -> None:
        with guards[key]:
            return work(key)

    return guarded


def guarded_async_work(guard: AbstractAsyncContextManager[object]) -> Callable[[object], object]:
    async def guarded(key: object) -> None:
        async with guard:
            return await async_work(key)

    return guarded


def refusing_work(key: object) -> None:
    raise LookupError(key)


FLOORS = {
    interfaces.REFUSED: Entry(interfaces.REFUSED.statement, lambda _: refusing_work),
    interfaces.TRY: EMPTY_NATIVE_CALL,
    interfaces.HIT: EMPTY_NATIVE_CALL,
    interfaces.WITH: Entry("with it: pass", lambda _: nullcontext()),
    interfaces.ASYNC_WITH: Entry("async with it: pass", lambda _: nullcontext()),
    interfaces.AWAIT: Entry("await it(key)", lambda _: async_work),
    interfaces.DECORATED: Entry("it(key)", lambda _: work),
    interfaces.KEYED: Entry("it(key)", lambda _: work),
    interfaces.ASYNC_DECORATED: Entry("await it(key)", lambda _: async_work),
}


def rows() -> Iterator[Row]:
    for interface in (*interfaces.PASSING, interfaces.REFUSED):
        for kind in wanted_limiters(interface.path):
            if (kind, interface) == ("Concurrency", interfaces.REFUSED):
                continue  # A semaphore's `with` cannot refuse.
            entries = {OURS: interface.entry(kind, shared()), ASIDE: interface.entry(kind, {})}
            if kind == "Concurrency":
                entries |= semaphore_peers(interface)
                target = CONCURRENCY_TARGETS.get(interface, 2)
            else:
                entries |= beside(kind, rate_peers(kind, interface))
                target = TARGETS.get(interface, 2)
            if interface in FLOORS:
                entries[FLOOR] = FLOORS[interface]
            yield Row.timed(
                interface.path,
                compare(entries, interface.limit, [KEYS]),
                target=target,
                headline=(kind, interface) in HEADLINES,
                column=kind,
            )
