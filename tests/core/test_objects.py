"""Limiters, decisions and errors as Python objects."""

import copy
import math
import pickle
import sys
import time
from datetime import timedelta

import pytest

from tests.conformance.kinds import ALL, each
from tidegate import (
    AllOf,
    Concurrency,
    Decision,
    FixedWindow,
    LeakyBucket,
    Limiter,
    RateLimitExceeded,
    SlidingWindow,
    TokenBucket,
)

FIELDS = ["allowed", "limit", "remaining", "retry_after", "reset_after", "delay", "degraded"]


def test_repr_shows_policy_and_scope():
    assert repr(TokenBucket(1.5, 100)) == "<TokenBucket(rate=1.5, capacity=100, per=1), private>"
    assert repr(AllOf("2/s", jobs=Concurrency(3, name="jobs"))) == (
        "AllOf(<SlidingLog(limit=2, window=1), private>, "
        "jobs=<Concurrency(limit=3), shared as 'jobs' by this server's workers>)"
    )
    assert "window=60, slices=6" in repr(SlidingWindow(1, timedelta(minutes=1), slices=6))
    assert "aligned=True" in repr(FixedWindow(1, 1, aligned=True))


@each(ALL)
def test_a_limiter_is_immutable_and_a_copy_is_the_same_budget(kind):
    limiter = kind(1)
    assert isinstance(limiter, Limiter)
    for name in ("limit", "rate", "name", "hit", "pause"):
        with pytest.raises(AttributeError):
            setattr(limiter, name, 2)
    assert copy.copy(limiter) is copy.deepcopy(limiter) is limiter


def test_a_decision_is_immutable_and_true_when_allowed(clock):
    limiter = LeakyBucket(3, 2, clock=clock)
    decisions = [limiter.hit() for _ in range(3)]
    assert [bool(decision) for decision in decisions] == [True, True, False]
    for decision in decisions:
        types = [type(getattr(decision, name)) for name in FIELDS]
        assert types == [bool, int, int, float, float, float, bool]
        assert eval(repr(decision)) == decision
        for name in FIELDS:
            with pytest.raises(AttributeError):
                setattr(decision, name, 0)
    assert len({*decisions, *copy.deepcopy(decisions)}) == 3


@pytest.mark.parametrize(("cost", "retry_after"), [(1, 90 * 86_400), (2, math.inf)])
def test_a_refusal_pickles(clock, cost, retry_after):
    limiter = FixedWindow(1, timedelta(days=90), clock=clock)
    limiter.hit()
    with pytest.raises(RateLimitExceeded) as caught:
        limiter.acquire(cost=cost, timeout=0)
    original, clone = caught.value, pickle.loads(pickle.dumps(caught.value))
    assert (clone.decision, str(clone)) == (original.decision, str(original))
    assert clone.retry_after == pytest.approx(retry_after)
    assert clone.decision.headers("ietf") == original.decision.headers("ietf")


def test_headers_round_up():
    before = time.time()
    headers = Decision(False, 5, 0, retry_after=1.01, reset_after=30).headers()
    assert before + 30 <= int(headers.pop("X-RateLimit-Reset")) <= time.time() + 31
    assert headers == {"X-RateLimit-Limit": "5", "X-RateLimit-Remaining": "0", "Retry-After": "2"}
    assert "Retry-After" not in Decision(True, 5, 4).headers()


def test_an_aligned_window_ends_on_the_calendars_grid():
    before = time.time()
    reset_after = FixedWindow(1, 3600, aligned=True).hit().reset_after
    edge = (time.time() + reset_after + 0.001) // 3600 * 3600
    assert before + reset_after - 0.001 <= edge


def test_a_manual_clock_rounds_to_the_nearest_nanosecond(clock):
    for seconds in (0.4e-9, 0.6e-9, timedelta(microseconds=1), 0.3):
        clock.advance(seconds)
    assert clock.now() == 0.300_001_001


def test_importing_the_package_loads_no_framework(run):
    loaded = run("""
        import sys
        before = set(sys.modules)
        import tidegate
        print(*{name.partition(".")[0] for name in set(sys.modules) - before})
    """)
    assert set(loaded.split()) - sys.stdlib_module_names == {"tidegate"}
    assert not {"asyncio", "inspect", "logging", "multiprocessing"} & set(loaded.split())
