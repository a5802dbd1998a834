"""What finishes a call that the native module could not: one that must wait, or reach a store."""

from collections.abc import Iterable, Sequence
from typing import Any

from .._base.driver import AWAITING, BLOCKING, Driver, finish
from .._base.http_errors import refusal_error
from .._native import Call, Decision, Grant
from .._stores.dispatch import run
from .waiting import Waiter


async def enter(driver: Driver, unmet: Grant | Decision) -> None:
    """Wait until a grant is filled, or raise its refusal."""
    refusal = await Waiter(unmet, driver).wait() if isinstance(unmet, Grant) else unmet
    if refusal is not None and not refusal:
        raise refusal_error(refusal)


async def enter_awaiting(grant: Grant) -> Grant:
    """Nothing is spent until this is awaited."""
    was_held = grant._is_held
    try:
        unmet = grant._try()
    except BaseException:
        if not was_held:
            grant._leave()
        raise
    if unmet is not None:
        await enter(AWAITING, unmet)
    return grant


async def decide(driver: Driver, call: Call) -> Decision:
    try:
        return call.conclude(await run(driver, call))
    except BaseException:
        call.abandon()
        raise


async def take_many(driver: Driver, calls: Sequence[Call]) -> list[bool]:
    try:
        if calls and calls[0].store:
            answers = await calls[0].store._take_many(driver, calls)
        else:
            answers = [await run(driver, call) for call in calls]
        return [*map(bool, map(Call.conclude, calls, answers))]
    except BaseException:
        for call in calls:
            call.abandon()
        raise


async def change(driver: Driver, calls: Iterable[Call | None]) -> None:
    for call in calls:
        if call:
            await run(driver, call)


def slow_path(work: Any, blocking: bool) -> Any:
    """The native module's hook: for a call that decides, a list of calls, or what `enter` takes."""
    if isinstance(work, Call):
        return work.conclude(finish(run(BLOCKING, work)))
    if not isinstance(work, list):
        return finish(enter(BLOCKING, work)) if blocking else enter_awaiting(work)
    carry_out = take_many if work and work[0].takes else change
    return finish(carry_out(BLOCKING, work)) if blocking else carry_out(AWAITING, work)
