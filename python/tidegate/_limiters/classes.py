"""The limiters. Durations are seconds or `timedelta`, and each promise holds per key."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self, TypeGuard

from .._base.lazy import load
from .._base.types import Duration
from .._native import Binding, Core, Policy, install_hooks, own_hot_methods
from .._placement.binding import bind
from .._placement.clock import ManualClock
from .._placement.members import Member, Members, Placement
from .._placement.rules import combine, declare
from .._stores.notes import Notes
from .._stores.store import LocalStore, Store, checked_name
from .calls import Calls
from .rates import parse_rates
from .slow_path import slow_path

if TYPE_CHECKING:
    from datetime import date, tzinfo


class Limiter(Calls):
    """The base type of every limiter. Immutable, and safe across threads, loops and `fork`."""

    __slots__ = ()

    def __new__(cls, *arguments: object, **options: object) -> Self:
        raise TypeError(
            'Limiter is only a base type: use Limiter.parse("100/minute") or, say, TokenBucket'
        )

    @staticmethod
    def parse(
        text: str | Sequence[str],
        *,
        name: str | None = None,
        store: Store | str | None = None,
        clock: ManualClock | None = None,
    ) -> Limiter:
        """A `SlidingLog` for a rate such as "100/minute", or an `AllOf` for several."""
        if not (isinstance(text, str) or is_list_of_rates(text)):
            raise TypeError(f'text must be a str such as "100/minute", not {type(text).__name__}')
        limiter = as_limiter(text, Placement.given(name, store, clock))
        declare(limiter._members)
        return limiter

    @classmethod
    def _of(cls, members: Members) -> Self:
        """A limiter on these members, wherever they are placed."""
        self = Core.__new__(cls, [(label, member.policy) for label, member in members])
        self._members = tuple(members)
        return self

    @classmethod
    def _declared(cls, policy: Policy, name: object, store: object, clock: object) -> Self:
        members = ((None, Member(policy, Placement.given(name, store, clock))),)
        declare(members)
        return cls._of(members)

    def __repr__(self) -> str:
        return repr(self._members[0][1])

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self)._of, (self._members,)


@own_hot_methods
class TokenBucket(Limiter):
    """Starts full. Passes at most `capacity + rate * t / per` in any span `t`."""

    __slots__ = ()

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
        return cls._declared(Policy("token_bucket", (rate, capacity, per)), name, store, clock)


@own_hot_methods
class LeakyBucket(Limiter):
    """A queue of `capacity` that drains evenly: waiting calls sleep until their turn."""

    __slots__ = ()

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
        return cls._declared(Policy("leaky_bucket", (rate, capacity, per)), name, store, clock)


@own_hot_methods
class FixedWindow(Limiter):
    """A counter whose window opens at the first hit, or if `aligned` on the Unix epoch's grid.

    Up to twice `limit` can pass around an edge.
    """

    __slots__ = ()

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
        return cls._declared(Policy("fixed_window", (limit, window, aligned)), name, store, clock)


@own_hot_methods
class SlidingWindow(Limiter):
    """The window in `slices` counters, which together never exceed `limit`."""

    __slots__ = ()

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
        return cls._declared(Policy("sliding_window", (limit, window, slices)), name, store, clock)


@own_hot_methods
class SlidingLog(Limiter):
    """A ceiling: never more than `limit` in any span of `window`."""

    __slots__ = ()

    def __new__(
        cls,
        limit: int,
        window: Duration,
        *,
        name: str | None = None,
        store: Store | str | None = None,
        clock: ManualClock | None = None,
    ) -> Self:
        return cls._declared(Policy("sliding_log", (limit, window)), name, store, clock)


@own_hot_methods
class Quota(Limiter):
    """At most `limit` in each day, week, month or year of the calendar, from midnight in `tz`.

    `anchor` is a date that periods start from. It needs a store that lasts: a file or Redis.
    """

    __slots__ = ()

    def __new__(
        cls,
        limit: int,
        period: str,
        *,
        tz: str | tzinfo = "UTC",
        anchor: date | str | None = None,
        name: str,
        store: Store | str | None = None,
        clock: ManualClock | None = None,
    ) -> Self:
        zones = load("tidegate._limiters.zones")
        arguments = limit, period, zones.zone_argument(tz), zones.anchor_argument(anchor)
        return cls._declared(Policy("quota", arguments), checked_name(name), store, clock)


@own_hot_methods
class Concurrency(Limiter):
    """At most `limit` held at once. A dead process's permits come back."""

    __slots__ = ()

    def __new__(
        cls,
        limit: int,
        *,
        name: str | None = None,
        store: Store | str | None = None,
        clock: ManualClock | None = None,
    ) -> Self:
        return cls._declared(Policy("concurrency", (limit,)), name, store, clock)


