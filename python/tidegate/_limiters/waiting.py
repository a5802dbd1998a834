"""What `acquire` and `hold` do when they cannot be granted on the spot.

Only the head of a key's queue asks the store. Nothing is reserved, a leaky bucket's turn aside,
so a waiter that leaves has nothing to give back.
"""

from __future__ import annotations

from math import inf

from .._base.driver import Driver, in_background, is_cooperative
from .._native import (
    FOREVER,
    LIMITED,
    PAUSED,
    Decision,
    Grant,
    Op,
    Patience,
    Signal,
    Ticket,
    real_nanos,
)
from .._placement.clock import ManualClock
from .._stores.dispatch import run
from .._stores.turns import Turn
from .priority import PRIORITY

# Nothing wakes a waiter when a permit's holder dies or another host gives units back, so the head
# looks again this often, or less often if that would be more than so many looks a second in all.
_PERMIT_POLL_SECONDS = 0.02
_REFUND_POLL_SECONDS = 1.0
_MOST_LOCAL_POLLS_A_SECOND, _MOST_REMOTE_POLLS_A_SECOND = 40, 200
_LONGEST_REST_SECONDS = 3600.0
_LONGEST_HOLD_UP_SECONDS = 0.11


class Waiter:
    """One call's wait. Times are nanoseconds on the limiter's clock."""

    def __init__(self, grant: Grant, driver: Driver, patience: Patience | None = None) -> None:
        self._grant, self._driver, self._patience = grant, driver, patience or grant._patience
        self._call = grant._call()
        self._parts = self._call.parts
        self._clock: ManualClock | None = self._call.binding.clock
        self._deadline = self._now() + self._patience.timeout
        # On a manual clock that nobody moves, a timeout still ends in real time.
        self._real_deadline = real_nanos() + self._patience.timeout
        self._bounded = self._patience.timeout < FOREVER
        self._signal = Signal()
        self._rank = Ticket.next_rank(PRIORITY.get())
        #: The part that holds up a call on several keys, and its ticket in that key's queue.
        self._held_up: tuple[int, Ticket] | None = None
        self._ticket: Ticket | None = None
        self._turn: Turn | None = None
        self._slept_since: int | None = None
        self._decided_at = 0

    async def wait(self) -> Decision | None:
        """Fill the grant, or return its refusal."""
        try:
            decisions = await self._take()
            while all(decisions) and not await self._keep_turn(decisions):
                decisions = await self._take()
            waited = real_nanos() - self._slept_since if self._slept_since else None
            if not (decision := self._call.conclude(decisions, waited)):
                return decision
            self._grant._fill(self._call, decisions, waited is not None)
        except BaseException:
            self._grant._abandon(self._call)
            self._leave_queues()
            raise
        return None

    async def _take(self) -> list[Decision]:
        """The decisions of a spend, or of a refusal that waiting cannot help."""
        ticket = self._ticket = Ticket(self._call, self._rank)
        queues = self._time_left() and ticket.others_wait() and any(p.cost for p in self._parts)
        if not queues and self._is_settled(decisions := await self._ask(Op.TAKE)):
            return decisions
        units_ahead = ticket.join(self._driver.cohort(), self._signal)
        self._queue_for(ticket.contested)
        hopeless = await self._refusal_if_hopeless(units_ahead) if queues else None
        decisions = hopeless or await self._take_in_order(ticket)
        self._leave_queues()
        return decisions

    def _leave_queues(self) -> None:
        if self._ticket:
            self._ticket.leave()
        self._queue_for(None)

    def _queue_for(self, part: int | None) -> bool:
        """So that calls which share one member take turns at it. True if that is a new place."""
        if len(self._parts) == 1 or part == (self._held_up[0] if self._held_up else None):
            return False
        if self._held_up:
            self._held_up[1].leave()
            self._held_up = None
        if part is not None:
            self._held_up = part, Ticket(self._call.replace(parts=[self._parts[part]]), self._rank)
            self._held_up[1].join(self._driver.cohort(), self._signal)
        return True

    async def _take_in_order(self, ticket: Ticket) -> list[Decision]:
        while True:
            self._signal.clear()
            if poll := ticket.check_again_in():
                self._queue_for(None)
            elif self._held_up and (poll := self._held_up[1].check_again_in()):
                ticket.rest(min(poll, _LONGEST_REST_SECONDS))
            own = self._held_up[1] if self._held_up else ticket
            if poll:
                if not self._time_left():
                    return [Decision._behind_others(await self._ask(Op.PEEK), 0)]
                if _LONGEST_HOLD_UP_SECONDS < poll < inf:
                    poll = await self._poll_behind_others(own, poll)
                    ticket.rest(poll)
                await self._sleep(FOREVER, self._listening(own, poll))
                continue
            if not (self._turn or self._call.is_local):
                self._turn = Turn(PRIORITY.get())
            decisions = await self._ask(Op.TAKE)
            if self._is_settled(decisions):
                return decisions
            waits = [-1 if it else it._retry_nanos for it in decisions]
            if self._queue_for(waits.index(max(waits))):
                continue
            wait, is_shared = Decision._known_wait(decisions), self._call.binding.shared
            poll = _PERMIT_POLL_SECONDS if is_shared and not wait else _REFUND_POLL_SECONDS
            polls = (
                _MOST_LOCAL_POLLS_A_SECOND if self._call.is_local else _MOST_REMOTE_POLLS_A_SECOND
            )
            poll = max(poll, Ticket.count() / polls)
            if self._turn and self._turn.was_overtaken:
                poll = _PERMIT_POLL_SECONDS
            rest = min(poll, wait / 1e9) if wait and not self._clock else poll
            if rest == poll:
                poll = rest = self._listening(own, poll)
            for each in {ticket, own}:
                each.rest(rest)
            until = self._decided_at + wait if wait else FOREVER
            pairs, lateness = zip(self._parts, decisions, strict=True), self._driver.lateness
            punctual = any(it._suffers_from(part.policy, lateness) for part, it in pairs)
            await self._sleep(until, poll, punctual=punctual)

    async def _poll_behind_others(self, ticket: Ticket, poll: float) -> float:
        """One ahead may ask for more and so sleep for longer. Has them show that they are alive."""
        decisions = await self._ask(Op.PEEK)
        if all(decisions):
            ticket.call_roll()
            return _LONGEST_HOLD_UP_SECONDS
        return min(poll, Decision._known_wait(decisions) / 1e9 or poll)

    def _listening(self, ticket: Ticket, seconds: float) -> float:
        """Have other processes' news wake this one. Returns how long it may then sleep."""
        if seconds == inf:
            return seconds  # It is behind a waiter of this process.
        if is_cooperative() or (
            (hear := ticket.listener()) and not in_background("bell", hear.run)
        ):
            return min(seconds, _PERMIT_POLL_SECONDS)
        return seconds

    async def _keep_turn(self, decisions: list[Decision]) -> bool:
        """Sleep until a leaky bucket's turn. False, with the spend undone, if a pause began."""
        delay = max(decision._delay_nanos for decision in decisions)
        if not delay or self._patience.rehearses:
            return True
        turn = self._decided_at + delay
        # A queue that runs empty before a timer fires would lose that time for good.
        punctual = any(d.delay and d.reset_after * 1e9 < self._driver.lateness for d in decisions)
        try:
            while self._now() < turn:
                self._signal.clear()
                await self._sleep(turn, inf, punctual=punctual, heed_timeout=False)
            if all(decision._outcome != PAUSED for decision in await self._ask(Op.PEEK)):
                return True
        except BaseException as error:
            # A coroutine that is being closed may not wait for another host.
            if not (isinstance(error, GeneratorExit) and not self._call.is_local):
                await self._forfeit(decisions)
            raise
        await self._forfeit(decisions)
        return False

    async def _forfeit(self, decisions: list[Decision]) -> None:
        spends = zip(self._parts, decisions, strict=True)
        parts = [p.costing(p.cost, it._receipt) for p, it in spends if not p.budget.policy.paces]
        await run(self._driver, self._call.replace(Op.REVOKE, parts))

    def _is_settled(self, decisions: list[Decision]) -> bool:
        """Whether the call has passed, or cannot pass in the time that is left."""
        left = self._time_left()
        return (
            all(decisions) or not left or Decision._known_wait(decisions) > min(left, FOREVER - 1)
        )

    async def _refusal_if_hopeless(self, units_ahead: int) -> list[Decision] | None:
        if not self._bounded and all(p.cost <= p.policy.limit for p in self._parts):
            return None
        decisions = await self._ask(Op.PEEK)
        if self._call.is_lenient:
            return None
        if not all(decisions) and self._is_settled(decisions):
            return decisions
        wait = await self._least_wait(units_ahead, decisions[0])
        return [Decision._behind_others(decisions, wait)] if wait > self._time_left() else None

    async def _least_wait(self, units_ahead: int, now: Decision) -> int:
        """The soonest that the first part, whose units the queue counts, can have its turn."""
        policy, cost = self._parts[0].policy, self._parts[0].cost
        units = units_ahead + cost
        if not cost or not policy.period_nanos:
            return 0
        wait = policy.least_wait(max(0, units - now.remaining))
        # The store knows when the odd units fit. Each whole limit after them takes a full round.
        odd = (units - 1) % policy.limit + 1
        if odd != cost:
            look = self._call.replace(Op.PEEK, [self._parts[0].costing(odd)], FOREVER)
            [now] = await run(self._driver, look)
        if now._outcome == LIMITED:
            return max(wait, now._retry_nanos + policy.least_wait(units - odd + 1))
        return wait

    async def _ask(self, op: Op) -> list[Decision]:
        # A wait uses up the time that a turn may take.
        is_fixed = self._patience.longest_turn != self._patience.timeout
        call = self._call.replace(op, None, None if is_fixed else self._time_left(), self._turn)
        asked_at = self._now()
        decisions = await run(self._driver, call)
        # Real time is read after the answer, so that no sleep is short. A manual clock may have
        # jumped since, and would never make up for it.
        self._decided_at = asked_at if self._clock else self._now()
        if self._patience.keeps_out_of_queue:
            return [it._as_waitable() for it in decisions]
        return decisions

    async def _sleep(
        self, until: int, poll: float, *, punctual: bool = False, heed_timeout: bool = True
    ) -> None:
        """Sleep until a time on the clock, the timeout, a signal or `poll` real seconds.

        If `punctual`, the last stretch is spent yielding and not on a timer.
        """
        self._slept_since = self._slept_since or real_nanos()
        if heed_timeout and self._bounded:
            until = min(until, self._deadline)
            poll = min(poll, (self._real_deadline - real_nanos()) / 1e9)
        if self._clock is None:
            stretch = self._driver.lateness if punctual else 0
            seconds = (until - stretch - real_nanos()) / 1e9 if until < FOREVER else inf
            await self._driver.sleep(self._signal, max(0.0, min(poll, seconds)))
            while 0 < until - real_nanos() <= stretch:
                await self._driver.sleep(self._signal, 0)
            return
        if until < FOREVER:
            self._clock._set_alarm(self._signal, until)
        await self._driver.sleep(self._signal, max(0.0, poll))

    def _now(self) -> int:
        return self._clock._nanos if self._clock else real_nanos()

    def _time_left(self) -> int:
        if not self._bounded:
            return FOREVER
        if real_nanos() >= self._real_deadline:
            return 0
        return max(0, self._deadline - self._now())
