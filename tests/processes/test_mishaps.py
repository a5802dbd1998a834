"""Workers that die or stop, floods and damage. TIDEGATE_LONG_TESTS=1 runs the full sizes."""

import os
import signal
import time

import pytest

LONG = bool(os.environ.get("TIDEGATE_LONG_TESTS"))
PATIENCE = 900 if LONG else 100
pytestmark = pytest.mark.timeout(PATIENCE + 20)


@pytest.fixture
def ordeal(python, places):
    return lambda name, size: python(
        "-m", f"tests.processes.apps.{name}", places[0], size, timeout=PATIENCE
    )


def test_kills_at_random_moments(ordeal):
    kills = 1000 if LONG else 100
    print(report := ordeal("kills", kills))
    assert report.startswith(f"{kills} kills")


def test_a_flood_stays_within_the_bound_and_frees_no_throttled_key(ordeal):
    print(report := ordeal("flood", 40_000_000 if LONG else 1_000_000))
    assert len(report.splitlines()) == 10


def test_damage_causes_no_crash_and_no_hang(ordeal):
    assert ordeal("damage", 3000 if LONG else 150) == ""


def test_a_waiter_gets_the_permit_of_a_killed_holder(start):
    holder, waiter = start(), start()
    for peer in (holder, waiter):
        peer("permit = Concurrency(1, store=SharedStore('jobs'))")
    holder("permit.acquire()")
    assert not waiter("permit.try_acquire()")
    with pytest.raises(RuntimeError):
        waiter("permit.release()")
    waiter.send("permit.acquire(timeout=30)")
    holder.kill()
    waiter.receive()
    assert not waiter("permit.try_acquire()")


@pytest.mark.parametrize(
    ("limit", "busy_keys", "my_key"),
    [
        pytest.param(
            "100, 3600", "range(n << 16, n + 1 << 16)", "os.urandom(8)", id="the table's lock"
        ),
        pytest.param("10**12, 1", "['hot'] * 65536", "'hot'", id="a key's lock"),
    ],
)
def test_a_stopped_holder_of_a_lock_means_a_bounded_wait_and_a_degraded_refusal(
    start, limit, busy_keys, my_key
):
    busy, other = start(), start()
    for peer in (busy, other):
        peer("import logging; logging.disable()")
        peer(f"limiter = SlidingLog({limit}, store=SharedStore('jobs', max_keys=100_000))")
    other("[limiter.hit('hot') for _ in range(50)]")
    busy.send(f"for n in range(1 << 40): limiter.try_acquire_many({busy_keys})")
    for _ in range(2000):
        time.sleep(0.003)
        os.kill(busy.pid, signal.SIGSTOP)
        os.waitpid(busy.pid, os.WUNTRACED)
        began = time.monotonic()
        decision = other(f"limiter.hit({my_key})")
        if decision.degraded:
            break
        os.kill(busy.pid, signal.SIGCONT)
    assert decision.degraded and not decision.allowed
    assert time.monotonic() - began < 5
    assert 0 < decision.retry_after < 5

    busy.kill()
    assert not other(f"limiter.hit({my_key}).degraded")


def test_a_process_that_is_stopped_while_it_is_refused_holds_no_lock(start):
    busy, other = start(), start()
    for peer in (busy, other):
        peer("limiter = SlidingLog(100, 3600, store=SharedStore('jobs'))")
    other("[limiter.hit('hot') for _ in range(101)]")
    busy.send("while True: limiter.try_acquire_many(['hot'] * 65536)")
    for _ in range(100):
        time.sleep(0.003)
        os.kill(busy.pid, signal.SIGSTOP)
        os.waitpid(busy.pid, os.WUNTRACED)
        assert not other("limiter.hit('hot').degraded")
        os.kill(busy.pid, signal.SIGCONT)
    busy.kill()
