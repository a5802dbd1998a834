"""Takes a call to wherever its parts live."""

from collections.abc import Coroutine
from typing import Any

from .._base.driver import Driver
from .._base.lazy import load
from .._native import Call, Decision, Op, Part, StoreUnavailable
from .groups import run_in_groups

_RETRY_SECONDS = 0.1


def run(driver: Driver, call: Call) -> Coroutine[Any, Any, list[Decision]]:
    """A `TAKE` or a `PEEK` returns a decision for each part, and any other call none."""
    return call.store._run(driver, call) if call.store else _run_apart(driver, call)


async def _run_apart(driver: Driver, call: Call) -> list[Decision]:
    if not call.is_local:
        return await run_in_groups(run, driver, call, lambda part: id(part.budget.store))
    if call.op == Op.REVOKE and call.parts and call.parts[0].budget.policy.holds_permits:
        for part in call.parts:
            revoke_here(call, part)
        return []
    return call.run_here()


def revoke_here(call: Call, part: Part) -> None:
    """Give back to this host's table. It never fails, which would lose a permit for good."""
    try:
        call.replace(Op.REVOKE, [part]).run_here()
    except StoreUnavailable:  # A stopped process has the key locked.
        retry = load("threading").Timer(_RETRY_SECONDS, revoke_here, [call, part])
        retry.daemon = True
        retry.start()
