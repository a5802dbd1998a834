"""What passes between a process and a remote store apart from calls.

Up go the limits in use, with this host's counts and busiest keys. Down come operators' settings.
A thread does both while there are calls, and for a while after.
"""

from __future__ import annotations

import atexit
import json
import os
import weakref
from base64 import urlsafe_b64encode
from collections.abc import Collection, Iterable, Sequence
from functools import partial
from heapq import nlargest
from itertools import chain
from threading import Lock
from time import sleep, time
from typing import NamedTuple, Protocol

from .._base.driver import BLOCKING, Driver, finish, in_background
from .._native import Budget, Listing, Part, Pool, Table, real_nanos, sha256
from .notes import describe, listed_name, store_mark
from .settings import Setting, copy_settings
from .store import Filing

_SECOND = 10**9
_TICK_SECONDS = 0.25
_POLL_NANOS, _STALE_NANOS = 400_000_000, 900_000_000
_REPORT_NANOS = _SECOND
_LINGER_NANOS = 30 * _SECOND
_EXTRA_STAY_SECONDS, _LONGEST_HOST_STAY_SECONDS = 600, 3600
DIGEST_BYTES = 12
#: A key is reported if it is among so many, or has this share of the calls or of the refusals.
_TOP_KEYS, _LEAST_SHARE = 20, 0.003


class Stored:
    """What a `Budget` keeps as `stored`. `table` is its stand-in, or None for an operator's."""

    def __init__(
        self,
        digest: bytes,
        filing: Filing,
        table: Table | None = None,
        former_identity: str | None = None,
    ) -> None:
        self.digest, self.filing, self.table = digest, filing, table
        self.former_identity = former_identity
        #: For a quota, where this host counts what it has yet to charge.
        self.owed: Budget | None = None


def digest_of(filing: Filing) -> bytes:
    return urlsafe_b64encode(sha256(filing.identity.encode(errors="surrogatepass"))[:9])


class Report(NamedTuple):
    """One host's news of one limit."""

    #: The limit's digest, and then the host's mark in hex.
    source: bytes
    #: For how many seconds it is listed.
    stay: int
    #: Each a description, a newline and the name. The first is its own, and the rest its routes'.
    texts: list[str]
    figures: bytes


class Courier(Protocol):
    async def read_settings(
        self, driver: Driver, known: bytes | None, quietly: bool
    ) -> tuple[bytes, list[Setting] | None] | None:
        """Their version, and them unless that is `known`. None if the store does not answer."""

    def report(self, reports: Sequence[Report]) -> bool:
        """Quietly. False if they did not arrive."""


class Liaison:
    def __init__(self, courier: Courier, url: str) -> None:
        self._courier, self._mark, self._pid = courier, store_mark(url), os.getpid()
        self._version: bytes | None = None
        self._polled_at = -_STALE_NANOS
        self._pools: dict[int, Pool] = {}
        #: The limits that have had calls since the last tick, and when earlier calls were noticed.
        self._called: set[Stored] = set()
        self._unreported: dict[Stored, int] = {}
        self._thread_runs = Lock()
        self._is_closed = False
        _liaisons.add(self)

    def is_stale(self) -> bool:
        return real_nanos() - self._polled_at > _STALE_NANOS

    async def poll(
        self, driver: Driver, parts: Collection[Part] = (), quietly: bool = False
    ) -> bool:
        """Bring the stand-ins' settings up to date. In an outage they stay as they are."""
        self._serve(part.budget.stored for part in parts)
        asked_at = real_nanos()
        answer = await self._courier.read_settings(driver, self._version, quietly)
        if answer and answer[1] is not None:
            for pool in [*self._pools.values()]:
                copy_settings(pool, self._mark, answer[1])
            self._version = answer[0]
        self._polled_at = asked_at if answer else real_nanos()
        return answer is not None

    def note(self, parts: Collection[Part]) -> None:
        for part in parts:
            self._called.add(part.budget.stored)
        if not (self._thread_runs.locked() or self._is_closed) and any(
            part.budget.stored.table for part in parts
        ):
            in_background("liaison", partial(_run, weakref.ref(self)))

    def close(self) -> None:
        self._is_closed = True

    def _report(self, interval: int) -> bool:
        """A limit waits a tick, for its latest calls to be counted. One worker reports for all."""
        reports: dict[Stored, list[Report]] = {}
        for stored, since in [*self._unreported.items()]:
            assert stored.table
            reported_at = stored.table.claim_report(interval)
            if reported_at is None and (listing := stored.table.listing()):
                reports[stored] = _reports_of(stored, stored.table, listing)
            elif reported_at is None or (reported_at > since and not stored.filing.routes):
                self._unreported.pop(stored, None)
        is_sent = not reports or self._courier.report([*chain(*reports.values())])
        for stored in reports:
            self._unreported.pop(stored, None)
        return is_sent

    def _notice_calls(self) -> bool:
        called, self._called, now = self._called, set(), real_nanos()
        self._unreported.update((stored, now) for stored in called if stored.table)
        self._serve(called)
        return bool(called)

    def _serve(self, limits: Iterable[Stored]) -> None:
        """A pool that is new gets the settings at the next poll."""
        for pool in (stored.table.pool for stored in limits if stored.table):
            if self._pools.setdefault(pool.id, pool) is pool:
                self._version = None


