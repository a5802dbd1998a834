"""Stored state that every later release must read. As a program, writes samples of new formats.

A released sample is never rewritten, so what `write` does may only change with a new format.
"""

import gzip
import json
from contextlib import closing
from ipaddress import ip_address
from pathlib import Path
from tempfile import TemporaryDirectory
from uuid import UUID

from tests.processes.peer import confine
from tests.support.redis import redis_server
from tidegate import (
    Concurrency,
    FixedWindow,
    LeakyBucket,
    Quota,
    RedisStore,
    SharedStore,
    SlidingLog,
    SlidingWindow,
    SQLiteStore,
    TokenBucket,
)
from tidegate._native import SEGMENT_FORMAT
from tidegate._stores.sqlite.database import FORMAT as SQLITE_FORMAT
from tidegate.testing import ManualClock

FOLDER = Path(__file__).parent
STORE_NAME = "sample"
KEYS = [None, "", "user:42", "{é}", b"\xff", 7, UUID(int=7), ip_address("::1"), ("a", 1), "x" * 200]
#: Each policy, and what it has left of 10 at 30 s, after spends of 2 at 1 s and 3 at 20 s.
POLICIES = [
    (TokenBucket, (7, 10), {"per": 3600}, 5),
    (LeakyBucket, (7, 10), {"per": 3600}, 5),
    (FixedWindow, (10, 60), {}, 5),
    (FixedWindow, (10, 15), {"aligned": True}, 10),
    (SlidingWindow, (10, 25), {"slices": 5}, 7),
    (SlidingLog, (10, 60), {}, 5),
]


def limiters(store, clock):
    scope = {"name": "api", "store": store, "clock": clock}
    rated = [kind(*amounts, **more, **scope) for kind, amounts, more, _ in POLICIES]
    return rated, Concurrency(10, **scope)


def write(store):
    clock = ManualClock()
    rated, permits = limiters(store, clock)
    for time, cost in ((1, 2), (20, 3)):
        clock.set(time)
        for limiter in rated:
            assert all(limiter.try_acquire_many(KEYS, cost))
    for limiter in (*rated, permits):
        limiter.pause("paused", seconds=100)


def check(store):
    clock = ManualClock()
    clock.set(30)
    rated, permits = limiters(store, clock)
    for limiter, (*_, left) in zip(rated, POLICIES, strict=True):
        assert [limiter.peek(key).remaining for key in KEYS] == [left] * len(KEYS), limiter
        assert limiter.peek("new").remaining == 10
    lasting = rated if isinstance(store, SQLiteStore) else [*rated, permits]
    assert {limiter.peek("paused").retry_after for limiter in lasting} == {90}
    log = rated[-1]
    assert [log.peek("user:42", cost).retry_after for cost in (7, 8)] == [31, 50]
    assert [log.try_acquire("user:42", 5) for _ in range(2)] == [True, False]


def save(name, data):
    if not (FOLDER / name).exists():
        (FOLDER / name).write_bytes(data)


def save_segment():
    with TemporaryDirectory() as folder:
        confine([folder])
        write(SharedStore(STORE_NAME))
        (path,) = Path(folder).iterdir()
        data = bytearray(path.read_bytes())
    data[16:32] = bytes(16)  # The boot's identity.
    save(f"segment-{SEGMENT_FORMAT}.gz", gzip.compress(data, mtime=0))


def write_quota(store):
    clock = ManualClock()
    clock.set(20)
    assert all(Quota(10, "month", name="api", store=store, clock=clock).try_acquire_many(KEYS, 4))


def check_quota(store):
    quota = Quota(10, "month", name="api", store=store, clock=ManualClock())
    assert {quota.usage(key)[0][2:] for key in KEYS} == {(4, 6, 31 * 86_400)}


def save_sqlite():
    with TemporaryDirectory() as folder:
        confine([folder])
        with closing(SQLiteStore(path := Path(folder, "sample.db"))) as store:
            write(store)
            write_quota(store)
        save(f"sqlite-{SQLITE_FORMAT}.gz", gzip.compress(path.read_bytes(), mtime=0))


def save_redis():
    with redis_server() as server, server.client() as client:
        with closing(RedisStore(server.url, prefix=STORE_NAME, timeout=20)) as store:
            write(store)
            write_quota(store)
        values = {name.decode(): _value(client, name) for name in sorted(client.keys("*}:*"))}
    (version,) = {name.split(":")[1] for name in values}
    save(f"redis-{version}.json", f"{json.dumps(values, indent=1)}\n".encode())


def _value(client, name):
    if client.type(name) == b"string":
        return client.get(name).hex()
    return {member.hex(): score for member, score in client.zrange(name, 0, -1, withscores=True)}


if __name__ == "__main__":
    save_segment()
    save_redis()
    save_sqlite()
