"""The limiters. Durations are seconds or `timedelta`, and each promise holds per key."""

from __future__ import annotations

from typing import TYPE_CHECKING, Self

from ._native import Policy, own_hot_methods
from ._scope import Scope
from ._single import Single

if TYPE_CHECKING:
    from ._clock import ManualClock
    from ._stores import Store
    from ._types import Duration


@own_hot_methods
class TokenBucket(Single):
    """Starts full. Passes at most `capacity + rate * t / per` in any span `t`."""

    __slots__ = ()
    _policy_of = staticmethod(Policy.token_bucket)

    def __new__(
        cls,
        rate: float,
        capacity: int,
        *,
        per: Duration = 1,
        name: str | None = None,
        store: Store | str | None = None,
        clock: ManualClock | None = None,
    ) -> Self:
        return cls._build((rate, capacity, per), Scope.given(name, store, clock))._declare()


@own_hot_methods
class LeakyBucket(Single):
    """A queue of `capacity` that drains evenly: waiting calls sleep until their turn."""

    __slots__ = ()
    _policy_of = staticmethod(Policy.leaky_bucket)

    def __new__(
        cls,
        rate: float,
        capacity: int,
        *,
        per: Duration = 1,
        name: str | None = None,
        store: Store | str | None = None,
        clock: ManualClock | None = None,
    ) -> Self:
        return cls._build((rate, capacity, per), Scope.given(name, store, clock))._declare()


@own_hot_methods
class FixedWindow(Single):
    """A counter whose window opens at the first hit, or if `aligned` on the Unix epoch's grid.

    Up to twice `limit` can pass around an edge.
    """

    __slots__ = ()
    _policy_of = staticmethod(Policy.fixed_window)

    def __new__(
        cls,
        limit: int,
        window: Duration,
        *,
        aligned: bool = False,
        name: str | None = None,
        store: Store | str | None = None,
        clock: ManualClock | None = None,
    ) -> Self:
        return cls._build((limit, window, aligned), Scope.given(name, store, clock))._declare()


@own_hot_methods
class SlidingWindow(Single):
    """The window in `slices` counters, which together never exceed `limit`."""

    __slots__ = ()
    _policy_of = staticmethod(Policy.sliding_window)

    def __new__(
        cls,
        limit: int,
        window: Duration,
        *,
        slices: int = 10,
        name: str | None = None,
        store: Store | str | None = None,
        clock: ManualClock | None = None,
    ) -> Self:
        return cls._build((limit, window, slices), Scope.given(name, store, clock))._declare()


@own_hot_methods
class SlidingLog(Single):
    """A ceiling: never more than `limit` in any span of `window`."""

    __slots__ = ()
    _policy_of = staticmethod(Policy.sliding_log)

    def __new__(
        cls,
        limit: int,
        window: Duration,
        *,
        name: str | None = None,
        store: Store | str | None = None,
        clock: ManualClock | None = None,
    ) -> Self:
        return cls._build((limit, window), Scope.given(name, store, clock))._declare()


@own_hot_methods
class Concurrency(Single):
    """At most `limit` held at once. A dead process's permits come back."""

    __slots__ = ()
    _policy_of = staticmethod(Policy.concurrency)

    def __new__(
        cls,
        limit: int,
        *,
        name: str | None = None,
        store: Store | str | None = None,
        clock: ManualClock | None = None,
    ) -> Self:
        return cls._build((limit,), Scope.given(name, store, clock))._declare()