_liaisons: weakref.WeakSet[Liaison] = weakref.WeakSet()


def _run(reference: weakref.ref[Liaison]) -> None:
    """It holds its liaison weakly, so that a store which is dropped closes its connections."""
    if not (liaison := reference()) or not (running := liaison._thread_runs).acquire(False):
        return
    try:
        pid, called_at = liaison._pid, real_nanos()
        # Under gevent this is a greenlet, which a fork copies.
        while liaison and not liaison._is_closed and os.getpid() == pid:
            is_reached = liaison._report(_REPORT_NANOS)
            if is_reached and real_nanos() - liaison._polled_at > _POLL_NANOS:
                is_reached = finish(liaison.poll(BLOCKING, quietly=True))
            if liaison._notice_calls():
                called_at = real_nanos()
            elif not is_reached or real_nanos() - called_at > _LINGER_NANOS:
                return
            del liaison
            sleep(_TICK_SECONDS)
            liaison = reference()
    finally:
        running.release()


@atexit.register
def _report_the_rest() -> None:
    for liaison in [*_liaisons]:
        if liaison._pid == os.getpid() and not liaison._is_closed:
            liaison._notice_calls()
            liaison._report(0)


def _reports_of(stored: Stored, table: Table, listing: Listing) -> list[Report]:
    """A limit stays listed while it may have keys. Hosts come and go, so their figures do not."""
    filing, busiest = stored.filing, listing.busiest
    assert filing.policy and filing.name
    allowed, refused = sum(row[2] for row in busiest), sum(row[3] for row in busiest)
    chosen = {
        *nlargest(_TOP_KEYS, busiest, key=lambda row: row[2] + row[3]),
        *nlargest(_TOP_KEYS, busiest, key=lambda row: row[3]),
        *(row for row in busiest if row[2] + row[3] > _LEAST_SHARE * (allowed + refused)),
        *(row for row in busiest if row[3] > _LEAST_SHARE * refused),
    }
    rows = [[label.decode("latin-1"), *counts] for label, _, *counts in chosen]
    figures = {"at": round(time()), "counts": listing.counts, "busiest": rows}
    routes = (filing.notes._replace(route=" ".join(route)) for route in [*filing.routes])
    name = listed_name(filing.name)
    texts = [f"{describe(filing.policy, notes)}\n{name}" for notes in (filing.notes, *routes)]
    period, source = (
        filing.policy.period_nanos // _SECOND,
        b"%b%016x" % (stored.digest, table.pool.host_mark),
    )
    stay = min(period, _LONGEST_HOST_STAY_SECONDS) + _EXTRA_STAY_SECONDS
    own = Report(source, stay, texts, json.dumps(figures).encode())
    if period <= _LONGEST_HOST_STAY_SECONDS or filing.notes.is_gate:
        return [own]
    return [own, Report(b"%b%016x" % (stored.digest, 0), period + _EXTRA_STAY_SECONDS, texts, b"")]
