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
# Below this, in nanoseconds, being punctual would keep a core busy.
_SHORTEST_PUNCTUAL_RECOVERY = 10_000_000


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
        self._decided_at = 0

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
        is_free = not any(cost for _, _, cost, _ in self._parts)
        queues = not is_free and self._time_left() > 0 and ticket.others_wait()
        if not queues:
            decisions = await self._ask(Op.TAKE)
            if all(decisions):
                return decisions
            self._known_wait(decisions)
        try:
            units_ahead = ticket.join(self._io.lane(), self._signal)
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
            decisions = await self._ask(Op.TAKE)
            if all(decisions):
                return decisions
            wait = self._known_wait(decisions)
            poll = _PERMIT_POLL_SECONDS if self._route.shared and not wait else _REFUND_POLL_SECONDS
            ticket.rest(min(poll, wait / 1e9) if wait and not self._clock else poll)
            until = self._decided_at + wait if wait else FOREVER
            await self._sleep(until, poll, punctual=self._lateness_costs(decisions))

    async def _keep_turn(self, decisions: list[Decision]) -> bool:
        """Sleep until a leaky bucket's turn. False, with the spend undone, if a pause began."""
        delay = max(decision._delay_nanos for decision in decisions)
        if not delay:
            return True
        turn = self._decided_at + delay
        # A queue that runs empty before a timer fires would lose that time for good.
        punctual = any(d.delay and d.reset_after * 1e9 < self._io.lateness for d in decisions)
        try:
            while self._now() < turn:
                self._signal.clear()
                await self._sleep(turn, inf, punctual=punctual, heed_timeout=False)
            if all(decision._outcome != PAUSED for decision in await self._ask(Op.PEEK)):
                return True
        except BaseException as error:
            # A coroutine that is being closed may not wait for another host.
            if not (isinstance(error, GeneratorExit) and self._route.runner):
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

    def _lateness_costs(self, decisions: list[Decision]) -> bool:
        """Whether a late timer would lose a noticeable share of the rate."""
        for (place, *_), decision in zip(self._parts, decisions, strict=True):
            policy = place.policy
            recovery = policy.least_wait(policy.limit + 1)
            if decision or not _SHORTEST_PUNCTUAL_RECOVERY <= recovery < 200 * self._io.lateness:
                continue
            # A bucket goes on filling until it is full.
            spare = (decision.reset_after - decision.retry_after) * 1e9
            if policy.kind != "token_bucket" or spare < self._io.lateness:
                return True
        return False

    async def _refuse_if_hopeless(self, units_ahead: int) -> None:
        if not self._bounded and all(cost <= p.policy.limit for p, _, cost, _ in self._parts):
            return
        decisions = await self._ask(Op.PEEK)
        self._known_wait(decisions)
        wait = await self._least_wait(units_ahead, decisions[0])
        if wait > self._time_left():
            raise self._refusal_behind_others(decisions, wait)

    async def _least_wait(self, units_ahead: int, now: Decision) -> int:
        """The soonest that the first part, whose units the queue counts, can have its turn."""
        place, key, cost, _ = self._parts[0]
        policy, units = place.policy, units_ahead + cost
        if not cost or not policy.period_nanos:
            return 0
        wait = policy.least_wait(max(0, units - now.remaining))
        # The store knows when the odd units fit. Each whole limit after them takes a full round.
        odd = (units - 1) % policy.limit + 1
        if odd != cost:
            parts = [(place, key, odd, 0)]
            [now] = await self._io.run(self._route.runner, Op.PEEK, parts, FOREVER)
        if now._outcome == LIMITED:
            return max(wait, now._retry_nanos + policy.least_wait(units - odd + 1))
        return wait

    def _refusal_behind_others(self, decisions: list[Decision], wait: int) -> RateLimitExceeded:
        """The store may have room that is owed to earlier waiters, so its word is not enough."""
        tightest = Decision._tightest(decisions)
        if tightest.allowed or wait > tightest._retry_nanos:
            retry = min(wait, FOREVER - 1) or int(_PERMIT_POLL_SECONDS * 1e9)
            reset = max(retry, round(tightest.reset_after * 1e9))
            policy = self._parts[0][0].policy
            outcome = LIMITED if wait else BUSY
            decisions = [Decision._of(policy, outcome, 0, retry, reset, 0, 0, tightest.degraded)]
        return RateLimitExceeded(self._route.conclude(decisions, self._waited))

    async def _ask(self, op: Op) -> list[Decision]:
        longest_turn = FOREVER if self._turn_is_free else self._time_left()
        asked_at = self._now()
        decisions = await self._io.run(self._route.runner, op, self._parts, longest_turn)
        # Real time is read after the answer, so that no sleep is short. A manual clock may have
        # jumped since, and would never make up for it.
        self._decided_at = asked_at if self._clock else self._now()
        return decisions

    async def _sleep(
        self, until: int, poll: float, *, punctual: bool = False, heed_timeout: bool = True
    ) -> None:
        """Sleep until a time on the clock, the timeout, a signal or `poll` real seconds.

        If `punctual`, the last stretch is spent yielding and not on a timer.
        """
        self._waited = True
        if heed_timeout and self._bounded:
            until = min(until, self._deadline)
            poll = min(poll, (self._real_deadline - monotonic_ns()) / 1e9)
        if self._clock is None:
            stretch = self._io.lateness if punctual else 0
            seconds = (until - stretch - monotonic_ns()) / 1e9 if until < FOREVER else inf
            await self._io.sleep(self._signal, max(0.0, min(poll, seconds)))
            while 0 < until - monotonic_ns() <= stretch:
                await self._io.sleep(self._signal, 0)
            return
        if until < FOREVER:
            self._clock._set_alarm(self._signal, until)
        await self._io.sleep(self._signal, max(0.0, poll))

    def _now(self) -> int:
        return self._clock._nanos if self._clock else monotonic_ns()

    def _time_left(self) -> int:
        if not self._bounded:
            return FOREVER
        if monotonic_ns() >= self._real_deadline:
            return 0
        return max(0, self._deadline - self._now())
