"""The arguments that the decorator, the web layer and the HTTP clients have in common."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ._algorithms import TokenBucket
from ._all_of import as_limiter
from ._limiter import Limiter
from ._native import to_nanos
from ._scope import Scope

if TYPE_CHECKING:
    from ._types import Duration


def declared_limiter(
    limit: object, rate: Any, capacity: Any, per: Duration | None, scope: Scope
) -> Limiter:
    """The limiter that these arguments describe. Sharing an unnamed one is up to the caller."""
    if limit is None:
        return _bucket(rate, capacity, per, scope)
    if (rate, capacity, per) != (None, None, None):
        raise TypeError("give either a limit or rate= and capacity=, not both")
    if isinstance(limit, Limiter) and scope != Scope():
        raise TypeError(
            f"name, store and clock belong to the limiter: pass them to {type(limit).__name__}(...)"
        )
    return as_limiter(limit, scope)


def _bucket(rate: Any, capacity: Any, per: Duration | None, scope: Scope) -> TokenBucket:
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
    return TokenBucket._build((rate, capacity, 1 if per is None else per), scope)


def checked_wait(wait: bool | Duration) -> bool | Duration:
    """`wait` as `Limiter._hold` takes it."""
    if not isinstance(wait, bool):
        to_nanos("wait", wait)
    return wait


def check_plain_function(name: str, value: object) -> None:
    """Refuse a callable whose result would have to be awaited or iterated."""
    from ._wrappers import Kind, kind_of

    if callable(value) and kind_of(value) is not Kind.FUNCTION:
        raise TypeError(f"{name} must be a plain function, not an async one or a generator")
