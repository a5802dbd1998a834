"""A quota on each store."""

from datetime import UTC, date, datetime
from uuid import uuid4

import pytest

from tidegate import AllOf, Quota, SlidingLog

DAY = 86_400
JANUARY_30 = datetime(2027, 1, 30, tzinfo=UTC).timestamp()


@pytest.fixture
def quota(make, clock):
    name = uuid4().hex
    clock.set(JANUARY_30)
    return lambda limit, **options: make(Quota, limit, "month", name=name, **options)


def test_it_runs_out_until_the_next_period(quota, clock):
    limiter = quota(3)
    assert limiter.peek().reset_after == 2 * DAY
    assert limiter.try_acquire_many(["a"] * 4) == [True, True, True, False]
    clock.advance(DAY + 0.5)
    refused = limiter.hit("a")
    assert (refused.retry_after, refused.reset_after) == (DAY - 0.5, DAY - 0.5)
    clock.advance(refused.retry_after)
    assert (limiter.hit("a").remaining, limiter.peek("a").reset_after) == (2, 28 * DAY)


def test_every_change(quota, clock):
    limiter = quota(5)
    limiter.charge("a", 7)
    limiter.refund("a", 3)
    assert limiter.usage("a")[0][1:4] == (5, 4, 1)
    limiter.pause("a", seconds=9)
    assert limiter.hit("a").retry_after == 9
    limiter.reset("a")
    assert limiter.hit("a", 5)


def test_a_settlement_stays_with_its_period(build, clock):
    limiter = build(Quota, 10, "day", name=uuid4().hex)
    with limiter.hold(cost=4) as early, limiter.hold(cost=4) as late:
        early.settle(1)
        assert limiter.peek().remaining == 5
        clock.advance(DAY)
        limiter.hit(cost=6)
        late.settle(0)
    assert limiter.peek().remaining == 4


def test_a_period_that_has_begun_keeps_its_usage_and_its_end(quota, clock):
    quota(3).hit("a", 3)
    upgraded = quota(10, tz="Asia/Tokyo", anchor=date(2027, 1, 15))
    assert upgraded.usage("a")[0][2:] == (3, 7, 2 * DAY)
    clock.advance(2 * DAY)
    assert upgraded.hit("a").reset_after == 14 * DAY - 9 * 3600


@pytest.mark.parametrize("meanwhile", ["peek", "hit"])
def test_a_clock_that_steps_back_opens_no_period_twice(quota, clock, meanwhile):
    limiter = quota(2)
    limiter.hit("a", 2)
    clock.advance(2 * DAY + 1)
    getattr(limiter, meanwhile)("a")
    limiter.try_acquire_many(range(300))  # Which would take over a record that has recovered.
    clock.set(JANUARY_30 + 2 * DAY - 5)
    passed = (meanwhile == "hit") + sum(limiter.try_acquire_many(["a"] * 5))
    clock.advance(60)
    assert passed + sum(limiter.try_acquire_many(["a"] * 5)) == 2


def test_with_a_burst_limit(build, clock):
    monthly = build(Quota, 3, "month", name=uuid4().hex)
    both = AllOf(build(SlidingLog, 2, 1), monthly)
    assert both.try_acquire_many([None] * 4) == [True, True, False, False]
    clock.advance(1)
    assert both.try_acquire_many([None] * 2) == [True, False]
