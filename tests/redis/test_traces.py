"""Seeded random traces give the same figures in Rust and in Lua, to the nanosecond."""

import random
from datetime import timedelta

import pytest

from tidegate import (
    AllOf,
    Concurrency,
    FixedWindow,
    LeakyBucket,
    MemoryStore,
    SlidingLog,
    SlidingWindow,
    TokenBucket,
)
from tidegate._base.driver import BLOCKING, finish
from tidegate._native import FOREVER, Op
from tidegate._stores.dispatch import run
from tidegate.testing import ManualClock

SECOND = 10**9
YEAR = 31_557_600
PERIODS = [7e-9, 1.3e-6, 0.001, 0.1, 1, 1.000000001, 7.123456789, 60, 86_400]
PERIODS += [timedelta(days=400, microseconds=1), 99 * YEAR]
LIMITS = [0, 1, 2, 3, 10, 128, 129, 1000, 10**6 + 3, 10**12]
RATES = [1, 3, 15, 1 / 3, 0.7, 6e8, 999_999_937, 1e12, 2**0.5 * 1e9]
KINDS = [TokenBucket, LeakyBucket, FixedWindow, SlidingWindow, SlidingLog, Concurrency]


def settings(rng, kind, period):
    limit = rng.choice(LIMITS)
    if kind in (TokenBucket, LeakyBucket):
        seconds = period.total_seconds() if isinstance(period, timedelta) else period
        rates = [rate for rate in RATES if max(limit, 1) / rate * seconds < 99.5 * YEAR]
        return (rng.choice(rates), limit), {"per": period}
    if kind is Concurrency:
        return (limit,), {}
    extra = {
        FixedWindow: {"aligned": rng.random() < 0.5},
        SlidingWindow: {"slices": rng.choice([1, 3, 7, 10, 999, 1000])},
        SlidingLog: {},
    }
    return (limit, period), extra[kind]


def figures(decision):
    return decision, decision._outcome, decision._retry_nanos, decision._delay_nanos


class Twins:
    """The same limiters on memory and on Redis, given the same ops at the level of parts."""

    def __init__(self, store):
        self.clock, self.stores = ManualClock(), (MemoryStore(), store)

    def define(self, members):
        self.calls = [
            AllOf(
                *(
                    kind(*arguments, **options, name=f"m{index}", store=store, clock=self.clock)
                    for index, (kind, arguments, options) in enumerate(members)
                )
            )._call(Op.TAKE, "key", 1)
            for store in self.stores
        ]
        self.policies = [part.budget.policy for part in self.calls[0].parts]

    def run(self, op, costs, nanos=FOREVER, receipts=None):
        """`costs` maps a member's index to its cost. Returns Rust's decisions, and the receipts."""
        answers = []
        for side, call in enumerate(self.calls):
            parts = [
                call.parts[index].costing(cost, receipts[side][index] if receipts else 0)
                for index, cost in costs.items()
            ]
            try:
                answers.append(finish(run(BLOCKING, call.replace(op, parts, nanos))))
            except RuntimeError as error:
                answers.append(str(error))
        rust, lua = answers
        if isinstance(rust, str):
            assert lua == rust
            return [], None
        assert list(map(figures, lua)) == list(map(figures, rust))
        return rust, [[decision._receipt for decision in side] for side in answers]


