"""What each call promises, on every limiter."""

import math
from datetime import timedelta
from ipaddress import ip_address
from uuid import UUID, uuid4

import pytest

from tidegate import (
    AllOf,
    Concurrency,
    Decision,
    FixedWindow,
    LeakyBucket,
    RateLimitExceeded,
    SlidingLog,
    TokenBucket,
)

from .kinds import ALL, REFUNDABLE, TIMED, WINDOWS, concurrency, each


@each(ALL)
def test_hit_and_peek_report_what_is_left_and_a_refusal_spends_nothing(make, kind):
    limiter = make(kind, 5)
    assert limiter.peek("k", 5) == Decision(True, 5, 5)
    first = limiter.hit("k", 3)
    assert (first.allowed, first.limit, first.remaining, first.retry_after) == (True, 5, 2, 0)
    for refusal in (limiter.peek("k", 3), limiter.hit("k", 3)):
        assert (refusal.allowed, refusal.remaining, refusal.degraded) == (False, 2, False)
        assert 0 < refusal.retry_after <= 60
    assert [limiter.try_acquire("k", cost) for cost in (3, 2, 1)] == [False, True, False]
    assert limiter.peek("other").remaining == 5


@each(TIMED)
def test_retry_after_and_reset_after_are_tight(make, clock, kind):
    limiter = make(kind, 7)
    for _ in range(7):
        clock.advance(0.37)
        assert limiter.hit()
    for cost, figure in ((2, "retry_after"), (7, "reset_after")):
        clock.advance(getattr(limiter.hit(cost=cost), figure) - 0.001)
        assert not limiter.hit(cost=cost)
        clock.advance(0.001)
        assert limiter.hit(cost=cost)


@each(ALL)
def test_a_cost_that_never_fits_is_refused_for_ever(make, kind):
    limiter = make(kind, 5)
    decision = limiter.hit(cost=6)
    assert (decision.allowed, decision.retry_after) == (False, math.inf)
    assert "Retry-After" not in decision.headers()
    with pytest.raises(RateLimitExceeded, match="never"):
        limiter.acquire(cost=6)
    with pytest.raises(RateLimitExceeded, match="never"), limiter.hold(cost=10**12, timeout=60):
        pass
    assert limiter.peek().remaining == 5


@each(ALL)
def test_cost_zero_always_passes(make, kind):
    closed, spent, paused = make(kind, 0), make(kind, 1), make(kind, 1)
    assert closed.hit().retry_after == math.inf
    spent.hit()
    paused.pause(seconds=10)
    for limiter in (closed, spent, paused):
        assert limiter.hit(cost=0).allowed
        limiter.acquire(cost=0)
        assert not limiter.try_acquire()


@each(ALL)
def test_a_batch_is_decided_in_order(make, kind):
    limiter = make(kind, 4)
    keys = (key for key in ["a", 1, "a", "1", "a", None, b"1"])
    assert limiter.try_acquire_many(keys, 2) == [True] * 4 + [False, True, False]
    assert limiter.try_acquire_many([]) == []


@each(ALL)
def test_a_batch_with_a_bad_key_spends_nothing(make, kind):
    limiter = make(kind, 4)
    with pytest.raises(TypeError, match="key"):
        limiter.try_acquire_many(["a", 1.5])
    assert limiter.peek("a").remaining == 4


@each(REFUNDABLE)
def test_refund_never_goes_above_full(make, kind):
    limiter = make(kind, 5)
    limiter.refund()
    limiter.hit(cost=4)
    limiter.refund(cost=3)
    assert limiter.peek().remaining == 4
    limiter.refund(cost=100)
    assert limiter.try_acquire_many([None] * 6).count(True) == 5


def test_refund_gives_back_the_newest_units(make, clock):
    limiter = make(SlidingLog, 2, 60)
    for _ in range(2):
        limiter.hit()
        clock.advance(10)
    limiter.refund()
    assert limiter.peek().reset_after == 40


@pytest.mark.parametrize("kind", [TokenBucket, LeakyBucket])
def test_debt_in_a_bucket_is_repaid_at_its_rate(make, kind):
    limiter = make(kind, 1, 5)
    limiter.charge(cost=25)
    assert limiter.hit() == Decision(False, 5, 0, retry_after=21, reset_after=25)


@each(WINDOWS)
def test_debt_in_a_window_ends_with_that_window(make, clock, kind):
    limiter = make(kind, 5)
    limiter.charge(cost=25)
    limiter.refund(cost=20)
    assert limiter.hit() == Decision(False, 5, 0, retry_after=60, reset_after=60)
    limiter.charge(cost=25)
    clock.advance(60)
    assert limiter.peek().remaining == 5


