"""Every call on Redis.

Passing calls from one caller to a server on loopback, on a core each. The peer is the quickest of
the like algorithms in limits and throttled-py, making its plain call: neither has permits or
batches. The rows with no key are hot, so most limiters buy their units ahead.
"""

from __future__ import annotations

from collections.abc import Iterator

import limits
import throttled
import throttled.asyncio

import tidegate
from tests.support.redis import redis_server

from . import interfaces
from .contenders import PLENTY, Entry, beside, compare, limits_entry, shared, wanted_limiters
from .harness import OURS, Row, pinned
from .loops import is_async, short_strings

KEYS = short_strings(100)
ROUNDS = 15

THROTTLED = {
    "TokenBucket": "gcra",
    "LeakyBucket": "gcra",
    "FixedWindow": "fixed_window",
    "SlidingWindow": "sliding_window",
    "SlidingLog": "sliding_window",
    "AllOf": "fixed_window",
}
LIMITS = {
    "FixedWindow": limits.strategies.FixedWindowRateLimiter,
    "SlidingWindow": limits.strategies.SlidingWindowCounterRateLimiter,
    "SlidingLog": limits.strategies.MovingWindowRateLimiter,
    "AllOf": limits.strategies.FixedWindowRateLimiter,
}


def peers(kind: str, url: str, *, awaited: bool) -> dict[str, Entry]:
    if kind not in THROTTLED:
        return {}
    library = throttled.asyncio if awaited else throttled
    entries = {
        "throttled-py": Entry(
            "await it.limit(key)" if awaited else "it.limit(key)",
            lambda _: library.Throttled(
                using=THROTTLED[kind],
                quota=library.per_hour(PLENTY),
                store=library.RedisStore(server=url),
            ),
        )
    }
    if kind in LIMITS and not awaited:
        entries["limits"] = limits_entry(LIMITS[kind], url)
    return beside(kind, entries)


def rows() -> Iterator[Row]:
    with redis_server() as server, server.client() as client, pinned(server.pid):
        store = tidegate.RedisStore(server.url, on_error="raise", timeout=5)
        for interface in interfaces.PASSING:
            awaited = is_async(interface.statement)
            for kind in wanted_limiters(interface.path):
                client.flushall()
                entries = {
                    OURS: interface.entry(kind, shared(store)),
                    **peers(kind, server.url, awaited=awaited),
                }
                nanos = compare(entries, interface.limit, [KEYS], ROUNDS)
                yield Row.timed(interface.path, nanos, unit="µs", target=2, column=kind)
