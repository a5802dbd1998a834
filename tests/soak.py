"""Threads, tasks, forks and cancellation for as long as you like: `python -m tests.soak 1200`.

Every round must count exactly. After the first few, nothing that the process holds may grow.
Linux only.
"""

import argparse
import asyncio
import gc
import mmap
import os
import subprocess
import sys
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from random import Random

from tests.conformance.crowd import queued_units, until
from tests.conformance.kinds import TIMED
from tidegate import AllOf, Concurrency, FixedWindow, LeakyBucket, RateLimitExceeded, TokenBucket
from tidegate._stores.host.store import SERVER_STORE
from tidegate.testing import ManualClock

LIMIT = 3
PERMITS = 4
LEDGER = 10**12
#: Each of the limiters has had its turn twice by then.
WARM_UP_ROUNDS = 2 * len(TIMED)
#: How much each measure may exceed its value after the warm-up.
ALLOWANCE = {
    "private bytes": 8 * 2**20,
    "segment bytes": 2**20,
    "Python blocks": 500,
    "tracked objects": 300,
    "references to the key": 0,
    "references to limiters": 0,
    "descriptors": 0,
    "threads": 1,  # The one that listens for other processes stays a moment after the last wait.
}


class Soak:
    def __init__(self, keys):
        self.keys = keys
        self.random = Random(0)
        self.clock = ManualClock()
        self.pairs = [
            (
                kind(LIMIT, clock=self.clock),
                kind(LIMIT, clock=self.clock, store=SERVER_STORE, name=kind.__name__),
            )
            for kind in TIMED
        ]
        self.key = ("tenant", os.urandom(8))
        self.permits = Concurrency(PERMITS, name="permits")
        self.ledger = FixedWindow(LEDGER, 365 * 86_400, name="ledger")
        self.gate = AllOf(self.permits, self.ledger, TokenBucket(20_000, 20))
        self.paced = LeakyBucket(5000, 30)
        self.inside = set()
        self.grants = self.cancellations = 0

    def round(self, number):
        over = threading.Event()
        with ThreadPoolExecutor(8) as pool:
            waiters = [pool.submit(self.wait_in_thread, over) for _ in range(3)]
            waiters += [pool.submit(asyncio.run, self.wait_in_tasks(over)) for _ in range(2)]
            try:
                self.count_keys(pool, number)
            finally:
                over.set()
        self.grants += sum(waiter.result() for waiter in waiters)
        assert self.ledger.peek(self.key).remaining == LEDGER - self.grants
        until(lambda: self.permits.peek(self.key).remaining == PERMITS)
        assert queued_units(self.gate, self.key) == 0

    def count_keys(self, pool, number):
        """Threads and a forked child race for keys that have never been seen."""
        private, shared = self.pairs[number % len(self.pairs)]
        keys = range(number * self.keys, (number + 1) * self.keys)
        in_private = in_shared = 0
        for _ in range(2):
            racers = [pool.submit(each.try_acquire_many, keys) for each in (private, shared)]
            in_shared += self.count_in_child(shared, keys)
            in_private += sum(map(private.try_acquire, keys)) + sum(racers[0].result())
            in_shared += sum(racers[1].result())
            self.clock.advance(1)  # So that a log has a second entry for each key.
        assert in_private == in_shared == LIMIT * self.keys, (private, in_private, in_shared)
        self.clock.advance(120)

    def count_in_child(self, limiter, keys):
        reader, writer = os.pipe()
        if not (child := os.fork()):
            try:
                self.permits.acquire(self.key, timeout=60)  # It dies holding this.
                os.write(writer, b"%d" % sum(limiter.try_acquire_many(keys)))
            finally:
                os._exit(0)
        os.close(writer)
        with open(reader) as report:
            count = int(report.read())
        os.waitpid(child, 0)
        return count

    def enter(self, grant):
        self.inside.add(grant)
        assert len(self.inside) <= PERMITS
        grant.settle(1)

    def wait_in_thread(self, over):
        grants = 0
        while not over.is_set():
            timeout = self.random.choice([None, 0, 0.001, 1])
            with suppress(RateLimitExceeded), self.gate.hold(self.key, 2, timeout=timeout) as grant:
                grants += 1
                self.enter(grant)
                self.inside.remove(grant)
            with suppress(RateLimitExceeded):
                self.paced.acquire(self.key)
            assert TokenBucket(1, 1).try_acquire_many([self.key] * 2)[0]
        return grants

    async def wait_in_tasks(self, over):
        grants = 0

        async def work():
            nonlocal grants
            with suppress(RateLimitExceeded):
                await self.paced.acquire_async(self.key)
            async with self.gate.hold(self.key) as grant:
                grants += 1
                self.enter(grant)
                try:
                    await asyncio.sleep(0)
                finally:
                    self.inside.remove(grant)

        while not over.is_set():
            tasks = [asyncio.create_task(work()) for _ in range(40)]
            for task in self.random.sample(tasks, 20):
                await asyncio.sleep(0)
                self.cancellations += task.cancel()
            for task in tasks:
                with suppress(asyncio.CancelledError):
                    await task
        return grants

    def measure(self):
        gc.collect()
        (getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache)()
        _, resident, shared, *_ = map(int, Path("/proc/self/statm").read_text().split())
        limiters = [self.permits, self.ledger, self.gate, self.paced, *sum(self.pairs, ())]
        return {
            "private bytes": (resident - shared) * mmap.PAGESIZE,
            "segment bytes": sum(os.stat(path).st_size for path in segment_files()),
            "Python blocks": sys.getallocatedblocks(),
            "tracked objects": len(gc.get_objects()),
            "references to the key": sum(map(sys.getrefcount, [self.key, self.key[1]])),
            "references to limiters": sum(map(sys.getrefcount, limiters)),
            "descriptors": len(os.listdir("/proc/self/fd")),
            "threads": threading.active_count(),
        }


