"""A hot key on Redis, and what one Redis carries.

One caller makes passing calls on one key of a rate string that is far from its limit, so its server
[buys units ahead](redis.md#hot-keys). The slow link is a relay that holds each reply for 1 ms. What
a Redis carries is one second over the processor time that it reports, so it leaves nothing spare. A
cluster carries that for each primary, but one key stays on one node.
"""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Iterator
from typing import Any

from tests.redis.proxy import Proxy
from tests.redis.tools import scripts_run
from tests.support.redis import redis_server
from tidegate import Limiter, RedisStore

from .harness import OURS, Row, pinned, race
from .redis_store import KEYS, TASKS, in_tasks, in_turn, limits_peer

PLENTY = 10**9
PACE, PACED_SECONDS = 1000, 3


def limiter(url: str, limit: int) -> Limiter:
    return Limiter.parse(f"{limit}/minute", name=str(limit), store=RedisStore(url, timeout=5))


def beside_limits(url: str, limit: int, keys: list[str], own_passes: int) -> dict[str, float]:
    peer = limits_peer(url, "fixed-window", limit, awaited=False)
    callers = {
        OURS: in_turn(limiter(url, limit).try_acquire, keys * own_passes),
        "limits": in_turn(peer, keys),
    }
    return race(callers, {OURS: len(keys) * own_passes, "limits": len(keys)}, 3)


def spent_on(client: Any, work: Callable[[], object]) -> tuple[int, float]:
    """Redis's scripts and seconds."""

    def seconds() -> float:
        figures = client.info("cpu")
        return figures["used_cpu_sys"] + figures["used_cpu_user"]

    scripts, started = scripts_run(client), seconds()
    work()
    return scripts_run(client) - scripts, seconds() - started


def paced(decide: Callable[[str], bool]) -> None:
    started = time.monotonic()
    for number in range(PACE * PACED_SECONDS):
        time.sleep(max(0, started + number / PACE - time.monotonic()))
        assert decide("hot")


def capacity_rows(url: str, client: Any) -> Iterator[Row]:
    hot, cold = limiter(url, 10**6), limiter(url, 300)
    flat_out = in_turn(limiter(url, PLENTY).try_acquire, ["flat out"] * 5_000_000)
    path, figure = "Decisions for each script", 5_000_000 / spent_on(client, flat_out)[0]
    yield Row(path, figure, unit="", bound=100, higher_is_better=True)
    paced(hot.try_acquire)
    scripts, seconds = spent_on(client, lambda: paced(hot.try_acquire))
    path = f"The same at {PACE:,} a second of a million a minute"
    yield Row(path, PACE * PACED_SECONDS / scripts, unit="")
    yield Row("Such servers that one Redis carries", PACED_SECONDS / seconds, unit="")
    calls = 20 * len(KEYS)
    for callers, work in {
        "one caller": in_turn(cold.try_acquire, KEYS * 20),
        f"{TASKS} tasks": lambda: asyncio.run(in_tasks(cold.try_acquire_async, TASKS, calls)()),
    }.items():
        path = f"Decisions on cold keys that one Redis carries, from servers with {callers}"
        yield Row(path, calls / spent_on(client, work)[1], unit="/s")


def rows() -> Iterator[Row]:
    with redis_server() as server, server.client() as client, pinned(server.pid):
        nanos = beside_limits(server.url, PLENTY, ["hot"] * 1000, 2000)
        yield Row.timed("Redis, a hot key", nanos, target=50, headline=True)
        with Proxy(server.port) as link:
            link.reply_delay = 0.001
            nanos = beside_limits(link.url, PLENTY, ["hot"] * 300, 6000)
            yield Row.timed("The same over a slow link", nanos, target=50)
            nanos = beside_limits(link.url, 100, KEYS[:300], 1)
            yield Row.timed("Cold keys over a slow link", nanos, unit="µs")
        yield from capacity_rows(server.url, client)
