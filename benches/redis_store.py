"""Redis.

One Redis on loopback serves every library, with hiredis installed for all. A peer's figure is that
of its quickest algorithm for the row, and the floor is a bare socket that runs an empty script.
Calls go round 1,000 keys, and each reaches Redis. Caller and server have a core each, unless a row
says otherwise. Redis's own time is what `INFO commandstats` gives a script, and its floor is one
that only reads the clock, gets and sets. The cluster's nodes share both cores with the caller.
"""

from __future__ import annotations

import asyncio
import socket
from collections.abc import Awaitable, Callable, Iterator, Mapping
from functools import cache
from itertools import count
from typing import Any

import limits
import limits.aio.strategies
import pyrate_limiter as pyrate
import redis
import redis.asyncio
import throttled
import throttled.asyncio

from tests.redis.test_cluster import started
from tests.support.redis import redis_server
from tidegate.redis import RedisStore

from .contenders import EVERYDAY, HOUR, LIMITERS
from .harness import FLOOR, OURS, Row, pinned, race

KEYS = [f"203.0.{number // 250}.{number % 250}" for number in range(1000)]
TASKS = 64
#: More than all the rounds spend of a key, and too little for any to be bought ahead.
ROOMY = 300

Decide = Callable[[str], Any]
_names = (f"limit{number}" for number in count())


def ours(url: str, kind: str, limit: int) -> Any:
    return LIMITERS[kind](limit, name=next(_names), store=RedisStore(url, timeout=5))


def limits_peer(url: str, strategy: str, limit: int, *, awaited: bool) -> Decide:
    if awaited:
        storage = limits.storage.storage_from_string(f"async+{url}", implementation="redispy")
    else:
        storage = limits.storage.storage_from_string(url)
    strategies = limits.aio.strategies if awaited else limits.strategies
    hit = strategies.STRATEGIES[strategy](storage).hit
    item = limits.RateLimitItemPerHour(limit, namespace=next(_names))
    return lambda key: hit(item, key)


def throttled_peer(url: str, algorithm: str, limit: int, *, awaited: bool) -> Decide:
    package = throttled.asyncio if awaited else throttled
    quota, store = package.per_hour(limit), package.RedisStore(server=url)
    return package.Throttled(using=algorithm, quota=quota, store=store).limit


def pyrate_peer(url: str, limit: int, *, awaited: bool) -> Decide:
    """Its constant-state bucket, called directly: its `Limiter` only adds to that."""
    client = (redis.asyncio.Redis if awaited else redis.Redis).from_url(url)
    rates = [pyrate.Rate(limit, HOUR * 1000)]

    @cache
    def bucket(key: str) -> pyrate.StateBucket:
        return pyrate.StateBucket(rates, store=pyrate.RedisStateStore(client, f"{limit}:{key}"))

    return lambda key: bucket(key).put(pyrate.RateItem(key, bucket(key).now()))


def peers(url: str, limit: int, *, awaited: bool = False) -> dict[str, Decide]:
    """Named "library/algorithm"."""
    return {
        "limits/fixed": limits_peer(url, "fixed-window", limit, awaited=awaited),
        "limits/moving": limits_peer(url, "moving-window", limit, awaited=awaited),
        "throttled-py/fixed": throttled_peer(url, "fixed_window", limit, awaited=awaited),
        "throttled-py/gcra": throttled_peer(url, "gcra", limit, awaited=awaited),
        "pyrate-limiter/gcra": pyrate_peer(url, limit, awaited=awaited),
    }


def best_of_each(figures: Mapping[str, float], ending: str = "") -> dict[str, float]:
    """The lowest figure of each library, among tidegate's and the algorithms that end so."""
    best: dict[str, float] = {}
    for name, figure in figures.items():
        library, _, algorithm = name.partition("/")
        if not algorithm or algorithm.endswith(ending):
            best[library] = min(figure, best.get(library, figure))
    return best


def in_turn(decide: Decide, keys: list[str]) -> Callable[[], None]:
    def run() -> None:
        for key in keys:
            decide(key)

    return run


def in_tasks(decide: Decide, tasks: int, calls: int) -> Callable[[], Awaitable[None]]:
    async def task(first: int) -> None:
        for number in range(first, calls, tasks):
            await decide(KEYS[number % len(KEYS)])

    async def run() -> None:
        await asyncio.gather(*map(task, range(tasks)))

    return run


def bare_script(client: redis.Redis, sock: socket.socket) -> Decide:
    digest = client.script_load("return 1").encode()
    command = b"*3\r\n$7\r\nEVALSHA\r\n$40\r\n%b\r\n$1\r\n0\r\n" % digest
    return lambda key: (sock.send(command), sock.recv(64))