@own_hot_methods
class AdaptiveConcurrency(Concurrency):
    """A limit from `min` to `max` that follows the latency and timeouts of the work under it.

    Each key has its own, which a server's workers learn together. `Decision.limit` is its value.
    """

    __slots__ = ()

    def __new__(
        cls,
        *,
        min: int = 1,
        max: int = 1000,
        name: str | None = None,
        store: Store | str | None = None,
        clock: ManualClock | None = None,
    ) -> Self:
        if type(min) is not int or type(max) is not int:
            raise TypeError(f"min and max must be ints, not {min!r} and {max!r}")
        if not 1 <= min <= max <= 100_000:
            raise ValueError(
                f"min and max must be in order, from 1 to 100,000, not {min} and {max}"
            )
        placement = Placement.given(name, store, clock)
        if placement.store and not isinstance(placement.store, LocalStore):
            raise ValueError(
                "AdaptiveConcurrency measures what one host sees: its store must be in memory"
            )
        members = (
            (None, Member(Policy("concurrency", (max,)), placement, Notes(adapts_from=min))),
        )
        declare(members)
        return cls._of(members)


@own_hot_methods
class AllOf(Limiter):
    """Spends on every member or on none. Members keep their own state and stay usable alone.

    For named members, `key` and `cost` may be mappings. `name`, `store` and `clock` apply to the
    members that have none of their own.
    """

    __slots__ = ()

    def __new__(
        cls,
        *limiters: Limiter | str,
        name: str | None = None,
        store: Store | str | None = None,
        clock: ManualClock | None = None,
        **named: Limiter | str,
    ) -> Self:
        given = Placement.given(name, store, clock)
        members = [
            (label or inner_label, member)
            for label, limiter in (*((None, limiter) for limiter in limiters), *named.items())
            for inner_label, member in as_limiter(limiter, Placement())._members
        ]
        if not members:
            raise ValueError("AllOf needs at least one limiter")
        combine(members, given)
        declare(members)
        return cls._of(members)

    def __repr__(self) -> str:
        each = (f"{label}={it!r}" if label else repr(it) for label, it in self._members)
        return f"AllOf({', '.join(each)})"


class Followed(AllOf):
    """A limiter with further members that follow it. Its calls count as that limiter's."""

    __slots__ = ("_leader",)

    _leader: Limiter


def is_list_of_rates(value: object) -> TypeGuard[Sequence[str]]:
    return isinstance(value, list | tuple) and all(isinstance(it, str) for it in value)


def as_limiter(limit: object, placement: Placement) -> Limiter:
    """A limiter as it is, or a rate string as a new limiter in exactly that placement."""
    if isinstance(limit, Limiter):
        return limit
    if is_list_of_rates(limit):
        limit = ";".join(limit)
    if not isinstance(limit, str):
        raise TypeError(
            f'a limit must be a Limiter or a rate such as "100/minute", not {type(limit).__name__}'
        )
    members = [(None, Member(policy, placement)) for policy in parse_rates(limit)]
    return SlidingLog._of(members) if len(members) == 1 else AllOf._of(members)


def _bind(limiter: Any) -> Binding:
    counted = limiter._leader if isinstance(limiter, Followed) else limiter
    return bind(limiter._members, counted if isinstance(counted, AllOf) else None)


install_hooks(bind=_bind, slow_path=slow_path)
