"""What every store is, and the one that stays in this process."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple, NoReturn
from weakref import WeakSet

from .._native import MOST_KEYS, Budget, Policy, Pool, Table
from .notes import Notes, describe, listed_name

DEFAULT_MAX_KEYS = 4_000_000


class Filing(NamedTuple):
    """What a store is told about a limit."""

    identity: str
    #: For the catalogue, which leaves out a limit that has none.
    name: str | None = None
    policy: Policy | None = None
    is_manual: bool = False
    notes: Notes = Notes()
    #: The methods and routes that this process has served, if keys are counted by route.
    routes: Collection[tuple[str, str]] = ()

    def at(self, namespace: object) -> Filing:
        """For a table that stands in for the one in another store."""
        return self._replace(identity=f"{self.identity}@{namespace}")


class Store:
    """The base type of `MemoryStore`, `SharedStore`, `SQLiteStore` and `RedisStore`."""

    #: Tells this store's limits from those of the same name elsewhere. Holds no secret.
    _namespace: str

    def _check_automatic_name(self) -> None:
        """Raise if a limiter that the user did not name may not live here."""


class LocalStore(Store):
    def __init__(self, max_keys: int) -> None:
        if isinstance(max_keys, bool) or not isinstance(max_keys, int | float):
            raise TypeError(f"max_keys must be a whole number, not {type(max_keys).__name__}")
        if not 1 <= max_keys <= MOST_KEYS or max_keys % 1:
            raise ValueError(f"max_keys must be a whole number from 1 to {MOST_KEYS:,}")
        self._max_keys = int(max_keys)
        LOCAL_STORES.add(self)

    def _pools(self) -> list[Pool]:
        """Those that it has limits in."""
        raise NotImplementedError

    def _table(self, filing: Filing) -> tuple[Table, bool]:
        """A limit's table, and whether it falls short of this store's reach."""
        raise NotImplementedError

    def _migrate(self, former_identity: str | None, budget: Budget, filing: Filing) -> None:
        """Give a budget what an earlier release stored for it."""

    def _table_in(self, pool: Pool, filing: Filing) -> Table:
        identity = filing.identity.encode(errors="surrogatepass")
        name, policy = filing.name, filing.policy
        text = f"{describe(policy, filing.notes)}\n{listed_name(name)}" if name and policy else ""
        return pool.table(identity, text, policy, filing.is_manual, self._max_keys)


LOCAL_STORES: WeakSet[LocalStore] = WeakSet()


class MemoryStore(LocalStore):
    """State in this process only. Limiters with one name share it."""

    def __init__(self, *, max_keys: int = DEFAULT_MAX_KEYS) -> None:
        super().__init__(max_keys)
        self._namespace = f"memory:{id(self)}"
        self._pool = Pool()

    def _table(self, filing: Filing) -> tuple[Table, bool]:
        return self._table_in(self._pool, filing), False

    def _pools(self) -> list[Pool]:
        return [self._pool]

    def __repr__(self) -> str:
        return f"MemoryStore(max_keys={self._max_keys})"

    def __reduce__(self) -> NoReturn:
        raise TypeError("a MemoryStore belongs to one process and cannot be pickled")


def learning_in(pool: Pool, name: str, notes: Notes, is_manual: bool = False) -> tuple[Table, int]:
    """Where a limit that adapts keeps what it has learnt, and its least value."""
    identity = f"learnt/{is_manual}/{name}".encode(errors="replace")
    return pool.table(identity, "", None, is_manual, DEFAULT_MAX_KEYS), notes.adapts_from


def checked_name(name: object) -> str:
    if not isinstance(name, str):
        raise TypeError(f"name must be a str, not {type(name).__name__}")
    if not name:
        raise ValueError("name must not be empty")
    return name
