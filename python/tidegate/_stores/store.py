"""What every store is, and the one that stays in this process."""

from __future__ import annotations

from typing import NoReturn

from .._native import MOST_KEYS, Table

DEFAULT_MAX_KEYS = 4_000_000


class Store:
    """The base type of `MemoryStore`, `SharedStore` and `RedisStore`."""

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

    def _table(self, identity: str) -> tuple[Table, bool]:
        """The table of that identity, and whether it falls short of this store's reach."""
        raise NotImplementedError


class MemoryStore(LocalStore):
    """State in this process only. Limiters with one name share it."""

    def __init__(self, *, max_keys: int = DEFAULT_MAX_KEYS) -> None:
        super().__init__(max_keys)
        self._namespace = f"memory:{id(self)}"
        self._tables: dict[str, Table] = {}

    def _table(self, identity: str) -> tuple[Table, bool]:
        return self._tables.setdefault(identity, Table(identity, self._max_keys)), False

    def __repr__(self) -> str:
        return f"MemoryStore(max_keys={self._max_keys})"

    def __reduce__(self) -> NoReturn:
        raise TypeError("a MemoryStore belongs to one process and cannot be pickled")


def checked_name(name: object) -> str:
    if not isinstance(name, str):
        raise TypeError(f"name must be a str, not {type(name).__name__}")
    if not name:
        raise ValueError("name must not be empty")
    return name
