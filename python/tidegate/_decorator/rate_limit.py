"""`@rate_limit`."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from .._base.types import Cost, Duration, Key
from .._guarding.arguments import declared_limiter
from .._guarding.observer import Observer, Refusal
from .._limiters.classes import Limiter
from .._placement.clock import ManualClock
from .._placement.members import Placement
from .._stores.store import Store
from .typed import Decorator


def rate_limit(
    limit: Limiter | str | Sequence[str] | None = None,
    /,
    *,
    rate: float | None = None,
    capacity: int | None = None,
    per: Duration | None = None,
    key: str | Callable[..., Key] | None = None,
    cost: Cost | Callable[..., Cost] = 1,
    wait: bool | Duration = False,
    name: str | None = None,
    store: Store | str | None = None,
    clock: ManualClock | None = None,
    on_refusal: Callable[[Refusal], object] | None = None,
    dry_run: bool = False,
) -> Decorator:
    """Limit calls to a function, coroutine function, generator or method.

    The limit is a rate such as "100/minute", any `Limiter`, or a token bucket's `rate`,
    `capacity` and `per`. `key` is a parameter's name, or like `cost` a callable given the call's
    arguments. `wait` is False, True or the most seconds to wait. A refused call raises
    `RateLimitExceeded`, or with `dry_run` goes ahead; `on_refusal` hears of it either way.
    """
    from .guard import Guard  # It needs `inspect`, which is slow to import.

    if callable(limit) or isinstance(limit, classmethod):
        raise TypeError('rate_limit needs a limit: write @rate_limit("10/s"), not @rate_limit')
    limiter = declared_limiter(limit, rate, capacity, per, Placement.given(name, store, clock))
    return Guard(limiter, key, cost, wait, Observer(on_refusal, dry_run)).wrap
