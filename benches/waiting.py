"""Waiting.

Each row runs forked workers on the default store. In the first, two workers with 8 tasks and 1
take 20 ms turns at `Concurrency(2)`. The idle row has a holder and a waiter on each of its keys.
"""

from __future__ import annotations

import asyncio
import multiprocessing
import statistics
import time
from collections.abc import Iterator
from typing import Any

from tidegate import Concurrency

from .harness import Row

FORK = multiprocessing.get_context("fork")
SECONDS, HANDOVERS, IDLE_KEYS = 4, 300, 1000


def served(limiter: Concurrency, tasks: int, end: float, results: Any) -> None:
    async def work() -> int:
        grants = 0
        while time.monotonic() < end:
            async with limiter:
                await asyncio.sleep(0.02)
            grants += 1
        return grants

    async def all_tasks() -> list[int]:
        return await asyncio.gather(*(work() for _ in range(tasks)))

    results.put((tasks, sum(asyncio.run(all_tasks()))))


def share() -> float:
    limiter, results, end = Concurrency(2, name="share"), FORK.Queue(), time.monotonic() + SECONDS
    workers = [FORK.Process(target=served, args=(limiter, n, end, results)) for n in (8, 1)]
    for worker in workers:
        worker.start()
    grants = dict(results.get() for _ in workers)
    for worker in workers:
        worker.join()
    return grants[8] / grants[1]


def handover_millis() -> float:
    limiter, (ours, theirs) = Concurrency(1, name="handover"), FORK.Pipe()

    def wait() -> None:
        while theirs.recv():
            with limiter:
                granted = time.monotonic()
            theirs.send(granted)

    (waiter := FORK.Process(target=wait)).start()
    delays = []
    for _ in range(HANDOVERS):
        with limiter:
            ours.send(True)
            time.sleep(0.005)
            freed = time.monotonic()
        delays.append(ours.recv() - freed)
    ours.send(False)
    waiter.join()
    return statistics.median(delays) * 1000


async def idle_percent() -> float:
    limiter, done = Concurrency(1, name="idle"), asyncio.Event()

    async def hold(key: int) -> None:
        async with limiter.hold(key):
            await done.wait()

    tasks = [asyncio.create_task(hold(key)) for _ in range(2) for key in range(IDLE_KEYS)]
    await asyncio.sleep(2)
    before = time.process_time()
    await asyncio.sleep(SECONDS)
    spent = time.process_time() - before
    done.set()
    await asyncio.gather(*tasks)
    return 100 * spent / SECONDS


def rows() -> Iterator[Row]:
    yield Row("Grants off the fair 8 to 1", abs(share() / 8 - 1) * 100, unit="%", bound=20)
    yield Row("A freed permit in use elsewhere, median", handover_millis(), unit="ms", bound=2)
    idle = asyncio.run(idle_percent())
    yield Row(f"{IDLE_KEYS:,} idle waiters, of a core", idle, unit="%", bound=2)
