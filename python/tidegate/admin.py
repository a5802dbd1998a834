"""See and change the limits of a running server or a store, with no import of the app."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ._base.types import Duration, SingleKey
from ._limiters.calls import Usage
from ._native import FOREVER, PAUSED, Op, StoreUnavailable, encode_key
from ._operating.amounts import (
    amounts_for,
    duration_text,
    keeping_usage,
    nanos_in,
    policy_text,
    rate_text,
)
from ._operating.errors import AdminError, BadRequest
from ._operating.keys import printable
from ._operating.limits import Limit, find, limits_in
from ._operating.places import ask
from ._operating.results import BusyKey, Change, Override, Status, Summary
from ._operating.targets import Target, target_of
from ._placement.known_keys import ANYBODY
from ._stores.settings import MODES, MOST_SETTINGS, Setting, bits_of
from ._stores.store import Store

__all__ = [
    "Admin",
    "AdminError",
    "BadRequest",
    "BusyKey",
    "Change",
    "Override",
    "Status",
    "Summary",
    "connect",
]


def connect(store: Store | str | None = None, *, pid: int | None = None) -> Admin:
    """To a store, or the server of `pid`, or `TIDEGATE_STORE`, or this user's only server."""
    return Admin(target_of(store, pid))


class Admin:
    """It holds nothing open between calls. `limit` is a name, or a part of only one."""

    def __init__(self, target: Target) -> None:
        self._target = target

    def ls(self) -> list[Summary]:
        """Every limit that has been used."""
        with self._limits() as limits:
            return sorted(map(_summary, limits), key=lambda it: it.name)

    def top(self, limit: str | None = None) -> list[BusyKey]:
        """The keys of the last minutes: the most refused first, and then the busiest."""
        allowed, refused = Counter[tuple[str, str]](), Counter[tuple[str, str]]()
        with self._limits(with_busiest=True) as limits:
            for it in limits if limit is None else [find(limits, limit)]:
                for busy in (busy for entry in it.entries for busy in entry.busiest):
                    allowed[printable(it.name), busy.shown] += busy.allowed
                    refused[printable(it.name), busy.shown] += busy.refused
        rows = (BusyKey(*it, refused[it], allowed[it]) for it in allowed)
        return sorted(rows, key=lambda it: (-it.refused, -it.allowed, it))

    def show(self, limit: str, key: SingleKey = None) -> Status:
        """A key's usage, pause and overrides. With no key, the limit's."""
        with self._limit(limit, needs_keys=key is not None) as it:
            has_keys = key is None and (it.notes.keyed_by not in ("", "none") or it.notes.sheds)
            clients = [] if has_keys else it.clients(key)
            summary, usage = _summary(it), [*_usage(it, clients[-1])] if clients else []
            marks = {0, *(mark for mark, _ in _marks(it, clients))}
            overrides = _overrides(it, [s for s in it.settings if key is None or s.key in marks])
            paused_for = max((_paused_for(it, client) for client in clients), default=0.0)
            return Status(summary.name, summary.policy, it.mode, usage, paused_for, overrides)

    def reset(self, limit: str, key: SingleKey = None, *, all_keys: bool = False) -> Change:
        """Forget a key's usage and any ban, or every key's."""
        with self._limit(limit) as it:
            if all_keys and key is not None:
                raise BadRequest("give a key or all keys, not both")
            if not all_keys and key is None and it.notes.keyed_by not in ("", "none"):
                raise BadRequest("give a key, or --all")
            clients = [] if all_keys else it.clients(key)
            keys = {*clients, *(key for client in clients for _, key in it.spent_keys(client))}
            forgotten = set[bytes]()
            for entry in (*it.members, *it.gates):
                budget = it.place.budget(entry)
                for each in it.place.keys(entry) if all_keys else keys:
                    ask(budget, Op.RESET, each)
                    forgotten.add(each)
            whom = f"all {len(forgotten)} keys" if all_keys else _whom(it, clients)
            return Change(printable(it.name), f"Forgot the usage and any ban of {whom}.", [])

    def ban(self, limit: str, key: SingleKey, duration: Duration | str) -> Change:
        """Refuse a key for that long, in place of any earlier ban."""
        nanos = nanos_in(duration)
        with self._limit(limit) as it:
            clients = it.clients(key)
            for entry in (*it.members, *it.gates):
                budget = it.place.budget(entry)
                for client in clients:
                    if _paused_for(it, client) > nanos / 1e9:
                        ask(budget, Op.UNPAUSE, client)
                    ask(budget, Op.PAUSE, client, 1, nanos)
                if budget.store and (it.notes.per_route or it.notes.has_plans):
                    ask(budget, Op.PAUSE, encode_key(ANYBODY), 1, nanos)
            done = f"Banned {_whom(it, clients)} for {duration_text(nanos / 1e9)}."
            return _change(it, done, needs_enforcing=True)

    def unban(self, limit: str, key: SingleKey) -> Change:
        """End a key's ban, and keep its usage."""
        with self._limit(limit) as it:
            clients = it.clients(key)
            was_banned = any(_paused_for(it, client) for client in clients)
            for entry in (*it.members, *it.gates):
                for client in clients:
                    ask(it.place.budget(entry), Op.UNPAUSE, client)
            done = "Ended the ban of {}." if was_banned else "There was no ban of {}."
            return Change(printable(it.name), done.format(_whom(it, clients)), [])

    def set(
        self,
        limit: str,
        rate: str | int,
        *,
        key: SingleKey = None,
        duration: Duration | str | None = None,
    ) -> Change:
        """Override the amount for the rate's period, for one key or for all, and keep usage."""
        until = FOREVER if duration is None else nanos_in(duration)
        with self._limit(limit) as it:
            amounts, clients = amounts_for(it, rate), None if key is None else it.clients(key)
            new = [
                Setting(0, it.mark, it.shape_of(entry), mark, bits_of(amount), until, label)
                for entry, amount in amounts
                for mark, label in (_marks(it, clients) if clients else [(0, b"")])
            ]
            with keeping_usage(it, clients):
                _replace(it, {setting[:4] for setting in new}, new)
            rates = "; ".join(rate_text(amount, entry.policy) for entry, amount in amounts)
            whom = _whom(it, clients) if clients else "every key" + " and plan" * it.notes.has_plans
            term = "until it is unset" if duration is None else f"for {duration_text(until / 1e9)}"
            return _change(it, f"Set {rates} for {whom}, {term}.", needs_enforcing=True)

    def unset(self, limit: str, *, key: SingleKey = None) -> Change:
        """Remove a key's overrides, or with no key the one for every key."""
        with self._limit(limit) as it:
            clients = None if key is None else it.clients(key)
            marks = {mark for mark, _ in _marks(it, clients)} if clients else {0}
            old = {setting[:4] for setting in it.settings if setting.shape and setting.key in marks}
            with keeping_usage(it, clients if old else []):
                _replace(it, old, [])
            done = "Removed the override for {}." if old else "There was no override for {}."
            whom = _whom(it, clients) if clients else "every key"
            return Change(printable(it.name), done.format(whom), [])

    def mode(self, limit: str, mode: str) -> Change:
        """Switch to "enforce", "dry-run" or "off"."""
        spellings = {name.replace("-", ""): name for name in MODES[1:]}
        if not (chosen := spellings.get("".join(filter(str.isalpha, mode.lower())))):
            raise BadRequest(f"a mode is enforce, dry-run or off, not {mode!r}")
        with self._limit(limit, needs_keys=False) as it:
            setting = Setting(0, it.mark, 0, 0, MODES.index(chosen))
            _replace(it, {setting[:4]}, [setting] * (chosen != it.declared_mode))
            done = f"The mode is now {chosen}. It was {it.mode}."
            is_as_declared = chosen == it.declared_mode
            return Change(printable(it.name), done, []) if is_as_declared else _change(it, done)

    @contextmanager
    def _limits(self, *, with_busiest: bool = False) -> Iterator[list[Limit]]:
        try:
            with self._target() as places:
                yield limits_in(places, with_busiest=with_busiest)
        except StoreUnavailable as error:
            raise AdminError(str(error)) from None

    @contextmanager
    def _limit(self, name: str, *, needs_keys: bool = True) -> Iterator[Limit]:
        with self._limits(with_busiest=True) as limits:
            if url := (limit := find(limits, name)).notes.store:
                raise BadRequest(
                    f"{printable(limit.name)} lives in a store, and this server only counts it: "
                    f"pass --store '{printable(url)}', with its login"
                )
            if limit.notes.sheds and needs_keys:
                raise BadRequest(f"{limit.name} has no keys and no amount. It takes only a mode")
            yield limit


