"""Memory follows the keys that are still recovering, and a full table has a rule."""

import sys

import pytest

from tests.conformance.kinds import ALL, TIMED, each
from tidegate import Concurrency, FixedWindow, MemoryStore, Stats, StoreUnavailable

linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
RESIDENT = """
        from pathlib import Path
        import mmap, tidegate, tidegate.testing
        def resident():
            return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE
"""


@each(TIMED)
def test_recovered_keys_are_reused_with_no_sweep(clock, caplog, kind):
    limiter = kind(2, store=MemoryStore(max_keys=100), clock=clock)
    for generation in range(20):
        keys = [(generation, number) for number in range(50)]
        assert all(limiter.try_acquire_many(keys * 2))
        assert not any(limiter.try_acquire_many(keys))
        clock.advance(60)
    assert (limiter.stats().evicted, limiter.stats().keys, caplog.messages) == (0, 0, [])


@each(ALL)
def test_looking_and_refusals_store_no_key(kind):
    limiter = kind(1)
    limiter.peek("a")
    limiter.hit("b", cost=2)
    limiter.hit("c", cost=0)
    limiter.reset("d")
    assert limiter.stats() == Stats(allowed=1, refused=1, waited=0, degraded=0, evicted=0, keys=0)


@each(TIMED[:4])
def test_a_full_table_replaces_the_least_used_and_says_so_once(clock, caplog, kind):
    limiter = kind(10, store=MemoryStore(max_keys=1000), clock=clock)
    heavy, paused = range(100), range(100, 200)
    limiter.try_acquire_many(heavy, cost=10)
    for key in paused:
        limiter.pause(key, seconds=60)
    assert all(limiter.try_acquire_many(f"secret{number}" for number in range(20_000)))
    assert not any(limiter.try_acquire_many([*heavy, *paused]))
    assert (limiter.stats().keys, limiter.stats().evicted) == (1000, 19_200)
    [message] = caplog.messages
    assert "max_keys" in message and "secret" not in message


def test_a_table_full_of_permits_refuses_new_keys(caplog):
    limiter = Concurrency(1, store=MemoryStore(max_keys=10))
    assert all(limiter.try_acquire_many(range(10)))
    decision = limiter.hit("new")
    assert (decision.allowed, decision.degraded, len(caplog.messages)) == (False, True, 1)
    assert not any(limiter.try_acquire_many(range(10)))
    limiter.release(3)
    assert limiter.try_acquire("new")


def test_a_pause_that_finds_no_room_is_not_lost_in_silence(clock):
    limiter = FixedWindow(1, 60, store=MemoryStore(max_keys=1), clock=clock)
    limiter.pause("a", seconds=10)
    with pytest.raises(StoreUnavailable, match="no room"):
        limiter.pause("b", seconds=10)


@linux
def test_a_limiter_for_each_connection_costs_little(run):
    program = """
        def connect():
            limiter = tidegate.TokenBucket(15, 100)
            limiter.try_acquire()
            return limiter
        before = resident()
        limiters = [connect() for _ in range(20_000)]
        print((resident() - before) // len(limiters))
    """
    assert int(run(RESIDENT + program)) < 3000


@linux
def test_memory_stays_flat_as_keys_and_limiters_come_and_go(run):
    program = """
        clock = tidegate.testing.ManualClock()
        log = tidegate.SlidingLog(5, 10, clock=clock)
        def churn(rounds):
            for at in rounds:
                tidegate.TokenBucket(1, 1).try_acquire_many(range(10_000))
                for _ in range(3):
                    log.try_acquire_many(range(at * 10_000, (at + 1) * 10_000))
                    clock.advance(4)
            return resident()
        print(-churn(range(10)) + churn(range(10, 60)))
    """
    assert int(run(RESIDENT + program)) < 2**20
