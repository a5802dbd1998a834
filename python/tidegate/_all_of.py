"""Several limiters as one."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Self

from ._algorithms import SlidingLog
from ._limiter import Limiter
from ._native import Core, own_hot_methods
from ._rates import invalid_rate, parse_rates
from ._scope import Scope, caller, is_top_level

if TYPE_CHECKING:
    from collections.abc import Sequence

    from ._clock import ManualClock
    from ._single import Single
    from ._stores import Store

    Members = Sequence[tuple[str | None, Single]]


@own_hot_methods
class AllOf(Limiter):
    """Spends on every member or on none. Members keep their own state and stay usable alone.

    For named members, `key` and `cost` may be mappings. `name`, `store` and `clock` apply to the
    members that have none of their own and are not yet in use.
    """

    __slots__ = ("_parts",)

    _parts: Members

    def __new__(
        cls,
        *limiters: Limiter | str,
        name: str | None = None,
        store: Store | str | None = None,
        clock: ManualClock | None = None,
        **named: Limiter | str,
    ) -> Self:
        scope = Scope.given(name, store, clock)
        members = [
            (label or inner_label, member)
            for label, limiter in (*((None, limiter) for limiter in limiters), *named.items())
            for inner_label, member in as_limiter(limiter, Scope())._members
        ]
        if not members:
            raise ValueError("AllOf needs at least one limiter")
        scopes = [
            (member, _filled_in(member, scope._replace(name=member_name)))
            for (_, member), member_name in zip(members, _names(scope.name, members), strict=True)
        ]
        _refuse_repeats(scopes)
        for member, filled in scopes:
            if filled != member._scope:
                member._move(filled)
        return cls._build(members)._declare()

    @classmethod
    def _build(cls, members: Members) -> Self:
        self = Core.__new__(cls, [(label, member._policy) for label, member in members])
        self._parts = tuple(members)
        return self

    @property
    def _members(self) -> Members:
        return self._parts

    @property
    def _policy_text(self) -> str:
        return self._listing([member._policy_text for _, member in self._parts])

    def _copy_as(self, name: str, *, automatic: bool, scope: Scope | None = None) -> Self:
        """Members that the user named keep their state."""
        members = []
        for (label, member), own_name in zip(self._parts, _names(name, self._parts), strict=True):
            if member._scope.name is None or member._scope.automatic:
                member = member._copy_as(own_name or name, automatic=automatic, scope=scope)
            members.append((label, member))
        return self._build(members)

    def _listing(self, texts: Sequence[str]) -> str:
        labelled = (
            f"{label}={text}" if label else text
            for (label, _), text in zip(self._parts, texts, strict=True)
        )
        return f"AllOf({', '.join(labelled)})"

    def __repr__(self) -> str:
        return self._listing([repr(member) for _, member in self._parts])

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self)._build, (self._parts,)


def _names(name: str | None, members: Members) -> list[str | None]:
    """A name for each member. Those that algorithm and period tell apart keep `name` itself."""
    names: list[str | None] = []
    seen: list[tuple[object, ...]] = []
    for label, member in members:
        shape = (label, member._policy.kind, member._policy.period_nanos)
        suffix = (f"/{label}" if label else "") + "'" * seen.count(shape)
        names.append(name and name + suffix)
        seen.append(shape)
    return names


def _filled_in(member: Single, given: Scope) -> Scope:
    """A member's scope with what it lacks taken from `given`. State that exists is never left."""
    own = member._scope
    filled = own._replace(store=own.store or given.store, clock=own.clock or given.clock)
    if member._in_use and filled != own:
        raise ValueError(
            f"{member!r} is in use, so AllOf cannot give it a store or clock: "
            "pass that to the member itself"
        )
    if given.name is None or member._in_use:
        return filled
    # A function may run in some workers only, so it does not rename what a module has declared.
    if own.name is None or (own.automatic and (own.store or is_top_level(caller()))):
        return filled._replace(name=given.name, automatic=False)
    return filled


def _refuse_repeats(scopes: Sequence[tuple[Single, Scope]]) -> None:
    seen: set[object] = set()
    for member, (name, _, store, clock) in scopes:
        home = store._namespace if store else clock
        state = (name, home, member._policy.kind, member._policy.period_nanos) if name else member
        if member in seen or state in seen:
            raise ValueError(f"AllOf was given the state of {member!r} twice")
        seen.update((member, state))


def as_limiter(limit: object, scope: Scope) -> Limiter:
    """A limiter as it is, or a rate string as a new limiter in exactly `scope`."""
    if isinstance(limit, Limiter):
        return limit
    if isinstance(limit, str):
        return from_text(limit, scope)
    raise TypeError(
        f'a limit must be a Limiter or a rate such as "100/minute", not {type(limit).__name__}'
    )


def from_text(text: str, scope: Scope) -> Limiter:
    if not isinstance(text, str):
        raise TypeError(f'text must be a str such as "100/minute", not {type(text).__name__}')
    rates = parse_rates(text)
    try:
        for rate in rates:
            SlidingLog._policy_of(*rate)
    except ValueError as error:
        raise invalid_rate(text, str(error)) from None
    logs = [SlidingLog._build(rate, scope) for rate in rates]
    return logs[0] if len(logs) == 1 else AllOf._build([(None, log) for log in logs])