def _summary(limit: Limit) -> Summary:
    policy = "; ".join(policy_text(it) for it in limit.members)
    allowed, refused, waited, degraded, *_ = limit.counts
    return Summary(
        printable(limit.name),
        f"by plan, such as {policy}" if limit.notes.has_plans else policy,
        limit.mode,
        *(allowed, refused, waited, degraded),
        _overrides(limit, limit.settings),
        printable(limit.notes.store) or None,
        *limit.readings,
    )


def _overrides(limit: Limit, settings: list[Setting]) -> list[Override]:
    policies = {limit.shape_of(entry): entry.policy for entry in limit.members}
    return [
        Override(
            limit.place.shown(it) if it.key else None,
            rate_text(it.amount, policies[it.shape]),
            None if it.until == FOREVER else it.until / 1e9,
        )
        for it in settings
        if it.shape in policies
    ]


def _usage(limit: Limit, client: bytes) -> Iterator[Usage]:
    for entry in limit.members:
        budget = limit.place.budget(entry)
        for route, key in limit.spent_keys(client):
            [it] = ask(budget, Op.PEEK, key, 0)
            name = printable(f"{limit.name} {route}".strip())
            yield Usage(name, it.limit, it._used, it.remaining, it.reset_after)


def _paused_for(limit: Limit, client: bytes) -> float:
    """Asked with a vast amount, so that the pause is all that the key waits for."""
    entry = (limit.gates or limit.members)[0]
    vast = entry.policy.with_amount(1e9) or entry.policy
    [decision] = ask(limit.place.budget(entry, vast), Op.PEEK, client, 1, FOREVER)
    return decision.retry_after if decision._outcome == PAUSED else 0.0


def _marks(limit: Limit, clients: list[bytes]) -> list[tuple[int, bytes]]:
    budget = limit.place.budget(limit.members[0])
    return [(budget.mark_of_key(client), limit.label_of(client)) for client in clients]


def _whom(limit: Limit, clients: list[bytes]) -> str:
    mark, label = _marks(limit, clients)[-1]
    return limit.place.shown(Setting(0, 0, 0, mark, 0, label=label))


def _replace(limit: Limit, old: set[Any], new: list[Setting]) -> None:
    def change(settings: list[Setting]) -> list[Setting]:
        if len(settings := [it for it in settings if it[:4] not in old] + new) > MOST_SETTINGS:
            raise BadRequest(f"a store holds at most {MOST_SETTINGS:,} overrides: unset some")
        return settings

    limit.place.change_settings(change)


def _change(limit: Limit, done: str, *, needs_enforcing: bool = False) -> Change:
    is_idle = needs_enforcing and limit.mode != "enforce"
    idle = f"Nobody is refused while the mode is {limit.mode}." * is_idle
    return Change(printable(limit.name), done, [*filter(None, [idle, limit.place.warning])])