@each(TIMED)
def test_debt_saturates(make, kind):
    limiter = make(kind, 1)
    for _ in range(300):
        limiter.charge(cost=10**12)
    decision = limiter.hit()
    assert (decision.allowed, decision.remaining) == (False, 0)
    assert 60 <= decision.retry_after < math.inf
    limiter.reset()
    assert limiter.try_acquire()


def test_calls_that_an_algorithm_lacks_raise(make):
    permits, queue = make(Concurrency, 2), make(LeakyBucket, 1, 2)
    for limiter, call in ((permits, "refund"), (permits, "charge"), (queue, "refund")):
        limiter.reset()
        limiter.hit()
        with pytest.raises(TypeError, match=call):
            getattr(limiter, call)()
        assert limiter.peek().remaining == 1


@each(ALL)
def test_a_pause_only_extends_and_only_reset_ends_it(make, clock, kind):
    limiter = make(kind, 5)
    limiter.pause("k", seconds=timedelta(seconds=100))
    limiter.pause("k", seconds=1)
    limiter.pause("k", seconds=0)
    assert limiter.hit("k") == Decision(False, 5, 0, retry_after=100, reset_after=100)
    assert limiter.try_acquire("other")
    clock.advance(99)
    limiter.pause("k", seconds=2)
    assert limiter.hit("k").retry_after == 2
    clock.advance(2)
    assert limiter.hit("k").remaining == 4
    limiter.pause("k", seconds=100)
    limiter.reset("k")
    assert limiter.hit("k").remaining == 4


@each(REFUNDABLE)
def test_a_refund_does_not_end_a_pause(make, kind):
    limiter = make(kind, 5)
    limiter.hit()
    limiter.pause(seconds=10)
    limiter.refund(cost=5)
    assert limiter.hit().retry_after == 10


@each(REFUNDABLE)
@pytest.mark.parametrize("true_cost", [0, 2, 4, 9])
def test_settle_corrects_the_spend_once(make, kind, true_cost):
    limiter = make(kind, 10)
    with limiter.hold("k", 4) as grant:
        assert grant.decision.remaining == 6
        with pytest.raises(ValueError, match="cost"):
            grant.settle(-1)
        grant.settle(true_cost)
    with pytest.raises(RuntimeError, match="already settled"):
        grant.settle(0)
    assert limiter.peek("k").remaining == 10 - true_cost


@each(REFUNDABLE)
def test_settle_gives_nothing_back_for_expired_units(make, clock, kind):
    limiter = make(kind, 10)
    with limiter.hold(cost=10) as grant:
        clock.advance(60)
        limiter.hit(cost=10)
        grant.settle(0)
    assert limiter.peek().remaining == 0


def test_settle_corrects_its_own_units_and_not_the_newest(make, clock):
    limiter = make(SlidingLog, 10, 60)
    with limiter.hold(cost=5) as grant:
        clock.advance(30)
        limiter.hit(cost=5)
        grant.settle(0)
    clock.advance(30)
    assert limiter.peek().remaining == 5


def test_permits_come_back_at_the_end_of_a_block(make):
    limiter = make(Concurrency, 3)
    with limiter, pytest.raises(KeyError), limiter.hold(cost=2):
        assert limiter.peek().remaining == 0
        raise KeyError
    assert limiter.peek().remaining == 3


def test_releasing_what_is_not_held_raises(make):
    limiter = make(Concurrency, 3)
    limiter.acquire("k", 2)
    for key, cost in (("k", 3), ("other", 1)):
        with pytest.raises(RuntimeError, match="release"):
            limiter.release(key, cost)
    assert limiter.peek("k").remaining == 1
    limiter.release("k", 2)
    assert limiter.peek("k").remaining == 3


def test_a_block_may_outlive_a_reset(make):
    limiter = make(Concurrency, 1)
    with limiter:
        limiter.reset()
    assert limiter.try_acquire_many([None, None]) == [True, False]


@each(TIMED)
def test_a_rate_gets_nothing_back_from_release_or_a_block(make, kind):
    limiter = make(kind, 3)
    with limiter:
        pass
    limiter.release()
    assert limiter.peek().remaining == 2


def test_keys_are_one_only_if_they_read_the_same(make):
    uuid = UUID(int=7)
    groups = [
        [None],
        ["", b""],
        ["None"],
        [42, "42", b"42"],
        [-1, "-1"],
        [2**70, str(2**70)],
        [10**5000, "1" + "0" * 5000],
        [uuid, str(uuid)],
        [ip_address("2001:db8::1"), "2001:db8::1"],
        [ip_address("192.0.2.1"), "192.0.2.1"],
        ["é", "é".encode()],
        [("a", 1), (b"a", "1")],
        *([key] for key in [("a", "b"), "a:b", "ab", ("ab",), ("a", "b", ""), ("ab", "")]),
        *([key] for key in [(), ((),), (None,), ("",), (("a",), "b"), ("a", ("b",))]),
        *([key] for key in ["\0", "\0\0", "\ud800", "\ud801", b"\xff", "}", "{a}b", "a\r\nb"]),
        *([key] for key in ["x" * 1_000_000, "x" * 1_000_000 + "y", "A", "a", "a "]),
    ]
    limiter = make(FixedWindow, 1, 60)
    for number, group in enumerate(groups):
        assert limiter.try_acquire(group[0]), number
        for key in group:
            assert not limiter.try_acquire(key), number
            with pytest.raises(RateLimitExceeded), limiter.hold(key, timeout=0):
                pass


