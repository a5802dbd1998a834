"""Holds a limit at the moment that a request leaves for the wire.

A request is granted before it enters a connection pool, so that it waits with no connection. If the
pool or a handshake then keeps it, its spend is made again as it leaves.
"""

from __future__ import annotations

from math import inf

from .._base.driver import Driver
from .._limiters.priority import HIGHEST, PRIORITY, priority
from .._limiters.slow_path import change, enter
from .._limiters.waiting import Waiter
from .._native import Call, Decision, Grant, Op, Signal, Trip, real_nanos
from .._placement.clock import ManualClock
from .._stores.dispatch import run

#: How long a request may wait with a connection. It grows with each that the request has given up,
#: or those that are granted and then kept could take the whole limit for ever.
_FIRST_PATIENCE_NANOS, _GROWTH = 250_000_000, 4


class TurnedBack(Exception):
    """The request was not sent, and has spent nothing. It must give up its connection and wait."""


async def wait(driver: Driver, trip: Trip, unmet: Grant | Decision, setbacks: int) -> None:
    """For a trip that was not granted on the spot. One that was turned back keeps its place."""
    with priority(HIGHEST if setbacks else PRIORITY.get()):
        await enter(driver, unmet)
    trip.stamp()
    if trip.grant._has_waited and (margin := trip.margin()):
        await rest(driver, margin)
        if stale := trip.stale():
            await renew(driver, trip, stale, setbacks)


async def rest(driver: Driver, seconds: float, clock: ManualClock | None = None) -> None:
    def now() -> int:
        return clock._nanos if clock else real_nanos()

    end, signal = now() + round(seconds * 1e9), Signal()
    while (left := end - now()) > 0:
        if clock:
            clock._set_alarm(signal, end)
        await driver.sleep(signal, inf if clock else left / 1e9)


async def renew(driver: Driver, trip: Trip, stale: Call, setbacks: int | None) -> None:
    """Spend again, or raise `TurnedBack`. With None for `setbacks` it waits for no limit."""
    await run(driver, stale)
    take, grant = stale.replace(Op.TAKE), trip.grant
    try:
        if all(decisions := await run(driver, take)):
            return trip.renew(take, decisions)
    except BaseException:
        take.abandon()
        raise
    await change(driver, [trip.withdraw(stale), grant._leave()])
    if setbacks is not None:
        patience = grant._patience.for_client(_FIRST_PATIENCE_NANOS * _GROWTH ** min(setbacks, 9))
        with priority(HIGHEST):
            if await Waiter(grant, driver, patience).wait() is None:
                return trip.stamp()
    raise TurnedBack
