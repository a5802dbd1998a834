"""An SQLite store's work in one process: each call is a transaction around the native `step`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from sqlite3 import Connection
from typing import Any

from ..._base.driver import BLOCKING, Driver, T
from ..._base.lazy import load
from ..._native import Call, Decision, Part, fingerprint, step
from ..breaker import Breaker, Failure
from ..courier import Courier
from ..remote import Reply
from .catalogue import Catalogue
from .database import Database

#: After so many writes, so many keys are looked at, and deleted if they have recovered.
_WRITES_A_SWEEP, _KEYS_A_SWEEP = 64, 160
#: Of a batch in one transaction, during which other processes wait.
_CALLS_AT_ONCE = 500
_NOW = "CAST(strftime('%s') AS INTEGER)"


class SQLiteBackend:
    def __init__(self, database: Database, breaker: Breaker) -> None:
        self._database, self._breaker = database, breaker
        self._courier = Courier("sqlite", _do_each)
        # The first write sweeps, so that a program which makes only a few tidies up too.
        self._writes_to_sweep = 1
        self.catalogue = Catalogue(database, breaker, self._on_a_thread)

    async def decide(self, driver: Driver, call: Call) -> Reply:
        work = partial(self._transact, partial(self._step, call), call.takes)
        return work() if driver is BLOCKING else await self._on_a_thread(driver, work)

    async def take_many(self, driver: Driver, calls: Sequence[Call]) -> list[Reply]:
        replies: list[Reply] = []
        for start in range(0, len(calls), _CALLS_AT_ONCE):
            some = calls[start : start + _CALLS_AT_ONCE]
            work = partial(self._transact, partial(self._step_each, some), True)
            done = await self._on_a_thread(driver, work)
            replies += [done] * len(some) if isinstance(done, Failure) else done
        return replies

    async def change(self, driver: Driver, call: Call) -> dict[Part, Failure]:
        work = partial(self._transact, partial(self._step, call), True)
        done = await self._on_a_thread(driver, work) if call.parts else []
        return dict.fromkeys(call.parts, done) if isinstance(done, Failure) else {}

    def is_down(self, call: Call) -> bool:
        return self._breaker.outage is not None

    def tell(self, calls: Sequence[Call], *, quietly: bool) -> list[bool]:
        raise AssertionError("permits are kept in a segment, and not lent")

    def close(self) -> None:
        self._breaker.close()
        self._database.close()

    async def _on_a_thread(self, driver: Driver, work: Callable[[], T]) -> T:
        """For an event loop, since a file can be slow or locked."""
        if driver is BLOCKING:
            return work()
        future = load("asyncio").get_running_loop().create_future()
        self._courier.hand((work, future))
        result: T = await future
        return result

    def _transact(self, work: Callable[[Connection], T], writes: bool) -> T | Failure:
        if outage := self._breaker.outage:
            return outage
        result = self._database.transact(work, writes=writes)
        if not isinstance(result, Failure):
            self._breaker.has_answered = True
        elif result.is_outage:
            self._breaker.trip(result, partial(self._database.transact, _probe, writes=True))
        return result

    def _step_each(self, calls: Sequence[Call], connection: Connection) -> list[Reply]:
        return [self._step(call, connection) for call in calls]

    def _step(self, call: Call, connection: Connection) -> list[Decision]:
        names, states = [], []
        for part in call.parts:
            names.append(name := part.budget.stored.digest + fingerprint(part.key))
            row = connection.execute("SELECT state FROM keys WHERE name = ?", (name,)).fetchone()
            states.append(row[0] if row else b"")
        decisions, writes = step(call, states)
        for at, state, ends in writes:
            connection.execute("REPLACE INTO keys VALUES (?, ?, ?)", (names[at], state, ends))
            self._writes_to_sweep -= 1
        if self._writes_to_sweep <= 0 and writes:
            self._writes_to_sweep = _WRITES_A_SWEEP
            _sweep(connection)
        return decisions


def _do_each(jobs: list[tuple[Callable[[], object], Any]]) -> None:
    for work, future in jobs:
        if future.cancelled():
            continue
        try:
            outcome = partial(future.set_result, work())
        except Exception as error:
            outcome = partial(future.set_exception, error)
        with suppress(RuntimeError):  # The loop has closed.
            for _ in range(2):  # An interrupt in the first would leave the caller waiting.
                future.get_loop().call_soon_threadsafe(_unless_done, future, outcome)


def _unless_done(future: Any, outcome: Callable[[], object]) -> None:
    if not future.done():
        outcome()


def _sweep(connection: Connection) -> None:
    """It goes round the table, from where any process left off. That place has the empty name."""
    left_off = connection.execute("SELECT state FROM keys WHERE name = x''").fetchone()
    start = left_off[0] if left_off else b""
    following = "SELECT name FROM keys WHERE name > ? ORDER BY name LIMIT 1 OFFSET ?"
    [end] = connection.execute(following, (start, _KEYS_A_SWEEP)).fetchone() or [b""]
    recovered = f"DELETE FROM keys WHERE name > ? AND name <= ? AND ends <= {_NOW}"
    connection.execute(recovered, (start, end or b"\xff"))
    if end != start:
        connection.execute("REPLACE INTO keys VALUES (x'', ?, 0)", (end,))


def _probe(connection: Connection) -> None:
    """A write, because a full or read-only file can still be read."""
    connection.execute("REPLACE INTO keys VALUES (x'00', randomblob(8), 0)")