def some_cost(rng, policy):
    limit = policy.limit
    return min(10**12, rng.choice([0, 1, 1, 1, 2, limit // 3, limit // 50, limit, limit + 1]))


def some_time(rng, twins, last):
    """Mostly on or next to a moment at which something changes."""
    period = rng.choice(twins.policies).period_nanos or SECOND
    moments = [0, 1, period, period // 10, rng.randrange(period // 4 + 1), period // 500]
    for decision in last:
        moments += [decision._retry_nanos, round(decision.reset_after * 1e9)]
    nanos = max(0, rng.choice(moments) + rng.choice([-1, 0, 0, 1]))
    return nanos if nanos <= 100 * YEAR * SECOND else 1


def replay(store, seed, kinds, steps=250):
    rng, twins = random.Random(seed), Twins(store)
    periods = [rng.choice(PERIODS) for _ in kinds]

    def choose_amounts():
        shapes = zip(kinds, periods, strict=True)
        twins.define([(kind, *settings(rng, kind, period)) for kind, period in shapes])

    choose_amounts()
    twins.clock._set(rng.choice([0, 1_800_000_000_123_456_789, 200 * YEAR * SECOND + 1]))
    grants, last, outcomes = [], [], set()
    for _ in range(steps):
        costs = {index: some_cost(rng, policy) for index, policy in enumerate(twins.policies)}
        timed = {index: cost for index, cost in costs.items() if kinds[index] is not Concurrency}
        turn = rng.choice([FOREVER, FOREVER, some_time(rng, twins, last)])
        match rng.choices(range(10), [30, 8, 22, 5, 4, 9, 5, 2, 2, 2])[0]:
            case 0:
                last, receipts = twins.run(Op.TAKE, costs, turn)
                outcomes.update(decision._outcome for decision in last)
                if all(last):
                    grants.append((costs, receipts))
            case 1:
                last, _ = twins.run(Op.PEEK, costs, turn)
            case 2:
                later = twins.clock._nanos + some_time(rng, twins, last)
                twins.clock._set(later if later < 290 * YEAR * SECOND else twins.clock._nanos)
            case 3 if refundable := {i: c for i, c in timed.items() if kinds[i] is not LeakyBucket}:
                twins.run(Op.REFUND, refundable)
            case 4 if timed:
                twins.run(Op.CHARGE, timed)
            case 5 if grants:
                spent, receipts = grants.pop(rng.choice([-1, rng.randrange(len(grants))]))
                back = {index: rng.choice([cost, cost // 2]) for index, cost in spent.items()}
                twins.run(Op.REVOKE, back, 0, receipts)
            case 6 if permits := {i: c for i, c in costs.items() if i not in timed}:
                twins.run(Op.REVOKE, permits)
            case 7:
                twins.run(Op.PAUSE, dict.fromkeys(costs, 1), some_time(rng, twins, last))
            case 8:
                twins.run(Op.RESET, dict.fromkeys(costs, 1))
            case 9:
                choose_amounts()
    twins.run(Op.RESET, dict.fromkeys(range(len(kinds)), 1))
    return outcomes


@pytest.mark.parametrize("kind", KINDS)
def test_one_limiter(open_store, redis_url, kind):
    outcomes = set()
    for seed in range(60):
        outcomes |= replay(open_store(redis_url, on_error="raise"), seed, [kind])
    assert len(outcomes) >= 3


def test_several_limiters_as_one(open_store, redis_url):
    for seed in range(80):
        kinds = random.Random(-seed).choices(KINDS, k=2 + seed % 3)
        replay(open_store(redis_url, on_error="raise"), seed, kinds)


@pytest.mark.parametrize("kind", KINDS[:-1])
def test_a_clock_that_goes_back(store, kind):
    rng, twins = random.Random(1), Twins(store)
    is_bucket = kind in (TokenBucket, LeakyBucket)
    twins.define([(kind, (3, 5) if is_bucket else (5, 2), {})])
    for step in range(600):
        twins.clock._set(step * SECOND // 10 + rng.randrange(3 * SECOND))
        twins.run(rng.choice([Op.TAKE, Op.TAKE, Op.PEEK]), {0: rng.choice([1, 2])})


def test_a_log_extends_its_newest_entry_after_1024(store, client):
    twins = Twins(store)
    twins.define([(SlidingLog, (100, 3600), {})])
    for _ in range(1100):
        twins.clock.advance(1)
        twins.run(Op.CHARGE, {0: 1})
    [name] = client.keys(f"{store._settings.prefix}:*}}:*")
    assert client.strlen(name) == 6 + 1024 * 16
    for _ in range(80):
        twins.clock.advance(47)
        twins.run(Op.TAKE, {0: 30})


@pytest.mark.parametrize("kind", [TokenBucket, FixedWindow, SlidingLog])
def test_debt_saturates(store, kind):
    twins = Twins(store)
    twins.define([(kind, (7, 60), {})])
    for _ in range(300):
        twins.clock.advance(0.01)
        twins.run(Op.CHARGE, {0: 10**12})
        twins.run(Op.PEEK, {0: 1})
    for _ in range(300):
        twins.run(Op.REFUND, {0: 10**12})
        [decision], _ = twins.run(Op.PEEK, {0: 1})
    assert decision.allowed
