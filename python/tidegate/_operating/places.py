"""A pool or a remote store, as the entries of its catalogue and the ways to change them."""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from collections.abc import Iterable
from time import time
from typing import Any, NamedTuple

from .._base.driver import BLOCKING, finish
from .._native import MOST_KEYS, Binding, Budget, Decision, Listing, Op, Policy, Pool
from .._stores.dispatch import run
from .._stores.notes import Notes, marks_of, read_description, store_mark
from .._stores.remote import RemoteStore
from .._stores.settings import Change, Setting, change_settings_in, copy_settings, settings_in
from .._stores.store import Filing, learning_in
from .keys import by_pool_hash, shown

#: After this, a host that has gone quiet has no busy keys.
_RECENT_SECONDS = 300
NO_COUNTS = (0,) * 6


class Busy(NamedTuple):
    shown: str
    #: Encoded, or a stand-in for that.
    key: bytes
    allowed: int
    refused: int


class Entry(NamedTuple):
    """One algorithm and period of one name, as one host has it."""

    name: str
    policy: Policy
    notes: Notes
    #: As `Listing.counts`.
    counts: tuple[int, ...]
    busiest: list[Busy]
    #: What its place knows it by.
    handle: Any


class Place(ABC):
    #: What to tell an operator who has made a change here, if it will not last.
    warning = ""
    lists_stand_ins = True

    @abstractmethod
    def entries(self, with_busiest: bool) -> list[Entry]: ...

    @abstractmethod
    def settings(self) -> list[Setting]: ...

    @abstractmethod
    def change_settings(self, change: Change) -> None: ...

    @abstractmethod
    def budget(self, entry: Entry, policy: Policy | None = None) -> Budget:
        """With a `policy`, one that goes by it alone and by no setting."""

    @abstractmethod
    def keys(self, entry: Entry) -> Iterable[bytes]:
        """Stand-ins for all its live keys."""

    @abstractmethod
    def shown(self, setting: Setting) -> str:
        """An override's key."""


def ask(budget: Budget, op: Op, key: bytes, cost: int = 1, nanos: int = 0) -> list[Decision]:
    call = Binding([budget], budget.table, None, True).call(op, key, cost, nanos)
    return finish(run(BLOCKING, call))


def _described(text: str) -> tuple[Policy, Notes] | None:
    """None for what was being written as it was read, or is of a later release."""
    try:
        return read_description(text)
    except (ValueError, SyntaxError, AttributeError, TypeError):
        return None


class PoolPlace(Place):
    def __init__(self, pool: Pool, warning: str = "") -> None:
        self.pool, self.warning = pool, warning

    def entries(self, with_busiest: bool) -> list[Entry]:
        return [
            Entry(listing.name, *described, tuple(listing.counts), _busiest(listing), listing)
            for listing in self.pool.catalogue(with_busiest)
            if (described := _described(listing.description))
        ]

    def settings(self) -> list[Setting]:
        return settings_in(self.pool)

    def change_settings(self, change: Change) -> None:
        change_settings_in(self.pool, change)

    def budget(self, entry: Entry, policy: Policy | None = None) -> Budget:
        learns = entry.notes.adapts_from and not policy
        return Budget(
            policy or entry.policy,
            self.pool.listed_table(entry.handle),
            None,
            learning=learning_in(self.pool, entry.name, entry.notes) if learns else None,
            marks=None if policy else marks_of(entry.name, entry.policy),
            is_by_route=entry.notes.per_route,
        )

    def keys(self, entry: Entry) -> Iterable[bytes]:
        return map(by_pool_hash, self.budget(entry).live_keys())

    def shown(self, setting: Setting) -> str:
        return shown(setting.label, None if setting.store else setting.key)


def _busiest(listing: Listing) -> list[Busy]:
    is_stand_in = "\tstore=" in listing.description
    return [
        Busy(
            shown(label, None if is_stand_in else own),
            by_pool_hash(own) if label[:1] == b"h" else label,
            *counts,
        )
        for label, own, *counts in listing.busiest
    ]


class RemotePlace(Place):
    def __init__(self, store: RemoteStore) -> None:
        self._store, self._catalogue = store, store._backend().catalogue
        self._stand_ins = Pool()
        self._keep(self._catalogue.change_settings(list))

    def _keep(self, settings: list[Setting]) -> None:
        self._settings = settings
        copy_settings(self._stand_ins, store_mark(self._store._url), settings)

    def entries(self, with_busiest: bool) -> list[Entry]:
        entries = []
        for handle, text, reported in self._catalogue.listed():
            description, _, name = text.partition("\n")
            figures = json.loads(reported or "{}")
            is_recent = with_busiest and time() - figures.get("at", 0) < _RECENT_SECONDS
            rows = [(it.encode("latin-1"), *rest) for it, *rest in figures.get("busiest", ())]
            busiest = [
                Busy(shown(label, None), label[:21] if label[:1] == b"h" else label, *counts)
                for label, *counts in rows * is_recent
            ]
            if described := _described(description):
                counts = tuple(figures.get("counts", NO_COUNTS))
                entries.append(Entry(name, *described, counts, busiest, handle))
        return entries

    def settings(self) -> list[Setting]:
        return self._settings

    def change_settings(self, change: Change) -> None:
        self._keep(self._catalogue.change_settings(change))

    def budget(self, entry: Entry, policy: Policy | None = None) -> Budget:
        store = self._store
        filing = Filing(f"{entry.policy.shape}/{entry.name}", entry.name, entry.policy)
        return Budget(
            policy or entry.policy,
            self._stand_ins.table(entry.handle, "", entry.policy, False, MOST_KEYS),
            None,
            store=store,
            stored=store._listed(filing, entry.handle),
            leasing=store._leasing(filing.at("an operator")),
            marks=None if policy else marks_of(entry.name, entry.policy, store._url),
            is_by_route=entry.notes.per_route,
        )

    def keys(self, entry: Entry) -> Iterable[bytes]:
        return set(self._catalogue.keys_of(self.budget(entry).stored))

    def shown(self, setting: Setting) -> str:
        return shown(setting.label, None)
