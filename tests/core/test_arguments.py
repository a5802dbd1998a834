"""A bad argument gets an error that names it, and changes nothing."""

import asyncio
import enum
import inspect
import math
from datetime import timedelta
from decimal import Decimal
from fractions import Fraction
from ipaddress import ip_network
from random import Random

import pytest

from tidegate import (
    AllOf,
    Concurrency,
    FixedWindow,
    LeakyBucket,
    Limiter,
    MemoryStore,
    RateLimitExceeded,
    SharedStore,
    SlidingLog,
    SlidingWindow,
    TokenBucket,
)

YEAR = 365.25 * 86_400
NOT_NUMBERS = ["1", b"1", True, [1], 1j, object()]
NEVER_VALID = [-1, -1e-3, math.nan, math.inf, -math.inf, 10**5000, -(10**30)]
BAD_AMOUNTS = [*NEVER_VALID, 0.5, 10**12 + 1, 2**64]
BAD_DURATIONS = [*NEVER_VALID, 101 * YEAR, timedelta(seconds=-1), timedelta.max, timedelta.min]
BAD_VALUES = {
    "rate": [*NEVER_VALID, 0, 1e13, 5e-324, 1 / (101 * YEAR)],
    "capacity": BAD_AMOUNTS,
    "limit": BAD_AMOUNTS,
    "slices": [*BAD_AMOUNTS, 0, 1001],
    "per": [*BAD_DURATIONS, 0, 1e-12],
    "window": [*BAD_DURATIONS, 0, timedelta()],
}
GOOD_SETTINGS = {
    TokenBucket: {"rate": 1, "capacity": 1, "per": 1},
    LeakyBucket: {"rate": 1, "capacity": 1, "per": 1},
    FixedWindow: {"limit": 1, "window": 1},
    SlidingWindow: {"limit": 1, "window": 1, "slices": 1},
    SlidingLog: {"limit": 1, "window": 1},
    Concurrency: {"limit": 1},
}
BAD_KEYS = [1.5, True, [1], {"a"}, object(), bytearray(b"a"), ("a", 1.5), ip_network("10.0.0.0/8")]
WITH_COST = ["try_acquire", "hit", "peek", "acquire", "hold", "release", "refund", "charge"]


def call_both_twins(limiter, name, error, match, *args, **kwargs):
    with pytest.raises(error, match=match):
        getattr(limiter, name)(*args, **kwargs)
    if name != "hold":
        with pytest.raises(error, match=match):
            getattr(limiter, f"{name}_async")(*args, **kwargs).send(None)


@pytest.fixture(params=["single", "all of"])
def limiter(request, clock):
    """Checks afterwards that nothing has changed."""
    window = FixedWindow(5, 60, clock=clock)
    limiter = window if request.param == "single" else AllOf(a=window, b=Concurrency(9))
    limiter.hit()
    before = window.peek(), limiter.stats()
    yield limiter
    assert (window.peek(), limiter.stats()) == before


@pytest.mark.parametrize(
    ("kind", "name"), [(kind, name) for kind, names in GOOD_SETTINGS.items() for name in names]
)
def test_bad_settings(kind, name):
    for error, values in ((ValueError, BAD_VALUES[name]), (TypeError, [*NOT_NUMBERS, None])):
        for value in values:
            with pytest.raises(error, match=f"^{name} "):
                kind(**GOOD_SETTINGS[kind] | {name: value})


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"name": ""}, ValueError),
        ({"name": 7}, TypeError),
        ({"store": {}}, TypeError),
        ({"store": MemoryStore}, TypeError),
        ({"clock": lambda: 0}, TypeError),
    ],
)
def test_bad_scope(options, error):
    [name] = options
    for make in (Concurrency, AllOf, Limiter.parse):
        with pytest.raises(error, match=f"^{name} "):
            make(1 if make is Concurrency else "1/s", **options)


def test_other_bad_settings():
    with pytest.raises(TypeError, match="aligned"):
        FixedWindow(1, 1, aligned="yes")
    with pytest.raises(ValueError, match="time to refill"):
        TokenBucket(1, 10**12)
    with pytest.raises(TypeError, match=r"Limiter\.parse"):
        Limiter("100/minute")
    with pytest.raises(ValueError, match="at least one"):
        AllOf()
    with pytest.raises(TypeError, match="Limiter"):
        AllOf([Concurrency(1)])
    with pytest.raises(ValueError, match="name"):
        SharedStore("")
    for value in (0, -1, 1.5, math.nan, math.inf, 10**5000, "9", None, True):
        with pytest.raises((TypeError, ValueError), match="max_keys"):
            MemoryStore(max_keys=value)


def test_all_of_refuses_one_state_twice(clock):
    one, named = Concurrency(1), {"name": "x", "clock": clock}
    for members, options in (
        ((one, one), {}),
        ((one, AllOf(one)), named),
        ((Concurrency(1, **named), Concurrency(2, **named)), {}),
        ((one, Concurrency(1, **named)), named),
    ):
        with pytest.raises(ValueError, match="twice"):
            AllOf(*members, **options)
    assert "private" in repr(one)


@pytest.mark.parametrize("name", [*WITH_COST, "try_acquire_many"])
def test_bad_costs(limiter, name):
    key = [None] if name == "try_acquire_many" else None
    for error, values in ((ValueError, BAD_AMOUNTS), (TypeError, [*NOT_NUMBERS, None])):
        for value in values:
            call_both_twins(limiter, name, error, "^cost ", key, value)


