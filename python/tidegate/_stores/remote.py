"""What every store on another host does, whichever server that is: outages and refusals."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable, Coroutine, Iterable, Sequence
from functools import partial
from os import getpid
from typing import Any, NamedTuple, Protocol

from .._base.driver import AWAITING, BLOCKING, Driver, T, finish, running_trio
from .._native import (
    FOREVER,
    Call,
    Decision,
    Leases,
    Op,
    Part,
    Refusals,
    StoreUnavailable,
    Table,
    draw,
    errands_before,
)
from .breaker import Failure
from .debts import Debts
from .dispatch import revoke_here, run
from .fallback import decide_without_store, stand_in_receipt
from .groups import GroupOf, run_in_groups
from .liaison import Courier, Liaison, Stored
from .prepaid import return_open_lots, run_errands
from .settings import Change, Setting
from .store import Filing, LocalStore, Store

#: The argument is how long a refund or reset on another host can go unnoticed, in seconds.
RECENT_REFUSALS = Refusals(0.25)


class Split(NamedTuple):
    """The answer to a call that was not run, because it is atomic only in these groups."""

    group_of: GroupOf


Reply = list[Decision] | Failure | Split


class Catalogue(Courier, Protocol):
    """An operator's side of what hosts report. Each method may raise `StoreUnavailable`."""

    def listed(self) -> list[tuple[bytes, str, bytes]]:
        """For each host's entry, the oldest first: what `_listed` takes, its text and figures."""

    def change_settings(self, change: Change) -> list[Setting]:
        """Returns them as they then are."""

    def keys_of(self, stored: Any) -> Iterable[bytes]:
        """The fingerprints of a limit's keys. Some may come more than once."""


class Backend(Protocol):
    """One process's way to the server. With the blocking driver, its coroutines never suspend."""

    @property
    def catalogue(self) -> Catalogue: ...

    async def decide(self, driver: Driver, call: Call) -> Reply:
        """Answer a `PEEK` or a `TAKE`, which spends on every part or on none."""

    async def take_many(self, driver: Driver, calls: Sequence[Call]) -> list[Reply]:
        """`decide` for each in order, in as few round trips as may be."""

    async def change(self, driver: Driver, call: Call) -> dict[Part, Failure]:
        """Carry out any other call, and return the parts that failed."""

    def is_down(self, call: Call) -> bool:
        """Whether a server that it needs is known to be in an outage."""

    def tell(self, calls: Sequence[Call], *, quietly: bool) -> list[bool]:
        """Send the news of each call's leases, and say whether it arrived."""

    def close(self) -> None: ...


