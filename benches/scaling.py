"""How much two workers get done, over what one does. As a program: for threads, as JSON.

It imports no peer, so that it runs on free-threaded Python.
"""

from __future__ import annotations

import json
import sys
import time
from concurrent.futures import Executor, ThreadPoolExecutor
from functools import partial

import tidegate

from .harness import FLOOR
from .loops import loop, short_strings

KEYS = 1_000
ROUNDS = 7
SPELL_SECONDS = 0.1
#: Time for every worker to get ready.
NOTICE_SECONDS = 0.05

BUCKET = tidegate.TokenBucket(1, 10**9)
LOG = tidegate.SlidingLog(10**9, 3600)


def calls_made(limiter: tidegate.Limiter | None, hot: bool, start: float, worker: int) -> int:
    """With no limiter given, each worker has a private one."""
    keys = short_strings(1) * KEYS if hot else short_strings(KEYS, worker * KEYS)
    run = loop("it.try_acquire(key)", [keys], it=limiter or tidegate.TokenBucket(1, 10**9))
    run()
    time.sleep(max(0, start - time.time()))
    calls = 0
    while time.time() < start + SPELL_SECONDS:
        run()
        calls += KEYS
    return calls


def speed_up(pool: Executor, limiter: tidegate.Limiter | None, *, hot: bool) -> float:
    best = {1: 0, 2: 0}
    for _ in range(ROUNDS):
        for workers in best:
            work = partial(calls_made, limiter, hot, time.time() + NOTICE_SECONDS)
            calls = list(pool.map(work, range(workers)))
            if all(calls):
                best[workers] = max(best[workers], sum(calls))
    return best[2] / best[1]


def speed_ups(pool: Executor) -> dict[str, float]:
    return {
        FLOOR: speed_up(pool, None, hot=False),
        "`TokenBucket`, different keys": speed_up(pool, BUCKET, hot=False),
        "`SlidingLog`, different keys": speed_up(pool, LOG, hot=False),
        "`TokenBucket`, one hot key": speed_up(pool, BUCKET, hot=True),
    }


if __name__ == "__main__":
    if sys._is_gil_enabled():
        sys.exit("the GIL is on")
    with ThreadPoolExecutor(2) as threads:
        print(json.dumps(speed_ups(threads)))
