"""All or none across state that cannot be changed in one step."""

from collections.abc import Callable, Coroutine, Hashable
from typing import Any

from .._base.driver import BLOCKING, Driver
from .._native import Call, Decision, Op, Part

Run = Callable[[Driver, Call], Coroutine[Any, Any, list[Decision]]]
GroupOf = Callable[[Part], Hashable]


async def run_in_groups(run: Run, driver: Driver, call: Call, group_of: GroupOf) -> list[Decision]:
    """Carry out a call, given a `run` that is atomic only over the parts of one group."""
    parts: dict[Hashable, list[Part]] = {}
    for part in call.parts:
        parts.setdefault(group_of(part), []).append(part)
    groups = [call.replace(parts=group) for group in parts.values()]
    if not call.decides:
        await _change_all(run, driver, groups)
        return []

    # A leaky bucket's turn cannot always be undone, so it goes last. The first group needs no
    # look before its spend, which saves a round trip if it is remote.
    groups.sort(key=lambda it: (any(part.budget.policy.paces for part in it.parts), it.is_local))
    found: dict[Part, Decision] = {}
    for group in reversed(groups):
        if (
            call.takes
            and group.store
            and group.store._is_spared_refusals
            and not all(found.values())
        ):
            found.update(
                zip(group.parts, group.replace(Op.PEEK).decide_by_rule(True, 0), strict=True)
            )
        elif group is not groups[0] or not call.takes or not all(found.values()):
            found.update(zip(group.parts, await run(driver, group.replace(Op.PEEK)), strict=True))
    spent: list[Part] = []
    try:
        for group in groups if call.takes else ():
            if not all(found.values()):
                break
            found.update(zip(group.parts, await run(driver, group), strict=True))
            if all(found.values()):
                spent += [part.costing(part.cost, found[part]._receipt) for part in group.parts]
    except GeneratorExit:
        driver = BLOCKING  # A coroutine that is being closed may not suspend, but it may block.
        raise
    finally:
        if 0 < len(spent) < len(call.parts):
            await run_in_groups(run, driver, call.replace(Op.REVOKE, spent), group_of)
    return [found[part] for part in call.parts]


async def _change_all(run: Run, driver: Driver, groups: list[Call]) -> None:
    """An error or a cancellation in one group does not keep the change from the others."""
    groups.sort(key=lambda group: not group.is_local)
    first_error: BaseException | None = None
    for group in groups:
        try:
            await run(driver, group)
        except BaseException as error:
            driver = BLOCKING if isinstance(error, GeneratorExit) else driver
            # A cancellation must not be lost behind an ordinary error.
            first_error = first_error if first_error and isinstance(error, Exception) else error
    if first_error:
        raise first_error
