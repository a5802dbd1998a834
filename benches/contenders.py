"""Every tidegate limiter and the peers that several topics use, made from one limit an hour."""

from __future__ import annotations

import atexit
import os
import re
import threading
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import floodgate
import limits
import rust_py_rate_limit
import throttled

import tidegate
from tidegate._native import Signal
from tidegate._stores.host import segment_file

from .harness import race
from .loops import Keys, loop

HOUR = 3600
#: A limit that no benchmark reaches, even on one key.
PLENTY = 10**9
#: An everyday limit, which a benchmark that spreads its calls over many keys does not reach.
EVERYDAY = 100
#: Times round the keys in a round, since the first finds the caches full of another contender.
PASSES = 3
ROUNDS = 12

LIMITERS: dict[str, Callable[..., tidegate.Limiter]] = {
    "TokenBucket": lambda limit, **scope: tidegate.TokenBucket(limit, limit, per=HOUR, **scope),
    "LeakyBucket": lambda limit, **scope: tidegate.LeakyBucket(limit, limit, per=HOUR, **scope),
    "FixedWindow": lambda limit, **scope: tidegate.FixedWindow(limit, HOUR, **scope),
    "SlidingWindow": lambda limit, **scope: tidegate.SlidingWindow(limit, HOUR, **scope),
    "SlidingLog": lambda limit, **scope: tidegate.SlidingLog(limit, HOUR, **scope),
    "Concurrency": tidegate.Concurrency,
    "AllOf": lambda limit, **scope: tidegate.AllOf(
        tidegate.TokenBucket(limit, limit, per=HOUR), tidegate.FixedWindow(limit, HOUR), **scope
    ),
}

_names = (f"bench-{number}" for number in count())


def wanted_limiters(path: str) -> list[str]:
    """The limiters to time on a path. BENCH_ONLY, a pattern for "limiter: path", narrows them."""
    return [kind for kind in LIMITERS if re.search(os.getenv("BENCH_ONLY", ""), f"{kind}: {path}")]


def shared(store: tidegate.Store | None = None) -> dict[str, Any]:
    """Keywords for a fresh limit that workers share. Like a peer's, it has memory to itself."""
    name = next(_names)
    if store is None:
        store = tidegate.SharedStore(segment := f"bench {os.getpid()} {name}")
        for directory in segment_file.directories():
            path = Path(directory, segment_file.file_name("store", segment))
            atexit.register(path.unlink, missing_ok=True)
    return {"name": name, "store": store}


class Entry(NamedTuple):
    """One way to make a call: a statement about `it`, and how to make `it` from a limit."""

    statement: str
    make: Callable[[int], object]

    def twice(self) -> Entry:
        """Two such limits, to stand beside an `AllOf` of two."""
        statements = (re.sub(r"\bit\b", f"it[{index}]", self.statement) for index in (0, 1))
        return Entry("\n".join(statements), lambda limit: (self.make(limit), self.make(limit)))


def compare(
    entries: Mapping[str, Entry], limit: int, batches: Sequence[Keys], rounds: int = ROUNDS
) -> dict[str, float]:
    """Nanoseconds a key for each entry. The round that warms up also uses up a limit of 1."""
    contenders = {
        name: loop(statement, batches, it=make(limit))
        for name, (statement, make) in entries.items()
    }
    return race(contenders, len(batches[0]), rounds)


def floodgate_mapping(limit: int) -> floodgate.FixedMapping[object]:
    return floodgate.FixedMapping(limit, timedelta(seconds=HOUR))


def rust_py(kind: str) -> Callable[[int], rust_py_rate_limit.RateLimiter]:
    """How to make the rust-py-rate-limit counterpart of one of `LIMITERS`."""
    algorithm = "sliding" if kind.startswith("Sliding") else "fixed"
    return lambda limit: rust_py_rate_limit.RateLimiter(limit, HOUR, algorithm)


def throttled_limiter(limit: int) -> throttled.Throttled:
    """Its quickest algorithm, with room for more than its default of 1,024 keys."""
    store = throttled.MemoryStore(options={"MAX_SIZE": PLENTY})
    return throttled.Throttled("key", using="gcra", quota=throttled.per_hour(limit), store=store)


def limits_entry(strategy: type[limits.strategies.RateLimiter], url: str = "memory://") -> Entry:
    return Entry(
        "it[0](it[1], key)",
        lambda limit: (
            strategy(limits.storage.storage_from_string(url)).hit,
            limits.RateLimitItemPerHour(limit),
        ),
    )


def semaphores(limit: int) -> defaultdict[object, threading.Semaphore]:
    return defaultdict(lambda: threading.Semaphore(limit))


def deciders(kind: str, text: str = "key") -> dict[str, Entry]:
    """The fastest peers for a yes or no on `key`. One that takes only strings is given `text`."""
    if kind == "Concurrency":
        return {"threading.Semaphore": Entry("it[key].acquire(False)", semaphores)}
    peers = {"rust-py-rate-limit": Entry(f"it.allow({text})", rust_py(kind))}
    if not kind.startswith("Sliding"):
        peers["floodgate-rs"] = Entry("it.trigger(key)", floodgate_mapping)
    return peers


def beside(kind: str, peers: Mapping[str, Entry]) -> dict[str, Entry]:
    """The peers, doing as many limits' work as `kind` does."""
    return {name: entry.twice() if kind == "AllOf" else entry for name, entry in peers.items()}


#: A method of the extension that finds nothing to do.
EMPTY_NATIVE_CALL = Entry("it.clear()", lambda _: Signal())
