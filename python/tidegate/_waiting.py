"""What `acquire` and `hold` do when they cannot be granted on the spot.

Only the head of a key's queue asks the store. Nothing is reserved, a leaky bucket's turn aside,
so a waiter that leaves has nothing to give back.
"""

from __future__ import annotations

from math import inf
from time import monotonic_ns
from typing import TYPE_CHECKING

from ._errors import RateLimitExceeded
from ._native import BUSY, FINAL, FOREVER, LIMITED, PAUSED, Decision, Op, Signal, Ticket

if TYPE_CHECKING:
    from ._clock import ManualClock
    from ._io import Io
    from ._native import Grant

# Other processes cannot wake a waiter, so the head looks again this often.
_PERMIT_POLL_SECONDS = 0.02
_REFUND_POLL_SECONDS = 1.0


class Waiter:
    """One call's wait. Times are nanoseconds on the limiter's clock."""

    def __init__(self, grant: Grant, io: Io) -> None:
        self._grant = grant
        self._io = io
        self._route, self._parts, timeout, longest_turn = grant._request()
        self._clock: ManualClock | None = self._route.clock
        self._deadline = self._now() + timeout
        # On a manual clock that nobody moves, a timeout still ends in real time.
        self._real_deadline = monotonic_ns() + timeout
        self._bounded = timeout < FOREVER
        self._turn_is_free = longest_turn == FOREVER
        self._signal = Signal()
        self._waited = False

    async def wait(self) -> Grant:
        """Fill the grant, or raise `RateLimitExceeded`."""
        decisions = await self._take()
        while not await self._keep_turn(decisions):
            decisions = await self._take()
        self._route.conclude(decisions, self._waited)
        self._grant._fill(self._route, decisions)
        return self._grant

    async def _take(self) -> list[Decision]:
        ticket = Ticket(self._parts)
        queues = self._time_left() > 0 and ticket.others_wait()
        if not queues:
            decisions = await self._ask(Op.TAKE)
            if all(decisions):
                return decisions
            self._known_wait(decisions)
        units_ahead = ticket.join(self._io.lane(), self._signal)
        try:
            if queues:
                await self._refuse_if_hopeless(units_ahead)
            return await self._take_in_order(ticket)
        finally:
            ticket.leave()

    async def _take_in_order(self, ticket: Ticket) -> list[Decision]:
        while True:
            self._signal.clear()
            if poll := ticket.check_again_in():
                if not self._time_left():
                    raise self._refusal_behind_others(await self._ask(Op.PEEK), 0)
                await self._sleep(FOREVER, poll)
                continue
            asked_at = self._clock._nanos if self._clock else None
            decisions = await self._ask(Op.TAKE)
            if all(decisions):
                return decisions
            wait = self._known_wait(decisions)
            poll = _PERMIT_POLL_SECONDS if self._route.shared and not wait else _REFUND_POLL_SECONDS
            ticket.rest(min(poll, wait / 1e9) if wait and not self._clock else poll)
            start = self._now() if asked_at is None else asked_at
            await self._sleep(start + wait if wait else FOREVER, poll)

    async def _keep_turn(self, decisions: list[Decision]) -> bool:
        """Sleep until a leaky bucket's turn. False, with the spend undone, if a pause began."""
        delay = max(decision._delay_nanos for decision in decisions)
        if not delay:
            return True
        turn = self._now() + delay
        try:
            while self._now() < turn:
                self._signal.clear()
                await self._sleep(turn, inf, heed_timeout=False)
            if all(decision._outcome != PAUSED for decision in await self._ask(Op.PEEK)):
                return True
        except GeneratorExit:
            raise  # A coroutine that is being closed may not wait.
        except BaseException:
            await self._forfeit(decisions)
            raise
        await self._forfeit(decisions)
        return False

    async def _forfeit(self, decisions: list[Decision]) -> None:
        parts = [
            (place, key, cost, decision._receipt)
            for (place, key, cost, _), decision in zip(self._parts, decisions, strict=True)
            if place.policy.kind != "leaky_bucket"
        ]
        await self._io.run(self._route.runner, Op.REVOKE, parts)

    def _known_wait(self, decisions: list[Decision]) -> int:
        """How long a refusal is sure to last. Raises if waiting cannot help."""
        wait = max((d._retry_nanos for d in decisions if d._outcome != BUSY), default=0)
        left = self._time_left()
        if not left or wait > left or any(d._outcome == FINAL for d in decisions):
            raise RateLimitExceeded(self._route.conclude(decisions, self._waited))
        return wait

    async def _refuse_if_hopeless(self, units_ahead: int) -> None:
        if not self._bounded and all(cost <= p.policy.limit for p, _, cost, _ in self._parts):
            return
        decisions = await self._ask(Op.PEEK)
        self._known_wait(decisions)
        # The queue counts the units of its first part.
        place, _, cost, _ = self._parts[0]
        wait = place.policy.least_wait(max(0, units_ahead + cost - decisions[0].remaining))
        if wait > self._time_left():
            raise self._refusal_behind_others(decisions, wait)

    def _refusal_behind_others(self, decisions: list[Decision], wait: int) -> RateLimitExceeded:
        """The store may have room that is owed to earlier waiters, so its word is not enough."""
        tightest = Decision._tightest(decisions)
        if tightest.allowed or wait > tightest._retry_nanos:
            retry = wait or int(_PERMIT_POLL_SECONDS * 1e9)
            reset = max(retry, int(tightest.reset_after * 1e9))
            policy = self._parts[0][0].policy
            outcome = LIMITED if wait else BUSY
            decisions = [Decision._of(policy, outcome, 0, retry, reset, 0, 0, tightest.degraded)]
        return RateLimitExceeded(self._route.conclude(decisions, self._waited))

    async def _ask(self, op: Op) -> list[Decision]:
        longest_turn = FOREVER if self._turn_is_free else self._time_left()
        return await self._io.run(self._route.runner, op, self._parts, longest_turn)

    async def _sleep(self, until: int, poll: float, *, heed_timeout: bool = True) -> None:
        """Sleep until a time on the clock, the timeout, a signal or `poll` real seconds."""
        self._waited = True
        if heed_timeout and self._bounded:
            until = min(until, self._deadline)
            poll = min(poll, (self._real_deadline - monotonic_ns()) / 1e9)
        if self._clock is None:
            seconds = (until - monotonic_ns()) / 1e9 if until < FOREVER else inf
            await self._io.sleep(self._signal, max(0.0, min(poll, seconds)))
            return
        try:
            self._clock._set_alarm(self._signal, until)
            await self._io.sleep(self._signal, max(0.0, poll))
        finally:
            self._clock._alarms.pop(self._signal, None)

    def _now(self) -> int:
        return self._clock._nanos if self._clock else monotonic_ns()

    def _time_left(self) -> int:
        if not self._bounded:
            return FOREVER
        if monotonic_ns() >= self._real_deadline:
            return 0
        return max(0, self._deadline - self._now())
