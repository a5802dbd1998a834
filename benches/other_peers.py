"""Other libraries, and the price of sharing.

One passing decision. pyrate-limiter has one budget a limiter, so its rows use one key.
"""

from __future__ import annotations

from collections.abc import Iterator

import limits
import pyrate_limiter as pyrate
import token_bucket

from .contenders import (
    EVERYDAY,
    HOUR,
    LIMITERS,
    PASSES,
    PLENTY,
    Entry,
    compare,
    limits_entry,
    shared,
    throttled_limiter,
)
from .harness import ASIDE, OURS, Row, race
from .interfaces import TRY
from .loops import loop, short_strings

KEYS = short_strings(10_000)


def token_bucket_limiter(limit: int) -> token_bucket.Limiter:
    return token_bucket.Limiter(limit / HOUR, limit, token_bucket.MemoryStorage())


def pyrate_row(path: str, store: pyrate.StateStore, target: float) -> Row:
    bucket = pyrate.StateBucket([pyrate.Rate(PLENTY, pyrate.Duration.HOUR)], store=store)
    hot, few = [KEYS[:1] * 10_000], [KEYS[:1] * 200]
    ours = LIMITERS["TokenBucket"](PLENTY, **shared())
    with pyrate.Limiter(bucket) as peer:
        contenders = {
            OURS: loop(TRY.statement, hot, it=ours),
            "pyrate-limiter": loop("it.try_acquire(key, blocking=False)", few, it=peer),
        }
        nanos = race(contenders, {OURS: len(hot[0]), "pyrate-limiter": len(few[0])}, rounds=25)
    return Row.timed(path, nanos, target=target)


def rows() -> Iterator[Row]:
    for kind, name, peer, target in (
        ("TokenBucket", "token-bucket", Entry("it.consume(key)", token_bucket_limiter), 5),
        ("TokenBucket", "throttled-py", Entry("it.limit(key)", throttled_limiter), 2),
        ("FixedWindow", "limits", limits_entry(limits.strategies.FixedWindowRateLimiter), 30),
        ("SlidingLog", "limits", limits_entry(limits.strategies.MovingWindowRateLimiter), 2),
    ):
        nanos = compare({OURS: TRY.entry(kind, shared()), name: peer}, EVERYDAY, [KEYS * PASSES], 5)
        yield Row.timed(f"`{kind}`, 10,000 keys", nanos, target=target)

    yield pyrate_row("`TokenBucket`, peer in one process", pyrate.InMemoryStateStore(), 2)
    yield pyrate_row(
        "`TokenBucket`, peer across processes", pyrate.MultiprocessStateStore.init(), 1000
    )

    prices = []
    for kind in LIMITERS:
        entries = {OURS: TRY.entry(kind, shared()), ASIDE: TRY.entry(kind, {})}
        nanos = compare(entries, EVERYDAY, [KEYS * PASSES], rounds=30)
        prices.append(nanos[OURS] / nanos[ASIDE])
    yield Row("Shared time over private, the worst limiter", max(prices), unit="x", bound=1.15)
