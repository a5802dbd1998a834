"""Each limiter, built from a limit. The timed ones recover all of it within a minute."""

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


def token_bucket(limit, **scope):
    return TokenBucket(limit or 1, limit, per=60, **scope)


def leaky_bucket(limit, **scope):
    return LeakyBucket(limit or 1, limit, per=60, **scope)


def fixed_window(limit, **scope):
    return FixedWindow(limit, 60, **scope)


def sliding_window(limit, **scope):
    return SlidingWindow(limit, 60, **scope)


def sliding_log(limit, **scope):
    return SlidingLog(limit, 60, **scope)


def concurrency(limit, **scope):
    return Concurrency(limit, **scope)


def all_of(limit, **scope):
    return AllOf(fixed_window(limit, **scope), token_bucket(limit + 1, **scope))


WINDOWS = [fixed_window, sliding_window, sliding_log]
REFUNDABLE = [token_bucket, *WINDOWS, all_of]
TIMED = [*REFUNDABLE, leaky_bucket]
ALL = [*TIMED, concurrency]


def each(kinds):
    return pytest.mark.parametrize("kind", kinds)