def speed_rows(server: Any, client: redis.Redis) -> Iterator[Row]:
    url = server.url
    with socket.create_connection(("127.0.0.1", server.port)) as sock:
        deciders = {
            OURS: ours(url, "TokenBucket", ROOMY).try_acquire,
            FLOOR: bare_script(client, sock),
            **peers(url, ROOMY),
        }
        callers = {name: in_turn(it, KEYS) for name, it in deciders.items()}
        nanos = race(callers, len(KEYS), 15)
        with pinned(server.pid, together=True):
            on_one_core = race(callers, len(KEYS), 15)
    yield Row.timed(
        "Redis, cold keys, one caller", best_of_each(nanos), unit="µs", target=2, headline=True
    )
    yield Row.timed("The same, against token buckets only", best_of_each(nanos, "gcra"), unit="µs")
    yield Row.timed("The same, on one core with Redis", best_of_each(on_one_core), unit="µs")

    def race_tasks(tasks: int, calls: int) -> dict[str, float]:
        deciders = peers(url, ROOMY, awaited=True)
        deciders[OURS] = ours(url, "TokenBucket", ROOMY).try_acquire_async
        contenders = {name: in_tasks(it, tasks, calls) for name, it in deciders.items()}
        return best_of_each(race(contenders, calls))

    yield Row.timed("Redis, one task", race_tasks(1, len(KEYS)), unit="µs", target=2)
    rates = {name: 1e9 / nanos for name, nanos in race_tasks(TASKS, 50 * TASKS).items()}
    yield Row(
        f"Redis, {TASKS} tasks",
        rates.pop(OURS),
        rates,
        unit="/s",
        target=4,
        higher_is_better=True,
        headline=True,
    )

    deciders = {OURS: ours(url, "TokenBucket", 1).try_acquire, **peers(url, 1)}
    # Long enough for tidegate's remembered refusal to run out, so that its round trips count.
    calls = {name: 300_000 if name == OURS else 1000 for name in deciders}
    floods = {name: in_turn(it, ["flood"] * calls[name]) for name, it in deciders.items()}
    nanos = best_of_each(race(floods, calls, 5))
    yield Row.timed("Redis, a flood on one refused key", nanos, unit="µs", target=20, headline=True)


def cost_in_redis(client: redis.Redis, decide: Decide, hits: int) -> tuple[float, float]:
    """Redis's microseconds a decision and its bytes a key, after that many hits on each."""
    client.flushall()
    micros = []
    for _ in range(hits):
        client.config_resetstat()
        in_turn(decide, KEYS)()
        stats = client.info("commandstats")
        # A script's time includes that of the commands it runs.
        outermost = [stats[name] for name in stats if name.startswith("cmdstat_eval")]
        del stats["cmdstat_config|resetstat"]
        micros.append(sum(it["usec"] for it in outermost or stats.values()) / len(KEYS))
    sizes = [client.memory_usage(name, samples=0) or 0 for name in client.keys("*")]
    return min(micros), sum(sizes) / len(KEYS)


def cost_rows(url: str, client: redis.Redis) -> Iterator[Row]:
    hits = 10
    theirs = {name: cost_in_redis(client, it, hits) for name, it in peers(url, EVERYDAY).items()}
    least = client.register_script(
        "redis.call('TIME') redis.call('GET', KEYS[1]) redis.call('SET', KEYS[1], '', 'EX', '60')"
    )
    floors = cost_in_redis(client, lambda key: least([key]), hits)[0], None
    for kind, like in {
        "TokenBucket": "gcra",
        "FixedWindow": "fixed",
        "SlidingLog": "moving",
    }.items():
        own = cost_in_redis(client, ours(url, kind, EVERYDAY).try_acquire, hits)
        for index, (what, unit) in enumerate([("time a decision", "µs"), ("memory a key", "B")]):
            figures = best_of_each({name: cost[index] for name, cost in theirs.items()}, like)
            path = f"Redis's {what}: {kind}, {hits} hits a key"
            yield Row(path, own[index], figures, unit, floors[index], bound=(3, None)[index])


def cluster_rows(url: str) -> Iterator[Row]:
    limiter = ours(url, "TokenBucket", ROOMY)
    peer = limits_peer(url, "fixed-window", ROOMY, awaited=False)
    callers = {OURS: in_turn(limiter.try_acquire, KEYS), "limits": in_turn(peer, KEYS)}
    yield Row.timed("A cluster of three, one caller", race(callers, len(KEYS)), unit="µs", target=2)
    peer, calls = limits_peer(url, "fixed-window", ROOMY, awaited=True), 50 * TASKS
    deciders = {OURS: limiter.try_acquire_async, "limits": peer}
    nanos = race({name: in_tasks(it, TASKS, calls) for name, it in deciders.items()}, calls)
    rates = {name: 1e9 / figure for name, figure in nanos.items()}
    path = f"A cluster of three, {TASKS} tasks"
    yield Row(path, rates.pop(OURS), rates, unit="/s", target=2, higher_is_better=True)


def rows() -> Iterator[Row]:
    with redis_server() as server, server.client() as client, pinned(server.pid):
        yield from speed_rows(server, client)
        yield from cost_rows(server.url, client)
    with started() as cluster:
        yield from cluster_rows(cluster.url)
