"""Overrides of a limit's amount, and durations, as people write them."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager

from .._base.types import Duration
from .._limiters.rates import NANOS_BY_UNIT, parse_rates
from .._native import Budget, Op, Policy, to_nanos
from .._stores.notes import policy_repr
from .errors import BadRequest
from .keys import printable
from .limits import Limit
from .places import Entry, ask

_UNITS = {"day": 86_400, "hour": 3600, "minute": 60, "second": 1}
_LONG_UNITS = {7.0: "week", 30.0: "month", 365.0: "year"}


def nanos_in(duration: Duration | str) -> int:
    """Text is such as "90s", "1h30m" or "2 days"."""
    if isinstance(duration, str):
        text = "".join(duration.lower().split())
        parts = re.findall(r"([0-9]+(?:\.[0-9]+)?)([a-z]+)", text)
        if (
            not parts
            or "".join(count + unit for count, unit in parts if unit in NANOS_BY_UNIT) != text
        ):
            raise BadRequest(f"{duration!r} is not a time with its unit, such as 90s, 1h30m or 2d")
        duration = sum(float(count) * NANOS_BY_UNIT[unit] for count, unit in parts) / 1e9
    try:
        if nanos := to_nanos("the duration", duration):
            return nanos
    except (ValueError, TypeError) as error:
        raise BadRequest(str(error)) from None
    raise BadRequest("the duration must be above 0")


def duration_text(seconds: float) -> str:
    """To two units."""
    if seconds < 10:
        return f"{seconds:.2g}s"
    left, parts = round(seconds), list[str]()
    for unit, size in _UNITS.items():
        count, left = divmod(left, size)
        parts += [f"{count}{unit[0]}" * bool(count)] * bool(count or parts)
    return "".join(parts[:2])


def rate_text(amount: float, policy: Policy) -> str:
    if not policy.period_nanos:
        return f"{amount:.12g} at once"
    seconds = policy.period_nanos / 1e9
    if long := _LONG_UNITS.get(seconds / _UNITS["day"]):
        return f"{amount:.12g}/{long}"
    unit, size = next(((u, s) for u, s in _UNITS.items() if seconds % s == 0), ("second", 1))
    return (
        f"{amount:.12g}/{unit}" if seconds == size else f"{amount:.12g}/{seconds / size:g}{unit[0]}"
    )


def policy_text(entry: Entry) -> str:
    """A sliding log as its rate string, and any other as it is declared."""
    if (policy := entry.policy).shape.startswith("sliding_log"):
        return rate_text(policy.limit, policy)
    return policy_repr(policy, entry.notes)


def amounts_for(limit: Limit, text: str | int) -> list[tuple[Entry, float]]:
    """The members that a rate, several rates or a plain number are meant for."""
    name, has = printable(limit.name), "; ".join(policy_text(it) for it in limit.members)
    if re.fullmatch(r"[0-9][0-9_]*", text := str(text).strip()):
        permits = [it for it in limit.members if it.policy.holds_permits]
        if len(permits or limit.members) > 1 or (permits or limit.members)[0].policy.earns_steadily:
            raise BadRequest(f"{name} is {has}, so give a period too, as in {text}/minute")
        return _checked([((permits or limit.members)[0], float(text))])
    try:
        rates = parse_rates(text)
    except ValueError as error:
        raise BadRequest(str(error)) from None
    chosen: list[tuple[Entry, float]] = []
    for rate in rates:
        same = [it for it in limit.members if rate.period_nanos == it.policy.period_nanos]
        buckets = [it for it in limit.members if it.policy.earns_steadily]
        if not (members := same or (buckets if len(buckets) == 1 else [])):
            raise BadRequest(f"{name} is {has}. An override changes an amount, and not a period")
        chosen += [(it, rate.limit * it.policy.period_nanos / rate.period_nanos) for it in members]
    return _checked(chosen)


def _checked(amounts: list[tuple[Entry, float]]) -> list[tuple[Entry, float]]:
    for entry, amount in amounts:
        if entry.policy.with_amount(amount) is None:
            raise BadRequest(f"{amount:g} is out of range for {entry.policy!r}")
    return amounts


@contextmanager
def keeping_usage(limit: Limit, clients: list[bytes] | None) -> Iterator[None]:
    """A bucket stores its time to fill, which at another rate would be other units."""
    before: list[tuple[Budget, bytes, int]] = []
    for entry in limit.members:
        if entry.policy.earns_steadily and entry.policy.can_refund:
            budget, keys = (
                limit.place.budget(entry),
                limit.place.keys(entry) if clients is None else (),
            )
            if clients and not (limit.notes.per_route and clients[0][:1] in b"h#"):
                keys = [key for client in clients for _, key in limit.spent_keys(client)]
            before += [(budget, key, _used(budget, key)) for key in keys]
    yield
    for budget, key, used in before:
        if excess := _used(budget, key) - used:
            ask(budget, Op.REFUND if excess > 0 else Op.CHARGE, key, abs(excess))


def _used(budget: Budget, key: bytes) -> int:
    return ask(budget, Op.PEEK, key, 0)[0]._used
