"""Spends limits from the workers of a pool. Run with a start method; prints the totals."""

import json
import multiprocessing
import sys
from concurrent.futures import ThreadPoolExecutor

from tidegate import (
    AllOf,
    Concurrency,
    FixedWindow,
    LeakyBucket,
    Limiter,
    SlidingLog,
    SlidingWindow,
    TokenBucket,
    rate_limit,
)

LIMITERS = {
    "token bucket": TokenBucket(1, 100, per=3600),
    "leaky bucket": LeakyBucket(1, 100, per=3600),
    "fixed window": FixedWindow(100, 3600),
    "sliding window": SlidingWindow(100, 3600),
    "sliding log": SlidingLog(100, 3600),
    "concurrency": Concurrency(100),
    "all of": AllOf(SlidingLog(100, 3600), TokenBucket(1, 500, per=3600)),
    "parsed": Limiter.parse("100/hour; 1000/day"),
    **{f"loop {number}": SlidingLog(100, 3600) for number in range(2)},
}
# A spawned worker runs this again, before it is given any task.
at_import = SlidingLog(100, 3600)
at_import.try_acquire()


class Client:
    limiter = SlidingLog(100, 3600)


@rate_limit("100/hour")
def decorated():
    pass


def factory():
    @rate_limit("100/hour")
    def route():
        pass

    return route.limiter


def spend(limiter):
    with ThreadPoolExecutor(2) as threads:
        return sum(threads.map(lambda _: sum(limiter.try_acquire() for _ in range(1250)), "ab"))


def meet_at(barrier):
    global everyone
    everyone = barrier


def work(pickled):
    everyone.wait()  # So each worker takes one task.
    limiters = {
        **LIMITERS,
        "class": Client.limiter,
        "decorator": decorated.limiter,
        "named": SlidingLog(100, 3600, name="made in a function"),
        "first factory call": factory(),
        "second factory call": factory(),
        "in a function": SlidingLog(100, 3600),
        "pickled": pickled,
    }
    spent = {name: spend(limiter) for name, limiter in limiters.items()}
    return {**spent, "at import": at_import.peek().remaining}


if __name__ == "__main__":
    only_here = SlidingLog(100, 60)
    context = multiprocessing.get_context(sys.argv[1])
    context.set_forkserver_preload(["tests.processes.apps.web"])
    with context.Pool(4, meet_at, (context.Barrier(4),)) as pool:
        results = pool.map(work, [only_here] * 4, chunksize=1)
        assert not LIMITERS["concurrency"].peek()
    totals = {name: sum(result[name] for result in results) for name in results[0]}
    assert not only_here.peek()
    assert totals.pop("at import") == 4 * at_import.peek().remaining < 400
    print(json.dumps(totals))
