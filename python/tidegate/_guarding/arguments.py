"""The arguments that the decorator, the web layer and the HTTP clients have in common."""

from __future__ import annotations

from typing import Any

from .._base.types import Duration
from .._limiters.classes import Limiter, TokenBucket, as_limiter
from .._native import Policy
from .._placement.members import Member, Placement


def declared_limiter(
    limit: object, rate: Any, capacity: Any, per: Duration | None, placement: Placement
) -> Limiter:
    """The limiter that these arguments describe. Sharing an unnamed one is up to the caller."""
    if limit is None:
        return _bucket(rate, capacity, per, placement)
    if (rate, capacity, per) != (None, None, None):
        raise TypeError("give either a limit or rate= and capacity=, not both")
    if isinstance(limit, Limiter) and placement != Placement():
        raise TypeError(
            f"name, store and clock belong to the limiter: pass them to {type(limit).__name__}(...)"
        )
    return as_limiter(limit, placement)


def _bucket(rate: Any, capacity: Any, per: Duration | None, placement: Placement) -> TokenBucket:
    if isinstance(rate, str):
        raise TypeError(f"rate must be a number: pass {rate!r} as the first argument, with no name")
    if rate is None:
        raise TypeError(
            'a limit is needed: a rate such as "10/s", a Limiter, or rate= and capacity='
        )
    if capacity is None:
        raise TypeError(
            "rate needs a capacity, the largest burst, because a bucket is not a ceiling. "
            'For "at most 10 a second", pass "10/s" instead'
        )
    policy = Policy("token_bucket", (rate, capacity, 1 if per is None else per))
    return TokenBucket._of([(None, Member(policy, placement))])
