"""Seeded traffic against the model: never over the promise, never under it, every figure exact."""

import math
from collections import Counter
from fractions import Fraction
from random import Random

import pytest

from tidegate import (
    AllOf,
    Concurrency,
    FixedWindow,
    LeakyBucket,
    SlidingLog,
    SlidingWindow,
    TokenBucket,
)

from . import model
from .model import SECOND

YEAR = 365 * 86_400
STEPS = 250
KEYS = ["a", ("b", 2)]
CALLS = {"hit": 8, "try": 4, "peek": 2, "hold": 3, "settle": 3, "refund": 2, "charge": 1}
CALLS |= {"pause": 0.5, "reset": 0.5, "advance": 6, "advance to retry": 4}

# (rate, capacity, per)
BUCKETS = [
    (15, 100, 1),
    (1, 1, 1),
    (Fraction(1, 3), 7, 1),
    (Fraction("0.007"), 3, Fraction("0.25")),
    (Fraction("123456.789"), 1000, 60),
    (1, 2, YEAR),
    (7, 10**6, 3600),
    (6 * 10**8, 10**9, 1),
    (999_999_937, 5, 1),
    (10**9, 10**12, 1),
    (10**12, 10**12, 86_400),
]
# (limit, window)
WINDOWS = [(1, 1), (5, 60), (128, Fraction("0.007")), (3, YEAR), (9, Fraction(1, 10**6))]
LARGE_WINDOWS = [(10**12, 3600), (70_000, 86_400)]


def subjects():
    """(class, arguments, keywords, a maker of models, nanoseconds to recover)"""

    def subject(kind, arguments, options, twin, recovery):
        given = [float(value) if isinstance(value, Fraction) else value for value in arguments]
        return kind, given, options, twin, math.ceil(recovery * SECOND)

    for rate, capacity, per in BUCKETS:
        for kind, twin in ((TokenBucket, model.Bucket), (LeakyBucket, model.Queue)):
            exact = twin, rate, capacity, int(per * SECOND)
            yield subject(kind, (rate, capacity), {"per": float(per)}, exact, capacity * per / rate)
    for arguments in WINDOWS + LARGE_WINDOWS:
        limit, window = arguments
        exact = limit, int(window * SECOND)
        yield subject(FixedWindow, arguments, {}, (model.Fixed, *exact), window)
        yield subject(FixedWindow, arguments, {"aligned": True}, (model.Sliced, *exact, 1), window)
        for slices in (1, 7, 1000):
            twin = model.Sliced, *exact, slices
            yield subject(SlidingWindow, arguments, {"slices": slices}, twin, window)
        if arguments in WINDOWS:
            yield subject(SlidingLog, arguments, {}, (model.Log, *exact), window)


SUBJECTS = list(subjects())


def figures(decision):
    times = decision.retry_after, decision.reset_after, decision.delay
    return decision.allowed, decision.remaining, *(time * SECOND for time in times)


def assert_same(decision, expected):
    actual = figures(decision)
    close = (math.isclose(a, b, rel_tol=1e-15) for a, b in zip(actual, expected, strict=True))
    assert all(close), (actual, expected)


