"""One policy, and where its state lives."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from types import CodeType
from typing import Any, NamedTuple

from .._native import Budget, Owner, Policy, rebind_all
from .._stores.host.server import settle_server
from .._stores.host.store import SERVER_STORE
from .._stores.notes import Notes, policy_repr
from .._stores.store import LocalStore, MemoryStore, Store, checked_name
from .._stores.urls import as_store
from .clock import ManualClock
from .settings import PROCESS, default_store

_NO_NOTES = Notes()


class Placement(NamedTuple):
    """With no name, the state is the object's own."""

    name: str | None = None
    automatic: bool = False
    store: Store | None = None
    clock: ManualClock | None = None
    #: The automatic name under which an earlier release may have stored it.
    former: str | None = None

    @classmethod
    def given(cls, name: object, store: object, clock: object) -> Placement:
        """What a constructor's keywords ask for."""
        if clock is not None and not isinstance(clock, ManualClock):
            raise TypeError(f"clock must be a ManualClock, not {type(clock).__name__}")
        return cls(None if name is None else checked_name(name), False, as_store(store), clock)

    @property
    def confined(self) -> bool:
        """Whether the state stays in this process wherever the limiter is declared."""
        return isinstance(self.store, MemoryStore) if self.store else self.clock is not None

    @property
    def given_name(self) -> str | None:
        return None if self.automatic else self.name

    @property
    def home(self) -> Store | None:
        """The store that holds the state, or None if the object holds it itself."""
        if self.name is None:
            return None
        return self.store or (self.clock._store if self.clock else default_store())

    def over(self, fallback: Placement) -> Placement:
        return self._replace(store=self.store or fallback.store, clock=self.clock or fallback.clock)

    def checked(self) -> Placement:
        """Fail at start-up, not at the first call, if the store cannot take this name."""
        if self.name is not None and not self.confined:
            settle_server()
            if self.automatic:
                (self.store or default_store())._check_automatic_name()
                PROCESS.has_automatic_names |= self.store is None
        return self


class Member:
    """A limiter has one, and an `AllOf` those of its limiters. Only this package moves one."""

    __slots__ = (
        "budget",
        "filed_as",
        "is_alone",
        "made_in",
        "notes",
        "owner",
        "placement",
        "policy",
        "routes",
    )

    def __init__(self, policy: Policy, placement: Placement, notes: Notes = _NO_NOTES) -> None:
        self.policy = policy
        self.placement = placement.checked()
        self.owner = Owner()
        #: The state that a call last looked up, and its identity then.
        self.budget: Budget | None = None
        self.filed_as = ""
        #: Whether it is private, and found no segment to live in.
        self.is_alone = False
        #: The function that made it at start-up, until it is handed on.
        self.made_in: CodeType | None = None
        self.notes = notes
        self.routes: Collection[tuple[str, str]] = ()

    def annotate(self, **notes: Any) -> None:
        """Tell the catalogue how it is used."""
        before, self.notes = self.notes, self.notes._replace(**notes)
        if self.budget and before != self.notes:
            rebind_all()

    def move(self, placement: Placement) -> None:
        before, self.placement = self.placement, placement.checked()
        if before[:-1] != placement[:-1] and (self.budget or PROCESS.switched_off):
            rebind_all()

    @property
    def home(self) -> Store | None:
        """A limit that adapts measures what this server sees, so it stays on this host."""
        store = self.placement.home
        is_far = store is not None and not isinstance(store, LocalStore)
        return (
            SERVER_STORE if is_far and (self.notes.adapts_from or self.policy.is_learnt) else store
        )

    @property
    def identity(self) -> str:
        """What a store files it under. Amounts are left out, so that they can change."""
        name = self.placement.name
        return f"own/{self.owner.identity}" if name is None else self._identity_as(name)

    @property
    def former_identity(self) -> str | None:
        name = self.placement.given_name or self.placement.former
        return name and self._identity_as(name)

    def _identity_as(self, name: str) -> str:
        # A manual clock's readings mean nothing on the system clock.
        clock = ":manual" if self.placement.clock else ""
        kind = ":adaptive" if self.notes.adapts_from else self.notes.follows
        return f"{self.policy.shape}{kind}{clock}/{name}"

    def __repr__(self) -> str:
        policy = policy_repr(self.policy, self.notes)
        if (store := self.home) is None:
            return f"<{policy}, private>"
        where = "this server's workers" if store is SERVER_STORE else repr(store)
        return f"<{policy}, shared as {self.placement.name!r} by {where}>"

    def __reduce__(self) -> tuple[Any, ...]:
        store = self.placement.home
        if store is None or isinstance(store, MemoryStore):
            raise TypeError(
                f"cannot pickle {self!r}: a copy would be a second budget. "
                "Declare it at module level, or give it a name and a store that processes share"
            )
        # Another process may not have called `configure` as this one has.
        own = self.placement.store if store is SERVER_STORE else store
        return Member, (self.policy, self.placement._replace(store=own), self.notes)


#: A limiter's members, each with the label that mappings know it by.
Members = Sequence[tuple[str | None, Member]]
