"""The parts of a `Grant` that may wait. The native class calls these."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ._io import AWAITING, BLOCKING, finish
from ._native import Op
from ._waiting import Waiter

if TYPE_CHECKING:
    from ._io import Io
    from ._native import Grant, Route
    from ._types import Cost, Part


def wait(grant: Grant) -> None:
    finish(Waiter(grant, BLOCKING).wait())


async def enter_async(grant: Grant) -> Grant:
    return grant if grant._try() else await Waiter(grant, AWAITING).wait()


async def give_back(io: Io, route: Route, permits: list[Part]) -> None:
    """Unlike `release`, this lets pass a permit that `reset` or a fork has taken away."""
    await io.run(route.runner, Op.REVOKE, permits)


def leave(route: Route, permits: list[Part]) -> None:
    finish(give_back(BLOCKING, route, permits))


async def leave_async(grant: Grant) -> None:
    if remote := grant._leave():
        await give_back(AWAITING, *remote)


async def _settle(io: Io, grant: Grant, cost: Cost) -> None:
    route, overpaid, underpaid = grant._settlement(cost)
    await io.run(route.runner, Op.CHARGE, underpaid)
    await io.run(route.runner, Op.REVOKE, overpaid)


def settle(grant: Grant, cost: Cost) -> None:
    finish(_settle(BLOCKING, grant, cost))


async def settle_async(grant: Grant, cost: Cost) -> None:
    await _settle(AWAITING, grant, cost)