def some_cost(random, limit):
    costs = [0, 1, 1, 1, limit, limit + 1, random.randint(0, limit), random.randint(0, limit) // 8]
    return min(random.choice(costs), 10**12)


def some_time(random, recovery):
    return random.choice(
        [0, 1, recovery // 2, random.randint(0, recovery) // random.randint(1, 30)]
    )


def advance(clock, nanos):
    """Stays within the manual clock's 300 years."""
    if clock.now() + nanos / SECOND < 250 * YEAR:
        clock.advance(nanos / SECOND)


@pytest.fixture
def seeds(store):
    return range(1 if store else 8)


@pytest.mark.parametrize("subject", SUBJECTS, ids=lambda s: f"{s[0].__name__}{s[1]}{s[2]}")
def test_every_call_agrees_with_the_model(build, clock, seeds, subject):
    kind, arguments, options, (twin, *settings), recovery = subject
    outcomes = set()
    for seed in seeds:
        random = Random(f"{seed}{arguments}{options}")
        clock.set(random.random() * 1e6)
        limiter = build(kind, *arguments, **options)
        models = {key: twin(*settings) for key in KEYS}
        grants = {key: [] for key in KEYS}
        for call in random.choices(list(CALLS), CALLS.values(), k=STEPS):
            key = random.choice(KEYS)
            exact = models[key]
            exact.move_to(clock._nanos)
            cost = some_cost(random, exact.limit)
            expected = exact.peek(cost)
            outcomes.add(expected.allowed)
            match call:
                case "hit":
                    assert_same(limiter.hit(key, cost), exact.hit(cost)[0])
                case "try":
                    assert limiter.try_acquire(key, cost) == exact.hit(cost)[0].allowed
                case "peek":
                    assert_same(limiter.peek(key, cost), expected)
                case "hold" if expected.allowed and not expected.delay:
                    expected, receipt = exact.hit(cost)
                    with limiter.hold(key, cost, timeout=0) as grant:
                        assert_same(grant.decision, expected)
                    grants[key].append((grant, receipt, cost))
                case "settle" if grants[key]:
                    grant, receipt, held = grants[key].pop(random.randrange(len(grants[key])))
                    grant.settle(cost)
                    exact.settle(receipt, held, cost)
                case "refund" if kind is not LeakyBucket:
                    limiter.refund(key, cost)
                    exact.refund(cost)
                case "charge":
                    limiter.charge(key, cost)
                    exact.spend(cost)
                case "pause":
                    # Whole milliseconds survive the trip through a float.
                    millis = some_time(random, min(recovery, 10**15)) // 10**6
                    limiter.pause(key, seconds=millis / 1000)
                    exact.pause(millis * 10**6)
                case "reset":
                    limiter.reset(key)
                    exact.reset()
                case "advance":
                    advance(clock, some_time(random, recovery))
                case "advance to retry" if 0 < expected.retry < math.inf:
                    advance(clock, expected.retry - random.choice([0, 1]))
                    exact.move_to(clock._nanos)
                    assert_same(limiter.hit(key, cost), exact.hit(cost)[0])
    assert outcomes == {True, False}


@pytest.mark.parametrize("group", range(8))
def test_all_of_agrees_with_its_members_models(build, clock, seeds, group):
    candidates = [subject for subject in SUBJECTS if SECOND <= subject[4] <= 3600 * SECOND]
    for seed in seeds:
        random = Random(f"{group} {seed}")
        chosen = dict(zip("abc", random.sample(candidates, random.randint(2, 3)), strict=False))
        members = {name: build(s[0], *s[1], **s[2]) for name, s in chosen.items()}
        models = {name: s[3][0](*s[3][1:]) for name, s in chosen.items()}
        limiter = AllOf(**members)
        for _ in range(STEPS // 2):
            advance(clock, some_time(random, random.choice(list(chosen.values()))[4]))
            costs = {name: some_cost(random, exact.limit) for name, exact in models.items()}
            for exact in models.values():
                exact.move_to(clock._nanos)
            views = [exact.peek(costs[name]) for name, exact in models.items()]
            retry, delay = max(view.retry for view in views), max(view.delay for view in views)
            name = random.choice(list(models))
            if not retry and not delay and random.random() < 0.3:
                receipts = {name: exact.spend(costs[name]) for name, exact in models.items()}
                true_cost = some_cost(random, models[name].limit)
                with limiter.hold(cost=costs, timeout=0) as grant:
                    grant.settle({name: true_cost})
                models[name].settle(receipts[name], costs[name], true_cost)
            elif random.random() < 0.1:
                limiter.charge(cost={name: costs[name]})
                models[name].spend(costs[name])
            elif random.random() < 0.1 and chosen[name][0] is not LeakyBucket:
                limiter.refund(cost={name: costs[name]})
                models[name].refund(costs[name])
            else:
                decision = limiter.hit(cost=costs)
                assert (decision.allowed, decision.retry_after) == (not retry, retry / SECOND)
                if decision:
                    left = [exact.hit(costs[name])[0].remaining for name, exact in models.items()]
                    assert (decision.remaining, decision.delay) == (min(left), delay / SECOND)
            for name, exact in models.items():
                assert_same(members[name].peek(), exact.peek(1))


@pytest.mark.parametrize(("limit", "window"), [(129, 1), (1000, 0.007), *LARGE_WINDOWS])
def test_a_large_log_is_never_early_and_at_most_one_percent_late(build, clock, limit, window):
    random, nanos = Random(limit), round(window * SECOND)
    limiter = build(SlidingLog, limit, window)
    on_time, late = model.Log(limit, nanos), model.Log(limit, nanos + nanos // 100)
    refusals = 0
    for _ in range(4 * STEPS):
        advance(clock, random.randrange(nanos // 150))
        on_time.move_to(clock._nanos)
        late.move_to(clock._nanos)
        cost = random.randint(1, limit // 50)
        decision = limiter.hit(cost=cost)
        assert on_time.wait(cost) <= round(decision.retry_after * SECOND) <= late.wait(cost)
        refusals += not decision
        if decision:
            on_time.spend(cost)
            late.spend(cost)
    assert refusals


def test_any_rate_is_exact_to_one_part_in_a_million(build, clock, seeds):
    random = Random(1)
    for _ in range(30 * len(seeds)):
        rate = math.exp(random.uniform(math.log(1 / YEAR), math.log(1e9)))
        capacity = min(10**12, math.ceil(rate * YEAR))
        decision = build(TokenBucket, rate, capacity).hit(cost=capacity)
        assert decision.reset_after == pytest.approx(capacity / rate, rel=1e-6), rate


@pytest.mark.parametrize("limit", [1, 7, 10**12])
def test_permits_agree_with_a_counter(make, limit):
    random, limiter, held = Random(limit), make(Concurrency, limit), Counter()
    for _ in range(STEPS):
        key, cost = random.choice(KEYS), some_cost(random, limit)
        if random.random() < 0.5:
            fits = held[key] + cost <= limit
            held[key] += cost * fits
            decision = limiter.hit(key, cost)
            assert (decision.allowed, decision.remaining) == (fits, limit - held[key])
        elif cost <= held[key]:
            limiter.release(key, cost)
            held[key] -= cost
        else:
            with pytest.raises(RuntimeError):
                limiter.release(key, cost)