def segment_files():
    paths = {os.path.realpath(link) for link in Path("/proc/self/fd").iterdir()}
    return [path for path in paths if os.path.basename(path).startswith("tidegate-")]


def soak(seconds, keys):
    warnings.filterwarnings("ignore", "This process .* is multi-threaded", DeprecationWarning)
    end, subject = time.monotonic() + seconds, Soak(keys)
    for rounds in range(WARM_UP_ROUNDS):
        subject.round(rounds)
    settled = subject.measure()
    while rounds < WARM_UP_ROUNDS + len(TIMED) or time.monotonic() < end:
        rounds += 1
        subject.round(rounds)
    last = subject.measure()
    print(f"{rounds + 1} rounds of {keys:,} new keys and 2 forks")
    print(f"{subject.grants:,} grants, {subject.cancellations:,} cancellations")
    for name in ALLOWANCE:
        print(f"{name}: {settled[name]:,} to {last[name]:,}")
    grown = [name for name in ALLOWANCE if last[name] > settled[name] + ALLOWANCE[name]]
    assert not grown, grown
    print(*segment_files())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seconds", type=float, nargs="?", default=1200)
    parser.add_argument("--keys", type=int, default=100_000, help="new keys in each round")
    parser.add_argument("--inner", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.inner:
        soak(options.seconds, options.keys)
        return
    # Only another process can see what this one leaves behind.
    command = [sys.executable, "-m", __spec__.name, "--inner", *sys.argv[1:]]
    # Otherwise glibc comes to keep each thread's largest batch, which looks like growth.
    environment = os.environ | {"MALLOC_MMAP_THRESHOLD_": "131072"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    print(done.stdout, done.stderr, sep="", end="")
    assert (done.returncode, done.stderr) == (0, "")
    segment = done.stdout.splitlines()[-1]
    assert segment and not os.path.exists(segment), "the segment was left behind"


if __name__ == "__main__":
    main()
