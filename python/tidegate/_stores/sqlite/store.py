"""The public store."""

from __future__ import annotations

import os
from functools import lru_cache
from typing import Any, Literal
from urllib.parse import parse_qsl, quote, unquote

from ..._base.types import Duration
from ..._native import StoreUnavailable, Table
from ..breaker import Breaker
from ..host import visits
from ..host.segments import BESIDE_A_FILE
from ..host.store import HostStore
from ..liaison import Stored, digest_of
from ..options import checked_options
from ..remote import RemoteStore
from ..store import DEFAULT_MAX_KEYS, Filing
from .backend import SQLiteBackend
from .database import Database

_DEFAULT_TIMEOUT_SECONDS, _OPERATOR_SECONDS = 1.0, 5.0


class SQLiteStore(RemoteStore):
    """State in a file, for every process on this host. It survives `kill -9` and a reboot.

    `timeout` (1 s) is the most that a call waits for a locked file. While the file is locked, full
    or read-only, `on_error` decides: "local" (the default) enforces the same limit in memory.
    """

    _is_spared_refusals = True

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        timeout: Duration | None = None,
        on_error: Literal["local", "allow", "deny", "raise"] | None = None,
    ) -> None:
        if not isinstance(path, str | os.PathLike):
            raise TypeError(f"path must be a str or a Path, not {type(path).__name__}")
        arguments = {"timeout": timeout, "on_error": on_error}
        given = {name: value for name, value in arguments.items() if value is not None}
        path, in_url = os.fspath(path), dict[str, str]()
        if path.strip().lower().startswith("sqlite:"):
            path, in_url = _from_url(path.strip())
        if path.strip() in ("", ":memory:"):
            raise ValueError("an SQLiteStore needs a file. For memory, use MemoryStore()")
        self._path = os.path.realpath(os.path.expanduser(path))
        self._given = checked_options(in_url, given)
        self._namespace = self._url = f"sqlite:///{quote(os.fsencode(self._path))}"
        self._stand_ins = HostStore(BESIDE_A_FILE + self._path, DEFAULT_MAX_KEYS)
        super().__init__(f"The SQLite file {self._path}", self._given.get("on_error", "local"))

    def _open(self) -> SQLiteBackend:
        database = Database(self._path, self._given.get("timeout", _DEFAULT_TIMEOUT_SECONDS))
        return SQLiteBackend(database, Breaker(self._label, self._on_error, self._on_recovery()))

    def _stored(self, filing: Filing, table: Table, former_identity: str | None) -> Stored:
        return Stored(digest_of(filing), filing, table)

    def _listed(self, filing: Filing, handle: bytes) -> Stored:
        return Stored(handle, filing)

    def _for_an_operator(self) -> SQLiteStore:
        if not os.path.exists(self._path):
            raise StoreUnavailable(f"there is no file {self._path}")
        return SQLiteStore(self._path, timeout=_OPERATOR_SECONDS, on_error="raise")

    def _segments_beside(self) -> list[Any]:
        return visits.of_store(BESIDE_A_FILE + self._path)

    def __repr__(self) -> str:
        options = "".join(f", {name}={value!r}" for name, value in self._given.items())
        return f"SQLiteStore({self._path!r}{options})"

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self._path, *map(self._given.get, ("timeout", "on_error")))


@lru_cache(maxsize=32)
def _unpickled(path: str, timeout: float | None, on_error: Any) -> SQLiteStore:
    return SQLiteStore(path, timeout=timeout, on_error=on_error)


def _from_url(url: str) -> tuple[str, dict[str, str]]:
    place, _, query = url.partition(":")[2].partition("?")
    if not place.startswith("///"):
        raise ValueError("an SQLite URL is sqlite:///relative.db or sqlite:////absolute.db")
    options = {name.strip().lower(): value for name, value in parse_qsl(query, True)}
    if unknown := options.keys() - {"timeout", "on_error"}:
        raise ValueError(f"an SQLite URL takes timeout and on_error, and not {min(unknown)!r}")
    return unquote(place[3:], errors="surrogateescape"), options
