"""`AdaptiveConcurrency` before a simulated dependency, on the manual clock."""

import multiprocessing
from contextlib import suppress
from uuid import uuid4

import pytest

from tidegate import AdaptiveConcurrency
from tidegate.prometheus import LimiterCollector
from tidegate.testing import ManualClock


def drive(limiter, clock, capacity, key=None):
    """Each round fills the limit, and takes longer in proportion once it is past the capacity."""
    held = []
    for _ in range(400):
        held.append(sum(limiter.try_acquire(key) for _ in range(200)))
        clock.advance(0.05 * max(1, held[-1] / capacity))
        for _ in range(held[-1]):
            limiter.release(key)
    return sorted(held[200:])[100]


def test_it_follows_a_capacity_that_halves_and_doubles():
    limiter = AdaptiveConcurrency(clock=(clock := ManualClock()))
    for capacity in (40, 20, 80):
        assert capacity <= drive(limiter, clock, capacity) < 2 * capacity


def test_each_key_learns_its_own_within_the_bounds():
    limiter = AdaptiveConcurrency(min=8, max=30, clock=(clock := ManualClock()))
    assert [drive(limiter, clock, size, size) for size in (2, 100)] == [8, 30]
    assert [limiter.peek(key).limit for key in (2, "new")] == [8, 10]


def time_out(limiter):
    for _ in range(200):
        with suppress(TimeoutError), limiter:
            raise TimeoutError


def test_workers_learn_together_and_the_metrics_show_it():
    limiter = AdaptiveConcurrency(min=2, name=(name := str(uuid4())))
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        pool.apply(time_out, [limiter])
    assert limiter.peek().limit == 2
    families = LimiterCollector(max_names=10**6).collect()
    samples = (sample for family in families for sample in family.samples)
    found = {it.name: it.value for it in samples if it.labels.get("limiter") == name}
    assert found["tidegate_current_limit"] == 2


def test_timeouts_lower_it():
    limiter = AdaptiveConcurrency(clock=(clock := ManualClock()))
    for _ in range(100):
        with suppress(TimeoutError), limiter:
            clock.advance(0.1)
            raise TimeoutError
    assert limiter.peek().limit == 1


@pytest.mark.parametrize("options", [{"min": 0}, {"min": 5, "max": 4}, {"max": 1.5}])
def test_bad_bounds_are_named(options):
    with pytest.raises((TypeError, ValueError), match="min and max"):
        AdaptiveConcurrency(**options)
