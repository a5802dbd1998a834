"""Exact counts under racing threads. Needs only pytest, so that it runs on free-threaded builds."""

import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from uuid import uuid4

import pytest

from tests.conformance.kinds import ALL, REFUNDABLE, each
from tidegate import AllOf, Concurrency, FixedWindow, MemoryStore, SlidingLog
from tidegate._stores.host.store import SERVER_STORE

THREADS = 8


def race(work):
    """Runs `work(number)` on every thread at once, and returns the results."""
    start = threading.Barrier(THREADS)

    def run(number):
        start.wait()
        return work(number)

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(THREADS) as pool:
            return list(pool.map(run, range(THREADS)))
    finally:
        sys.setswitchinterval(interval)


@pytest.fixture(params=["private", "server"])
def scope(request, clock):
    shared = {"store": SERVER_STORE, "name": uuid4().hex}
    return {"clock": clock} | (shared if request.param == "server" else {})


@each(ALL)
def test_one_key(kind, scope):
    limiter = kind(20_000, **scope)
    calls = [
        lambda: sum(limiter.try_acquire("k") for _ in range(5000)),
        lambda: sum(limiter.hit("k").allowed for _ in range(5000)),
        lambda: sum(limiter.try_acquire_many(["k"] * 5000)),
    ]
    assert sum(race(lambda number: calls[number % 3]())) == 20_000
    assert limiter.stats()[:2] == (20_000, 20_000)


@each(ALL)
def test_new_keys_while_the_table_grows(kind, scope):
    limiter, keys = kind(3, **scope), range(10_000)
    answers = race(lambda _: limiter.try_acquire_many(keys))
    assert Counter(map(sum, zip(*answers, strict=True))) == {3: len(keys)}


def test_keys_while_their_slots_change_hands(clock):
    limiter = SlidingLog(5, 60, store=MemoryStore(max_keys=2000), clock=clock)
    for generation in range(10):
        keys = range(generation * 1000, (generation + 1) * 1000)
        limiter.try_acquire_many(keys)
        clock.advance(1)
        answers = race(lambda _, keys=keys: limiter.try_acquire_many(keys))
        assert Counter(map(sum, zip(*answers, strict=True))) == {4: len(keys)}
        clock.advance(60)


@each(REFUNDABLE)
def test_spending_and_giving_back_cancel_out(kind, scope):
    limiter = kind(1000, **scope)
    limiter.hit(cost=500)

    def work(_):
        for _ in range(300):
            limiter.charge(cost=2)
            with limiter.hold(cost=3) as grant:
                grant.settle(1)
            limiter.refund(cost=3)

    race(work)
    assert limiter.peek().remaining == 500


def test_all_of_leaves_nothing_spent_after_a_lost_race(scope):
    wide, narrow = FixedWindow(10**6, 60, **scope), SlidingLog(20_000, 60, **scope)
    orders = AllOf(wide, narrow), AllOf(narrow, wide)
    passed = sum(race(lambda number: sum(orders[number % 2].try_acquire_many([None] * 5000))))
    assert (passed, wide.peek().remaining) == (20_000, 10**6 - 20_000)


def test_permits_are_never_over_held_and_all_come_back(scope):
    limiter, inside = Concurrency(3, **scope), set()

    def work(number):
        most = 0
        for _ in range(500):
            with limiter:
                inside.add(number)
                most = max(most, len(inside))
                inside.remove(number)
        return most

    assert 1 <= max(race(work)) <= 3
    assert (limiter.peek().remaining, limiter.stats().allowed) == (3, 500 * THREADS)


def test_the_first_calls_on_a_limiter_find_one_state():
    limiters = [FixedWindow(1, 600, name=(n % 2 and uuid4().hex) or None) for n in range(400)]
    assert sum(race(lambda _: sum(limiter.try_acquire() for limiter in limiters))) == 400


@pytest.mark.parametrize("call", ["wait", "batch"])
def test_waits_and_batches_let_other_threads_run(call):
    limiter, keys = Concurrency(1), ["k"] * 100_000
    limiter.acquire()
    may_go = threading.Event()
    other = threading.Thread(target=lambda: may_go.wait() and limiter.release())
    other.start()
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # From here on the GIL is only ever given up, never taken.
    try:
        may_go.set()
        if call == "wait":
            limiter.acquire(timeout=30)
            limiter.release()
        else:
            any(limiter.try_acquire_many(keys) and limiter.peek() for _ in range(2000))
        assert limiter.peek()
    finally:
        sys.setswitchinterval(interval)
        other.join()