class TestAllOf:
    def test_the_decision_is_the_tightest_members(self, make):
        limiter = make(AllOf, make(FixedWindow, 2, 10), make(FixedWindow, 3, 60))
        assert limiter.hit() == Decision(True, 2, 1, reset_after=10)
        assert limiter.hit(cost=2) == Decision(False, 2, 1, retry_after=10, reset_after=10)
        limiter.charge(cost=2)
        assert limiter.hit() == Decision(False, 3, 0, retry_after=60, reset_after=60)

    @each(ALL)
    @pytest.mark.parametrize("order", [1, -1])
    def test_a_refusal_leaves_every_member_as_it_was(self, make, kind, order):
        roomy, closed = make(kind, 5), make(SlidingLog, 1, 7)
        roomy.hit()
        closed.hit()
        before = roomy.peek(), closed.peek()
        assert not make(AllOf, *[roomy, closed][::order]).hit()
        assert (roomy.peek(), closed.peek()) == before

    def test_a_member_left_out_gets_no_key_and_cost_one(self, make):
        site, user = make(FixedWindow, 9, 60), make(FixedWindow, 9, 60)
        limiter = make(AllOf, site=site, user=user)
        limiter.hit({"user": "ada"}, {"user": 5})
        limiter.refund({"user": "ada"}, {"user": 3})
        limiter.charge({"user": "ada"}, {"user": 1})
        assert (site.peek().remaining, user.peek("ada").remaining) == (8, 6)

    def test_members_that_cannot_take_a_call_are_passed_over_unless_named(self, make):
        rate, permits = make(FixedWindow, 9, 60), make(Concurrency, 9)
        limiter = make(AllOf, rate=rate, permits=permits)
        with limiter.hold(cost=4) as grant:
            grant.settle(3)
            limiter.refund(cost=2)
            limiter.charge()
            with pytest.raises(TypeError, match="refund"):
                limiter.refund(cost={"rate": 1, "permits": 1})
            assert (rate.peek().remaining, permits.peek().remaining) == (7, 5)
        assert (rate.peek().remaining, permits.peek().remaining) == (7, 9)

    def test_release_is_all_or_none(self, make):
        first, second = make(Concurrency, 1), make(Concurrency, 1)
        first.hit()
        with pytest.raises(RuntimeError):
            make(AllOf, first, second).release()
        assert first.peek().remaining == 0

    def test_members_may_live_in_different_stores(self, make):
        there, here = make(FixedWindow, 5, 60), make(Concurrency, 1, store=None, name=None)
        limiter = make(AllOf, there, here, store=None, name=None)
        with limiter:
            assert not limiter.try_acquire()
        assert (there.peek().remaining, here.peek().remaining) == (4, 1)


@each([*WINDOWS, concurrency])
@pytest.mark.parametrize(("changed", "remaining"), [(500, 492), (9, 1), (3, 0)])
def test_a_count_carries_on_under_a_new_limit(make, clock, kind, changed, remaining):
    name = uuid4().hex
    old = make(kind, 10, name=name)
    for _ in range(8):
        old.hit()
        clock.advance(5)
    assert make(kind, changed, name=name).peek().remaining == remaining


def test_a_bucket_keeps_its_time_until_full_under_a_new_rate(make):
    name = uuid4().hex
    make(TokenBucket, 3, 30, name=name).hit(cost=15)
    assert make(TokenBucket, 7, 70, name=name).peek() == Decision(True, 70, 35, reset_after=5)


def test_one_name_keeps_other_algorithms_and_periods_apart(make):
    name = uuid4().hex
    for kind, window in ((FixedWindow, 60), (FixedWindow, 61), (SlidingLog, 60)):
        assert make(kind, 1, window, name=name).try_acquire()


def test_stats_count_calls(make):
    limiter = make(FixedWindow, 3, 60)
    limiter.hit()
    limiter.peek()
    limiter.acquire()
    limiter.try_acquire_many([None, None])
    limiter.try_acquire()
    with pytest.raises(RateLimitExceeded):
        limiter.acquire(timeout=0)
    stats = limiter.stats()
    assert (stats.allowed, stats.refused, stats.waited, stats.degraded) == (3, 3, 0, 0)
