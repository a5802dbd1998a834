"""What operators see and set in a file: the limits in use, their figures, and the settings."""

from __future__ import annotations

import os
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from sqlite3 import Connection
from typing import Any

from ..._base.driver import Driver, T
from ..._native import StoreUnavailable, calendar_nanos
from .. import settings as stored_settings
from ..breaker import Breaker, Failure
from ..liaison import DIGEST_BYTES, Report, Stored
from ..settings import Change, Setting
from .database import Database


class Catalogue:
    def __init__(
        self, database: Database, breaker: Breaker, run: Callable[[Driver, Any], Awaitable[Any]]
    ) -> None:
        self._database, self._breaker, self._run = database, breaker, run

    async def read_settings(
        self, driver: Driver, known: bytes | None, quietly: bool
    ) -> tuple[bytes, list[Setting] | None] | None:
        def read(connection: Connection) -> tuple[bytes, list[Setting] | None]:
            query = "SELECT version, CASE WHEN version IS NOT ? THEN settings END FROM settings"
            [(version, data)] = connection.execute(query, (known,))
            return version, None if data is None else stored_settings.unpack(data, calendar_nanos())

        def look() -> Any:
            self._database.close_if_replaced()
            return self._database.transact(read, writes=False)

        answer = self._breaker.outage or await self._run(driver, look)
        return None if isinstance(answer, Failure) else answer

    def report(self, reports: Sequence[Report]) -> bool:
        def write(connection: Connection) -> None:
            now = calendar_nanos() // 10**9
            for source, stay, texts, figures in reports:
                rows = [(source, text, now + stay) for text in texts]
                connection.executemany("REPLACE INTO limits VALUES (?, ?, ?)", rows)
                row = (source, figures, now + stay)
                connection.execute("REPLACE INTO figures VALUES (?, ?, ?)", row)
            for table in ("limits", "figures"):
                connection.execute(f"DELETE FROM {table} WHERE ends <= ?", (now,))

        return not (self._breaker.outage or self._database.transact(write, writes=True))

    def listed(self) -> list[tuple[bytes, str, bytes]]:
        query = "SELECT source, text, figures FROM limits JOIN figures USING (source)"
        query += " WHERE limits.ends > ? ORDER BY limits.rowid"
        rows = self._ask(lambda it: it.execute(query, (calendar_nanos() // 10**9,)).fetchall())
        # A host's figures go with only one of its entries for a limit.
        unused = {source: figures for source, _, figures in rows}
        return [(source[:DIGEST_BYTES], text, unused.pop(source, b"")) for source, text, _ in rows]

    def change_settings(self, change: Change) -> list[Setting]:
        return self._ask(partial(_change_settings, change), writes=True)

    def keys_of(self, stored: Stored) -> list[bytes]:
        query = "SELECT name FROM keys WHERE name > ? AND name < ?"
        span = stored.digest, stored.digest + b"\xff"
        rows = self._ask(lambda connection: connection.execute(query, span).fetchall())
        return [name[DIGEST_BYTES:] for (name,) in rows]

    def _ask(self, work: Callable[[Connection], T], *, writes: bool = False) -> T:
        if isinstance(result := self._database.transact(work, writes=writes), Failure):
            raise StoreUnavailable(f"cannot use {self._database.path}: {result.reason}")
        return result


def _change_settings(change: Change, connection: Connection) -> list[Setting]:
    [(data,)], now = connection.execute("SELECT settings FROM settings"), calendar_nanos()
    if (after := change(before := stored_settings.unpack(data, now))) != before:
        row = os.urandom(8), stored_settings.pack(after, now)
        connection.execute("UPDATE settings SET version = ?, settings = ?", row)
    return after
