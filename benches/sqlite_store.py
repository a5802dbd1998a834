"""SQLite.

`try_acquire` on a `Quota` in a file in the temporary folder, with keys drawn at random. The floor
is a bare transaction that reads and writes one row. pyrate-limiter's bucket has one key.
"""

from __future__ import annotations

import multiprocessing
import random
import sqlite3
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import pyrate_limiter

from tidegate import Quota, SQLiteStore

from .contenders import PLENTY
from .harness import FLOOR, OURS, Row, race
from .loops import loop

CALLS, PEERS_CALLS, SECONDS = 20_000, 300, 3
FORK = multiprocessing.get_context("fork")


def quota_of(keys: int, path: Path) -> Quota:
    quota = Quota(PLENTY, "month", name="calls", store=SQLiteStore(path, on_error="raise"))
    for start in range(0, keys, 10_000):
        quota.try_acquire_many(range(start, min(keys, start + 10_000)))
    return quota


def drawn(keys: int, calls: int = CALLS) -> list[list[int]]:
    return [random.Random(seed).choices(range(keys), k=calls) for seed in range(6)]


def bare(path: Path) -> sqlite3.Connection:
    connection = sqlite3.connect(path, isolation_level=None)
    connection.executescript(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;"
        "CREATE TABLE t (key INTEGER PRIMARY KEY, count INTEGER)"
    )
    return connection


BARE = """\
it.execute("BEGIN IMMEDIATE")
row = it.execute("SELECT count FROM t WHERE key = ?", (key,)).fetchone()
it.execute("REPLACE INTO t VALUES (?, ?)", (key, row[0] + 1 if row else 1))
it.execute("COMMIT")"""


def count_calls(quota: Quota, end: float, results: Any) -> None:
    calls = 0
    while time.monotonic() < end:
        calls += quota.try_acquire(calls % 1000)
    results.put(calls)


def calls_a_second(quota: Quota, processes: int) -> float:
    results, end = FORK.Queue(), time.monotonic() + SECONDS
    workers = [
        FORK.Process(target=count_calls, args=(quota, end, results)) for _ in range(processes)
    ]
    for worker in workers:
        worker.start()
    calls = sum(results.get(timeout=60) for _ in workers)
    for worker in workers:
        worker.join()
    return calls / SECONDS


def rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder, closing(bare(Path(folder, "bare.db"))) as floor:
        small, large = (quota_of(keys, Path(folder, f"{keys}.db")) for keys in (1000, 10**6))
        rates = [pyrate_limiter.Rate(PLENTY, pyrate_limiter.Duration.DAY * 30)]
        bucket = pyrate_limiter.SQLiteBucket.init_from_file(rates, db_path=f"{folder}/peer.db")
        peer = pyrate_limiter.Limiter(bucket)
        contenders = {
            OURS: loop("it.try_acquire(key)", drawn(1000), it=small),
            "large": loop("it.try_acquire(key)", drawn(10**6), it=large),
            "awaited": loop("await it.try_acquire_async(key)", drawn(1000), it=small),
            FLOOR: loop(BARE, drawn(1000), it=floor),
            "pyrate-limiter": loop("it.try_acquire('key')", drawn(1, PEERS_CALLS), it=peer),
        }
        nanos = race(
            contenders, {**dict.fromkeys(contenders, CALLS), "pyrate-limiter": PEERS_CALLS}, 5
        )
        at_a_million, awaited = nanos.pop("large"), nanos.pop("awaited")
        yield Row.timed("A thousand keys", nanos, unit="µs", target=15)
        yield Row("A million keys, over that", at_a_million / nanos[OURS], unit="x", bound=1.25)
        yield Row("`try_acquire_async`, one task", awaited / 1000, unit="µs")
        share = calls_a_second(small, 4) / calls_a_second(small, 1)
        yield Row("Four processes, over one", share, unit="x", bound=0.5, higher_is_better=True)
