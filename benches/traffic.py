"""Every kind of traffic.

`try_acquire` in a shared segment, passing, on 10,000 short strings unless the row says otherwise.
The rows with a million keys and with keys never seen twice use a new string object for every call.
A peer that takes only strings has other keys converted for it. A store's limits share one index,
so the last row is a small limit whose lookups miss the cache because of a large one.
"""

from __future__ import annotations

import random
from collections.abc import Callable, Iterator, Sequence
from datetime import timedelta
from typing import NamedTuple
from uuid import UUID

import floodgate

import tidegate

from . import interfaces
from .contenders import (
    EVERYDAY,
    HOUR,
    PASSES,
    PLENTY,
    ROUNDS,
    Entry,
    beside,
    compare,
    deciders,
    shared,
    wanted_limiters,
)
from .harness import OURS, Row
from .loops import Keys, short_strings

COUNT = 10_000
FRESH_ROUNDS = 5
MILLION_ROUNDS = 2

chance = random.Random(0)


class Traffic(NamedTuple):
    path: str
    batches: Callable[[], Sequence[Keys]]
    limit: int = EVERYDAY
    rounds: int = ROUNDS
    #: How a peer that takes only strings is given the key.
    text: str = "key"


def unhashed(keys: Keys) -> Keys:
    """New strings, as a server would have: an old one remembers its Python hash."""
    return "\n".join(keys).split("\n")


def skewed() -> list[Keys]:
    weights = [1 / rank for rank in range(1, COUNT + 1)]
    return [chance.choices(short_strings(COUNT), weights, k=COUNT)]


def million() -> list[Keys]:
    """Each round has another order, so that no table is read in the order it was filled."""
    orders = (chance.sample(range(10**6), 10**6) for _ in range(MILLION_ROUNDS + 1))
    return [[f"user:{number}" for number in order] for order in orders]


def never_twice() -> list[Keys]:
    return [short_strings(100_000, batch * 100_000) for batch in range(FRESH_ROUNDS + 1)]


KEYLESS = Traffic("No key", lambda: [[None] * COUNT], PLENTY, text="''")
MILLION = Traffic("A million keys", million, rounds=MILLION_ROUNDS)
CROWDED = Traffic("Beside a million keys of another limit", lambda: [short_strings(COUNT)])
TRAFFIC = (
    Traffic("Refused", lambda: [short_strings(COUNT)], limit=1),
    KEYLESS,
    Traffic("One hot key", lambda: [short_strings(1) * COUNT], PLENTY),
    Traffic("One hot key, refused", lambda: [short_strings(1) * COUNT], limit=1),
    Traffic("Skewed keys (Zipf)", skewed, PLENTY),
    MILLION,
    Traffic("Keys never seen twice", never_twice, rounds=FRESH_ROUNDS),
    Traffic("Integers", lambda: [chance.sample(range(10**9), COUNT)], text="str(key)"),
    Traffic(
        "UUIDs", lambda: [[UUID(bytes=chance.randbytes(16)) for _ in range(COUNT)]], text="str(key)"
    ),
    Traffic(
        "Tuples",
        lambda: [[(user, "/search") for user in short_strings(COUNT)]],
        text="':'.join(key)",
    ),
    CROWDED,
)


def rows() -> Iterator[Row]:
    keyless = Entry(
        "it.trigger()", lambda limit: floodgate.JumpingWindow(limit, timedelta(seconds=HOUR))
    )
    for traffic in TRAFFIC:
        kinds = wanted_limiters(traffic.path)
        source = traffic.batches() if kinds else []
        for kind in kinds:
            batches = [[*source[0]] * PASSES] if len(source) == 1 else list(map(unhashed, source))
            scope = shared()
            if traffic is CROWDED:
                other = tidegate.FixedWindow(1, HOUR, name="large", store=scope["store"])
                other.try_acquire_many(range(1_000_000))
            ours, peers = interfaces.TRY.entry(kind, scope), deciders(kind, traffic.text)
            if traffic is KEYLESS:
                ours = ours._replace(statement="it.try_acquire()")
                if "floodgate-rs" in peers:
                    peers["floodgate-rs"] = keyless
            entries = {OURS: ours, **beside(kind, peers)}
            nanos = compare(entries, traffic.limit, batches, traffic.rounds)
            headline = kind == "TokenBucket" and traffic is MILLION
            yield Row.timed(traffic.path, nanos, target=2, headline=headline, column=kind)
