"""A store's work in one process: every call, as one body for sync and async callers."""

from __future__ import annotations

import os
from time import monotonic
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

from redis.crc import key_slot

from .._compose import run_in_groups
from .._errors import StoreUnavailable
from .._native import FOREVER, Op, run_local, wake_waiters
from . import _fallback
from ._call import Call
from ._failures import SLOT_IS_SPLIT, Failure
from ._leases import Ledger
from ._pipeline import Pipelines
from ._refusals import Refusals
from ._transport import MOST_UNDER_WAY, Transport

if TYPE_CHECKING:
    from asyncio import Future
    from collections.abc import Callable, Hashable, Sequence

    from .._native import Decision
    from .._types import Part
    from ._address import Address
    from ._options import Options

_PEEK, _TAKE = Op.PEEK, Op.TAKE

# Stores on one Redis share these, so that one can release or refund what another took.
_ledgers: WeakValueDictionary[tuple[int, str], Ledger] = WeakValueDictionary()
_refusals: WeakValueDictionary[tuple[int, str], Refusals] = WeakValueDictionary()


def _slot_of(part: Part) -> int:
    return key_slot(part[0].remote.name_of(part[1]))


class Session:
    """With `blocking`, its coroutines never suspend."""

    def __init__(self, address: Address, options: Options) -> None:
        self.pid = os.getpid()
        self._label = str(address)
        self.ledger = _ledgers.setdefault((self.pid, self._label), Ledger())
        self.refusals = _refusals.setdefault((self.pid, self._label), Refusals())
        self._on_error = options.on_error
        self._uses_stand_in = options.on_error == "local"
        self._is_cluster = address.kind == "cluster"
        self._transport = Transport(address, options, self.ledger.renew_all)
        self._pipelines = Pipelines(self._transport)

    async def run(
        self, blocking: bool, op: Op, parts: Sequence[Part], nanos: int
    ) -> list[Decision]:
        if op != _TAKE and op != _PEEK:
            await self._change(blocking, op, parts, nanos)
            return []
        if self._is_cluster and self._spans_slots(parts):
            return await self._in_groups(blocking, _slot_of, op, parts, nanos)
        call = Call(self.ledger, op, parts, nanos)
        try:
            if blocking:
                self._transport.ask(call)
            else:
                await self._pipelines.ask(call)
        except BaseException:
            call.abandon(cancelled=True)
            raise
        if type(call.reply) is bytes:
            return self._conclude(call)
        call.abandon()
        return await self._recover(blocking, call)

    async def take_many(
        self, blocking: bool, requests: Sequence[Sequence[Part]]
    ) -> list[list[Decision]]:
        if self._is_cluster and any(map(self._spans_slots, requests)):
            return [await self.run(blocking, _TAKE, parts, FOREVER) for parts in requests]
        calls = [Call(self.ledger, _TAKE, parts, FOREVER) for parts in requests]
        await self._send(blocking, calls)
        if failure := self._first_to_raise(calls):
            for call in calls:
                call.abandon(cancelled=call.sent_at > 0)
            raise self._unavailable(failure)
        answers = [self._conclude_or_abandon(call) for call in calls]
        return [
            answer or await self._recover(blocking, call)
            for call, answer in zip(calls, answers, strict=True)
        ]

    def tell(self, parts: Sequence[Part], *, quietly: bool) -> list[bool]:
        """Send the ledger's news of each key, and say whether it arrived."""
        calls = [Call(self.ledger, _PEEK, [part], 0, renew=True) for part in parts]
        self._transport.ask_many(calls, quietly=quietly)
        told = [bool(self._conclude_or_abandon(call)) for call in calls]
        wake_waiters([part for part, arrived in zip(parts, told, strict=True) if arrived])
        return told

    def check_held(self, parts: Sequence[Part]) -> None:
        for place, key, cost, _ in parts:
            if self.ledger.held(place.remote.name_of(key)) < cost:
                raise RuntimeError(
                    f"cannot release {cost}: "
                    "this process does not hold that many permits for the key"
                )

    def close(self) -> None:
        # In a forked child, the event loops and threads are the parent's.
        if self.pid == os.getpid():
            self._transport.close()
            self._pipelines.close()

    def _spans_slots(self, parts: Sequence[Part]) -> bool:
        return len(parts) > 1 and len(set(map(_slot_of, parts))) > 1

    async def _in_groups(
        self,
        blocking: bool,
        group_of: Callable[[Part], Hashable],
        op: Op,
        parts: Sequence[Part],
        nanos: int,
    ) -> list[Decision]:
        async def run(op: Op, parts: Sequence[Part], nanos: int) -> list[Decision]:
            return await self.run(blocking, op, parts, nanos)

        started = monotonic()
        decisions = await run_in_groups(run, group_of, op, parts, nanos)
        if op == _TAKE and not all(decisions) and not any(it.degraded for it in decisions):
            self.refusals.remember(parts, nanos, decisions, started)
        return decisions

    async def _send(self, blocking: bool, calls: Sequence[Call]) -> None:
        futures: list[Future[None]] = []
        try:
            if blocking and len(calls) == 1:
                self._transport.ask(calls[0])
            elif blocking:
                self._transport.ask_many(calls)
            else:
                # In steps, so that no command overtakes many that are being redirected.
                for start in range(0, len(calls), MOST_UNDER_WAY):
                    futures = self._pipelines.ask_many(calls[start : start + MOST_UNDER_WAY])
                    for future in futures:
                        await future
        except BaseException:
            for future in futures:
                if not future.get_loop().is_closed():
                    future.cancel()
            for call in calls:
                call.abandon(cancelled=True)
            raise

    def _conclude(self, call: Call) -> list[Decision]:
        decisions = call.conclude(self._uses_stand_in)
        if call.op == _TAKE:
            if not all(decisions):
                self.refusals.remember(call.parts, call.nanos, decisions, call.sent_at)
            elif self.refusals.recent:
                self.refusals.forget(call.parts)
        return decisions

    def _conclude_or_abandon(self, call: Call) -> list[Decision]:
        if type(call.reply) is bytes:
            return self._conclude(call)
        call.abandon()
        return []

    async def _recover(self, blocking: bool, call: Call) -> list[Decision]:
        """Decide a call that Redis did not."""
        if call.reply is SLOT_IS_SPLIT and len(call.parts) > 1:
            return await self._in_groups(blocking, id, call.op, call.parts, call.nanos)
        if self._must_raise(call.reply):
            raise self._unavailable(call.reply)
        return _fallback.decide(self._on_error, self.ledger, call.op, call.parts, call.nanos)

    async def _change(self, blocking: bool, op: Op, parts: Sequence[Part], nanos: int) -> None:
        """Each part is a script of its own. All are queued before the first chance to cancel."""
        with self.ledger.lock:
            if op == Op.RELEASE:
                self.check_held(parts)
                op, parts = Op.REVOKE, [(place, key, cost, 0) for place, key, cost, _ in parts]
            remote = [part for part in parts if self._change_here(op, part)]
        calls = [Call(self.ledger, op, [part], nanos) for part in remote]
        try:
            await self._send(blocking, calls)
        finally:
            self.refusals.overrule(parts)
        missed = [call.parts[0] for call in calls if not self._conclude_or_abandon(call)]
        if op == Op.REVOKE:
            return
        if failure := self._first_to_raise(calls):
            raise self._unavailable(failure)
        if self._uses_stand_in:
            # A pause holds on this host through a later outage, and a reset ends it here too.
            run_local(op, parts if op in (Op.PAUSE, Op.RESET) else missed, nanos)

    def _change_here(self, op: Op, part: Part) -> bool:
        """Do this process's share of a change, and say whether Redis has one."""
        place, key, cost, receipt = part
        limit = place.remote
        if limit.holds_permits and op == Op.RESET:
            self.ledger.give_back(limit.name_of(key), part, FOREVER)
        elif limit.holds_permits and op == Op.REVOKE:
            if receipt not in (0, self.ledger.holder):
                return False
            self.ledger.give_back(limit.name_of(key), part, cost)
        elif op == Op.REVOKE and (local := _fallback.stand_in_receipt(receipt)) is not None:
            run_local(op, [(place, key, cost, local)], 0)
            return False
        return cost > 0

    def _must_raise(self, failure: Failure) -> bool:
        return not failure.is_outage or self._on_error == "raise"

    def _first_to_raise(self, calls: Sequence[Call]) -> Failure | None:
        failures = (call.reply for call in calls if isinstance(call.reply, Failure))
        return next(
            (it for it in failures if it is not SLOT_IS_SPLIT and self._must_raise(it)), None
        )

    def _unavailable(self, failure: Failure) -> StoreUnavailable:
        problem = "is unavailable" if failure.is_outage else "cannot be used as it is set up"
        return StoreUnavailable(f"Redis at {self._label} {problem}: {failure.reason}")