class RemoteStore(Store):
    """A subclass fills in the first methods. This host keeps a stand-in for each limit."""

    #: What reaches it, but for a login.
    _url: str
    #: Where its stand-ins are, if not in the server's own segment.
    _stand_ins: LocalStore | None = None
    #: Whether an `AllOf` that a member in memory refuses leaves it alone. Otherwise it is asked
    #: too, for the longest wait.
    _is_spared_refusals = False
    #: Whether a hot key's units are bought ahead.
    _prepays = False

    def _open(self) -> Backend:
        raise NotImplementedError

    def _stored(self, filing: Filing, table: Table, former_identity: str | None) -> Stored:
        raise NotImplementedError

    def _listed(self, filing: Filing, handle: bytes) -> Stored:
        """`_stored` for an operator, who knows a limit only from the catalogue."""
        raise NotImplementedError

    def _for_an_operator(self) -> RemoteStore:
        """The same store, but patient, and with no fallback."""
        raise NotImplementedError

    def _segments_beside(self) -> list[Any]:
        """The files in which this host has those of its limits that need not last."""
        return []

    def _leasing(self, filing: Filing) -> tuple[int, int, int, bool] | None:
        """How it lends permits: see `Leasing` in src/python/leases.rs."""
        return None

    def __init__(self, label: str, on_error: str) -> None:
        self._label = label
        self._on_error = on_error
        self._start_backend()

    def _start_backend(self) -> None:
        if getattr(self, "_pid", None) != getpid():
            self._debts = Debts()
        self._pid, self._current = getpid(), self._open()
        self._liaison = Liaison(self._current.catalogue, self._url)
        self._end_backend = weakref.finalize(self, _close, self._pid, self._current, self._liaison)
        self._end_backend.atexit = False

    def _on_recovery(self) -> Callable[[], None]:
        """For a backend's breakers, which must not keep the store alive."""
        return partial(_recovered, weakref.ref(self))

    def _backend(self) -> Backend:
        # Checked on each call, because uWSGI forks without running Python's hooks.
        if self._pid != getpid():
            self.close()
        return self._current

    def close(self) -> None:
        """Close the connections now, rather than when the store is collected. Use reopens them."""
        if self._pid == getpid():
            return_open_lots()
        end_backend = self._end_backend
        self._start_backend()
        end_backend()

    async def _run(self, driver: Driver, call: Call) -> list[Decision]:
        if "trio" in sys.modules and driver is AWAITING and running_trio():
            return await _on_a_thread(self._run(BLOCKING, call))
        if not call.decides:
            return await self._change(driver, call)
        backend, liaison, parts = self._backend(), self._liaison, call.parts
        if liaison.is_stale():
            await liaison.poll(driver, parts)
        if call.is_off:
            decisions = call.decide_by_rule(True, 0)
        else:
            decisions = draw(call) or (not call.turn and RECENT_REFUSALS.recall(call)) or []
        if not decisions and (errands := errands_before(call, not call.turn)):
            await run_errands(driver, backend, errands)
            decisions = draw(call) or []
        if not decisions:
            if call.must_last and not backend.is_down(call):
                await self._debts.pay_for(driver, backend.change, call)
            reply = await backend.decide(driver, call)
            if isinstance(reply, list):
                call.mirror(reply)
                # What the store lacks may have come into stock while this call was away.
                decisions = reply if all(reply) else draw(call) or reply
            else:
                decisions = await self._recover(driver, call, reply)
            RECENT_REFUSALS.note(call, decisions)
        liaison.note(parts)
        return decisions

    async def _take_many(self, driver: Driver, calls: Sequence[Call]) -> list[Reply]:
        if driver is AWAITING and running_trio():
            return await _on_a_thread(self._take_many(BLOCKING, calls))
        backend, liaison = self._backend(), self._liaison
        if liaison.is_stale():
            await liaison.poll(driver, calls[0].parts)
        for call in calls if calls[0].must_last else ():
            if not backend.is_down(call):
                await self._debts.pay_for(driver, backend.change, call)
        replies = await backend.take_many(driver, calls)
        liaison.note(calls[0].parts)
        for at, (call, reply) in enumerate(zip(calls, replies, strict=True)):
            if isinstance(reply, list):
                call.mirror(reply)
            else:
                reply = replies[at] = await self._recover(driver, call, reply)
            RECENT_REFUSALS.note(call, reply)
        return replies

    async def _recover(self, driver: Driver, call: Call, reply: Failure | Split) -> list[Decision]:
        """Decide a call that the server did not."""
        if isinstance(reply, Split):
            return await run_in_groups(run, driver, call, reply.group_of)
        if not call.is_lenient:
            self._raise_unless_ridden_out(reply)
        decisions = decide_without_store(self._on_error, call)
        if call.takes and all(decisions):
            spent = (
                part for part, it in zip(call.parts, decisions, strict=True) if not it._is_lenient
            )
            self._debts.incur(call, spent, maybe_ran=reply.maybe_ran)
        return decisions

    async def _change(self, driver: Driver, call: Call) -> list[Decision]:
        call, remote = call.let_go(), []
        for part in call.parts:
            if call.op != Op.REVOKE or (receipt := stand_in_receipt(part)) is None:
                remote.append(part)
            else:
                revoke_here(call, part.costing(part.cost, receipt))
                self._debts.forgive([part] if receipt else [])
        try:
            await self._close_stocks(driver, call)
            failures = await self._backend().change(driver, call.replace(parts=remote))
            await self._close_stocks(driver, call)  # Another caller may have bought meanwhile.
        except BaseException:
            call.abandon()
            raise
        finally:
            RECENT_REFUSALS.overrule(call)
        if call.op != Op.REVOKE:
            for failure in failures.values():
                self._raise_unless_ridden_out(failure)
            for part, failure in failures.items() if call.op == Op.CHARGE else ():
                self._debts.incur(call, [part], maybe_ran=failure.maybe_ran)
            if call.op == Op.RESET:
                self._debts.forgive(part.costing(FOREVER) for part in call.parts)
            elif call.op == Op.REFUND:
                self._debts.forgive(failures)
            if self._on_error == "local":
                # A pause holds on this host through a later outage, and a reset ends it here too.
                is_copied = call.op in (Op.PAUSE, Op.UNPAUSE, Op.RESET)
                (call if is_copied else call.replace(parts=[*failures])).run_here()
        self._liaison.note(call.parts)
        if call.op not in (Op.CHARGE, Op.PAUSE):
            call.wake_waiters()
        return []

    async def _close_stocks(self, driver: Driver, change: Call) -> None:
        if errands := errands_before(change, False):
            await run_errands(driver, self._backend(), errands)

    def _raise_unless_ridden_out(self, failure: Failure) -> None:
        if not failure.is_outage or self._on_error == "raise":
            problem = "is unavailable" if failure.is_outage else "cannot be used as it is set up"
            raise StoreUnavailable(f"{self._label} {problem}: {failure.reason}")


async def _on_a_thread(blocking: Coroutine[Any, Any, T]) -> T:
    """For Trio. Shielded, so that no permit is lost: the store's timeout bounds the wait."""
    trio = running_trio()
    with trio.CancelScope(shield=True):
        result: T = await trio.to_thread.run_sync(finish, blocking)
    return result


def _recovered(reference: weakref.ref[RemoteStore]) -> None:
    Leases.renew_all()
    if store := reference():
        backend = store._backend()
        finish(store._debts.pay_all(BLOCKING, backend.change, backend.is_down))


def _close(pid: int, backend: Backend, liaison: Liaison) -> None:
    if pid == getpid():  # In a forked child, its event loops and threads are the parent's.
        liaison.close()
        backend.close()