@pytest.mark.parametrize("name", [*WITH_COST, "reset", "pause"])
def test_bad_keys(limiter, name):
    options = {"seconds": 1} if name == "pause" else {}
    for key in BAD_KEYS:
        call_both_twins(limiter, name, TypeError, "^key ", key, **options)
    deep = ()
    for _ in range(100_000):
        deep = (deep,)
    call_both_twins(limiter, name, ValueError, "^key ", deep, **options)


@pytest.mark.parametrize(
    ("name", "argument"), [("acquire", "timeout"), ("hold", "timeout"), ("pause", "seconds")]
)
def test_bad_durations(limiter, name, argument):
    for error, values in ((ValueError, BAD_DURATIONS), (TypeError, NOT_NUMBERS)):
        for value in values:
            call_both_twins(limiter, name, error, f"^{argument} ", **{argument: value})


@pytest.mark.parametrize("keys", ["abc", b"abc", None, 7])
def test_one_key_is_not_a_batch(limiter, keys):
    call_both_twins(limiter, "try_acquire_many", TypeError, "^keys ", keys)


def test_a_mapping_needs_members_of_those_names(limiter):
    error = ValueError if isinstance(limiter, AllOf) else TypeError
    for name in ("key", "cost"):
        call_both_twins(limiter, "hit", error, f"^{name} ", **{name: {"a": 1, "typo": 1}})


def test_a_grant_is_of_no_use_before_its_block(limiter):
    with pytest.raises(RuntimeError, match="with"):
        limiter.hold().settle(1)


def test_a_grant_that_is_entered_twice_loses_no_permit():
    limiter = Concurrency(2)
    with limiter.hold() as grant, pytest.raises(RuntimeError, match="in use"), grant:
        pass
    assert limiter.peek().remaining == 2


def test_the_clock_refuses_bad_times(clock):
    for value in BAD_DURATIONS:
        with pytest.raises(ValueError, match=r"^seconds "):
            clock.advance(value)
    assert clock.now() == 0


def test_numbers_and_durations_may_be_spelt_in_other_ways(clock):
    class Plan(enum.IntEnum):
        SMALL = 3

    class User(enum.StrEnum):
        ADA = "ada"

    limiter = TokenBucket(Fraction(1, 2), 1e1, per=timedelta(milliseconds=500), clock=clock)
    for cost in (Plan.SMALL, 2.0, Decimal(1)):
        limiter.acquire(User.ADA, cost, timeout=timedelta())
    assert limiter.peek("ada").reset_after == 6
    assert repr(MemoryStore(max_keys=1e6)) == "MemoryStore(max_keys=1000000)"


def test_no_extreme_makes_anything_but_a_named_error(clock):
    """A Rust panic is a `BaseException`, so it would end this test."""
    random = Random(0)
    amounts = [0, 1, 2, 128, 129, 1000, 2**32, 10**12 - 1, 10**12]
    durations = [1e-9, 3e-9, 1e-6, 0.1, 1, 86_400, 100 * YEAR]
    choices = {"rate": [1e-30, 1e-9, math.pi, 1 / 3, 1e9 / 7, 1e12], "slices": [1, 7, 1000]}
    choices |= {"capacity": amounts, "limit": amounts, "per": durations, "window": durations}
    for _ in range(1500):
        kind = random.choice(list(GOOD_SETTINGS))
        settings = {name: random.choice(choices[name]) for name in GOOD_SETTINGS[kind]}
        try:
            limiter = kind(**settings, clock=random.choice([clock, None]))
        except ValueError as error:
            assert "time to refill" in str(error)
            continue
        for name in random.choices(["hit", "charge", "refund", "pause", "acquire", "jump"], k=20):
            cost, seconds = random.choice(amounts), random.choice(durations)
            try:
                if name == "jump":
                    clock.set(seconds)
                    clock.advance(random.choice(durations))
                elif name == "pause":
                    limiter.pause(seconds=seconds)
                elif name == "acquire":
                    with limiter.hold(cost=cost, timeout=0) as grant:
                        grant.settle(random.choice(amounts))
                else:
                    getattr(limiter, name)(cost=cost)
            except RateLimitExceeded:
                pass
            except TypeError as error:
                assert "has no refund" in str(error)
            decision = limiter.peek()
            assert 0 <= decision.remaining <= decision.limit
            assert decision.allowed == (decision.retry_after == 0) == (decision.remaining > 0)
            assert decision.reset_after < 501 * YEAR  # The debt, and the clock set back.
            assert decision.headers("ietf") and decision.headers()


def test_each_twin_is_a_coroutine_with_the_same_parameters():
    def parameters(function):
        rest = list(inspect.signature(function).parameters.values())[1:]
        return [(each.name, each.kind, each.default) for each in rest]

    calls = {name for name in dir(Limiter) if not name.startswith("_")} - {
        "hold",
        "parse",
        "throttle",
    }
    for name in (name for name in calls if not name.endswith("_async")):
        twin = getattr(Limiter, f"{name}_async")
        assert inspect.iscoroutinefunction(twin)
        assert parameters(twin) == parameters(getattr(Limiter, name))
    assert asyncio.run(Concurrency(1).stats_async()).allowed == 0
