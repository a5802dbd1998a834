"""Cases with known answers. Each is a mistake that some rate limiter has made."""

import math
from concurrent.futures import ThreadPoolExecutor

import pytest

from tidegate import (
    AllOf,
    Concurrency,
    FixedWindow,
    LeakyBucket,
    Limiter,
    RateLimitExceeded,
    SlidingLog,
    SlidingWindow,
    TokenBucket,
)


def passes(limiter, tries, key=None):
    return sum(limiter.try_acquire(key) for _ in range(tries))


@pytest.mark.parametrize(
    ("kind", "arguments", "options", "trace"),
    [
        # Each step is (time, tries, passes).
        (TokenBucket, (15, 100), {}, [(0, 200, 100), (1, 200, 15), (1000, 200, 100)]),
        (TokenBucket, (0.5, 2), {"per": 60}, [(0, 3, 2), (119.999, 1, 0), (120, 3, 1)]),
        (TokenBucket, (1, 1), {}, [(10, 1, 1), (10, 1, 0), (9, 1, 0), (10, 1, 0), (9, 1, 0)]),
        (FixedWindow, (100, 60), {}, [(0, 150, 100), (60, 150, 100)]),
        (FixedWindow, (2, 60), {}, [(59, 3, 2), (61, 1, 0), (118.999, 1, 0), (119, 3, 2)]),
        (FixedWindow, (100, 60), {"aligned": True}, [(59, 100, 100), (61, 100, 100)]),
        (SlidingWindow, (100, 60), {"slices": 6}, [(59, 100, 100), (61, 100, 0), (110, 100, 100)]),
        (
            SlidingWindow,
            (15, 6),
            {"slices": 6},
            [(at, 5, passed) for at, passed in enumerate([5, 5, 5, 0, 0, 0, 5])],
        ),
        (SlidingLog, (128, 60), {}, [(0.123, 129, 128), (60.122, 1, 0), (60.123, 129, 128)]),
    ],
)
def test_trace(make, clock, kind, arguments, options, trace):
    limiter = make(kind, *arguments, **options)
    for at, tries, expected in trace:
        clock.set(at)
        assert (at, passes(limiter, tries)) == (at, expected)


def test_polling_loses_no_fraction(build, clock):
    limiter = build(TokenBucket, 1, 1)
    assert limiter.try_acquire()
    passed = 0
    for _ in range(10_000):
        clock.advance(0.001)
        passed += limiter.try_acquire()
    assert passed == 10


def test_retry_after_counts_the_fraction_earned(make, clock):
    limiter = make(TokenBucket, 1, 1)
    limiter.hit()
    clock.advance(0.2)
    decision = limiter.hit()
    assert (decision.retry_after, decision.headers()["Retry-After"]) == (0.8, "1")


def test_a_bucket_that_refills_within_a_second_keeps_its_state(make):
    assert sum(make(TokenBucket, 6000, 6000).try_acquire_many([None] * 7000)) == 6000


def test_a_unit_may_take_under_two_nanoseconds(make, clock):
    limiter = make(TokenBucket, 6e8, 10**9)
    assert limiter.try_acquire(cost=10**9)
    clock.advance(1)
    assert limiter.peek().remaining == 600_000_000


def test_a_leaky_bucket_gives_evenly_spaced_turns(make):
    limiter = make(LeakyBucket, 15, 100)
    delays = [decision.delay for decision in (limiter.hit() for _ in range(200)) if decision]
    assert delays == pytest.approx([turn / 15 for turn in range(100)], abs=1e-9)


def test_a_log_tells_its_oldest_unit_from_its_newest(make, clock):
    limiter = make(SlidingLog, 2, 60)
    for _ in range(2):
        assert limiter.hit()
        clock.advance(10)
    decision = limiter.hit()
    assert (decision.allowed, decision.retry_after, decision.reset_after) == (False, 40, 50)


def test_a_large_log_fills_and_empties(build, clock):
    limiter = build(SlidingLog, 70_000, 86_400)
    for _ in range(1000):
        assert limiter.try_acquire(cost=70)
        clock.advance(86)
    assert 400 <= limiter.hit().retry_after <= 400 + 864
    clock.advance(86_400 * 1.01)
    assert limiter.hit(cost=50_000).remaining == 20_000


def test_a_failed_try_does_not_make_a_permit(make):
    limiter = make(Concurrency, 1)
    assert passes(limiter, 2) == 1
    limiter.release()
    assert passes(limiter, 2) == 1


@pytest.mark.parametrize("text", ["2/minute; 5/day", "5/day; 2/minute"])
def test_a_refusal_by_one_rate_spends_nothing_on_the_other(make, clock, text):
    limiter = make(Limiter.parse, text)
    passed = []
    for _ in range(4):
        passed.append(passes(limiter, 5))
        clock.advance(60)
    assert passed == [2, 2, 1, 0]


def test_one_user_cannot_drain_the_site(make):
    site = make(SlidingLog, 100, 60)
    both = make(AllOf, site=site, user=make(SlidingLog, 3, 60))
    assert passes(both, 200, {"user": "mallory"}) == 3
    assert site.peek().remaining == 97


def test_settle_touches_only_the_members_it_names(make):
    requests, tokens = make(SlidingLog, 10, 60), make(TokenBucket, 5000, 5000, per=60)
    with make(AllOf, requests=requests, tokens=tokens).hold(cost={"tokens": 1000}) as grant:
        grant.settle({"tokens": 700})
    assert (requests.peek().remaining, tokens.peek().remaining) == (9, 4300)


def test_parallel_wrong_guesses_are_checked_five_times(build):
    limiter = build(Limiter.parse, "5/hour")
    key, checked = ("ada", "203.0.113.9"), []

    def log_in(password):
        if limiter.hit(key):
            checked.append(password)
            if password == "right":
                limiter.reset(key)

    for password in ("typo", "right"):
        log_in(password)
    checked.clear()
    with ThreadPoolExecutor(10) as pool:
        list(pool.map(log_in, range(50)))
    assert len(checked) == 5


def test_a_cost_over_the_limit_raises_at_once(make):
    limiter = make(FixedWindow, 10, 60)
    with pytest.raises(RateLimitExceeded) as refusal:
        limiter.acquire(cost=100)
    assert refusal.value.retry_after == math.inf
    assert limiter.peek().remaining == 10
