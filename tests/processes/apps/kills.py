"""Kills busy workers at random moments and checks what is left. Run with a directory and a count.

Each round has a new segment, so that kills land while it is made and while its tables grow.
"""

import itertools
import mmap
import multiprocessing
import random
import sys
import time
from pathlib import Path

from tests.processes.peer import confine
from tidegate import (
    AllOf,
    Concurrency,
    FixedWindow,
    SharedStore,
    SlidingLog,
    SlidingWindow,
    TokenBucket,
)

WORKERS = 3
KILLS_A_ROUND = 10
BATCH = 200
LIMIT = 100
KEYS = 4096
FORK = multiprocessing.get_context("fork")


def shared_integers(count):
    return memoryview(mmap.mmap(-1, 8 * count)).cast("q")


class Round:
    def __init__(self, number):
        self.random = random.Random(number)
        store = SharedStore(f"round {number}")
        self.once = FixedWindow(1, 3600, store=store)
        self.budgets = [
            TokenBucket(1, LIMIT, per=3600, store=store),
            SlidingLog(LIMIT, 3600, store=store),
            AllOf(SlidingWindow(LIMIT, 3600, store=store), FixedWindow(LIMIT, 3600, store=store)),
        ]
        self.mutex = Concurrency(1, store=store)
        self.seats = Concurrency(WORKERS, store=store)

        # A life is one worker's. It writes down only what it has seen granted.
        lives = WORKERS + KILLS_A_ROUND
        self.seated, self.batches = shared_integers(lives), shared_integers(lives)
        self.granted = [[shared_integers(KEYS) for _ in self.budgets] for _ in range(lives)]
        self.key, self.inside = shared_integers(1), shared_integers(1)

    def new_keys(self, life, first_batch, last_batch):
        return range((life << 32) + first_batch * BATCH, (life << 32) + last_batch * BATCH)

    def work(self, life):
        self.seats.acquire(timeout=5)
        self.seated[life] = 1
        for batch in itertools.count():
            assert all(self.once.try_acquire_many(self.new_keys(life, batch, batch + 1)))
            self.batches[life] = batch + 1

            key = self.key[0]
            for budget, granted in zip(self.budgets, self.granted[life], strict=True):
                for _ in range(20):
                    granted[key] += budget.try_acquire(key)
            if not self.budgets[0].peek(key):
                self.key[0] = min(key + 1, KEYS - 1)

            if self.mutex.try_acquire():
                self.inside[0] = life
                self.budgets[1].try_acquire_many(["hot"] * BATCH)
                assert self.inside[0] == life, "two workers held the one permit"
                self.mutex.release()

    def start(self, life):
        worker = FORK.Process(target=self.work, args=(life,), daemon=True)
        worker.start()
        return life, worker

    def stop(self, worker):
        worker.kill()
        worker.join()
        assert worker.exitcode == -9

    def play(self):
        """Returns the longest that a dead worker's permit took to come back."""
        workers = [self.start(life) for life in range(WORKERS)]
        slowest = 0
        for life in range(WORKERS, WORKERS + KILLS_A_ROUND):
            # The other half of the kills may land before a worker has even attached.
            while life % 2 == 0 and not all(self.seated[one] for one, _ in workers):
                assert all(worker.is_alive() for _, worker in workers)
                time.sleep(0.001)
            time.sleep(self.random.uniform(0, 0.01))
            self.stop(workers.pop(self.random.randrange(WORKERS))[1])
            died = time.monotonic()
            with self.seats.hold(timeout=1):
                slowest = max(slowest, time.monotonic() - died)
            workers.append(self.start(life))
        for _, worker in workers:
            self.stop(worker)
        self.audit()
        return slowest

    def audit(self):
        self.seats.acquire(cost=WORKERS, timeout=1)
        self.mutex.acquire(timeout=1)
        assert sum(self.batches) > 0
        for life, batches in enumerate(self.batches):
            forgotten = sum(self.once.try_acquire_many(self.new_keys(life, 0, batches)))
            assert forgotten == 0
        for index, budget in enumerate(self.budgets):
            lost = 0
            for key in range(self.key[0] + 1):
                total = sum(granted[index][key] for granted in self.granted)
                total += sum(budget.try_acquire_many([key] * (LIMIT + 1)))
                assert total <= LIMIT, f"{budget} admitted {total}"
                lost += LIMIT - total
            assert lost <= len(self.granted), "a kill may cost the one unit in flight, no more"
        for limiter in (self.once, *self.budgets):
            assert limiter.stats().evicted == 0


def play(number, slowest):
    slowest[number] = round(Round(number).play() * 1000)


if __name__ == "__main__":
    directory, rounds = Path(sys.argv[1]), int(sys.argv[2]) // KILLS_A_ROUND
    confine([str(directory)])
    slowest = shared_integers(rounds)
    for number in range(rounds):
        # In a process of its own, which lets go of the segment when it ends.
        referee = FORK.Process(target=play, args=(number, slowest))
        referee.start()
        referee.join()
        assert referee.exitcode == 0, f"round {number} failed"
        for path in directory.iterdir():
            path.unlink()
    print(f"{rounds * KILLS_A_ROUND} kills; permits were back within {max(slowest)} ms")
