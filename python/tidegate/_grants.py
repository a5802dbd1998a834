"""The parts of a `Grant` that may wait. The native class calls these."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ._errors import StoreUnavailable
from ._io import AWAITING, BLOCKING, finish
from ._native import Op, run_local
from ._waiting import Waiter

if TYPE_CHECKING:
    from ._io import Io
    from ._native import Grant, Route
    from ._types import Cost, Part

_RETRY_SECONDS = 0.1


def wait(grant: Grant) -> None:
    finish(Waiter(grant, BLOCKING).wait())


async def enter_async(grant: Grant) -> Grant:
    return grant if grant._try() else await Waiter(grant, AWAITING).wait()


async def give_back(io: Io, route: Route, permits: list[Part]) -> None:
    """Unlike `release`, this lets pass a permit that `reset` or a fork has taken away."""
    if route.runner:
        await io.run(route.runner, Op.REVOKE, permits)
        return
    for permit in permits:
        _give_back_here(permit)


def _give_back_here(permit: Part) -> None:
    try:
        run_local(Op.REVOKE, [permit], 0)
    except StoreUnavailable:
        # A stopped process has the key locked. Giving up would lose the permit for good.
        from threading import Timer

        retry = Timer(_RETRY_SECONDS, _give_back_here, [permit])
        retry.daemon = True
        retry.start()


def leave(route: Route, permits: list[Part]) -> None:
    finish(give_back(BLOCKING, route, permits))


async def leave_async(grant: Grant) -> None:
    if unfinished := grant._leave():
        await give_back(AWAITING, *unfinished)


async def _settle(io: Io, grant: Grant, cost: Cost) -> None:
    route, overpaid, underpaid = grant._settlement(cost)
    await io.run(route.runner, Op.CHARGE, underpaid)
    await io.run(route.runner, Op.REVOKE, overpaid)


def settle(grant: Grant, cost: Cost) -> None:
    finish(_settle(BLOCKING, grant, cost))


async def settle_async(grant: Grant, cost: Cost) -> None:
    await _settle(AWAITING, grant, cost)
