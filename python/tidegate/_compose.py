"""All or none across state that cannot be changed in one step."""

from __future__ import annotations

from itertools import filterfalse
from typing import TYPE_CHECKING

from ._io import AWAITING, BLOCKING, finish
from ._native import FOREVER, Op

if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable, Hashable, Sequence

    from ._io import Io
    from ._native import Decision
    from ._stores import Runner
    from ._types import Part

    Run = Callable[[Op, Sequence[Part], int], Awaitable[list[Decision]]]


async def run_in_groups(
    run: Run, group_of: Callable[[Part], Hashable], op: Op, parts: Sequence[Part], nanos: int
) -> list[Decision]:
    """Carry out a call, given a `run` that is atomic only over the parts of one group."""
    positions: dict[Hashable, list[int]] = {}
    for position, part in enumerate(parts):
        positions.setdefault(group_of(part), []).append(position)
    groups = {tuple(group): [parts[at] for at in group] for group in positions.values()}
    if op not in (Op.TAKE, Op.PEEK):
        await _change_all(run, op, list(groups.values()), nanos)
        return []

    # A leaky bucket's turn cannot always be undone, so it goes last. The first group needs no
    # look before its spend, which saves a round trip if it is remote.
    first, *rest = sorted(
        groups, key=lambda group: (any(map(_paces, groups[group])), _is_here(groups[group]))
    )
    found: dict[int, Decision] = {}
    for group in rest:
        found.update(zip(group, await run(Op.PEEK, groups[group], nanos), strict=True))
    if op == Op.PEEK or not all(found.values()):
        found.update(zip(first, await run(Op.PEEK, groups[first], nanos), strict=True))
        return [found[at] for at in range(len(parts))]

    spent: list[Part] = []
    try:
        for group in (first, *rest):
            answers = await run(op, groups[group], nanos)
            found.update(zip(group, answers, strict=True))
            if not all(answers):
                break
            spent += [(*parts[at][:3], found[at]._receipt) for at in group]
    except GeneratorExit:
        # A coroutine that is being closed may not suspend, but it may block.
        Mixed()._run(Op.REVOKE, spent, 0)
        spent.clear()
        raise
    finally:
        if 0 < len(spent) < len(parts):
            await run_in_groups(run, group_of, Op.REVOKE, spent, 0)
    return [found[at] for at in range(len(parts))]


async def _change_all(run: Run, op: Op, groups: list[list[Part]], nanos: int) -> None:
    """An error or a cancellation in one group does not keep the change from the others."""
    # This host's group goes first, so that a RELEASE which it refuses has changed nothing.
    groups.sort(key=_is_here, reverse=True)
    if op == Op.RELEASE:
        for group in filterfalse(_is_here, groups):
            group[0][0].remote.store._check_held(group)
        if groups and _is_here(groups[0]):
            await run(op, groups.pop(0), nanos)
    first_error: BaseException | None = None
    for index, group in enumerate(groups):
        try:
            await run(op, group, nanos)
        except GeneratorExit:
            Mixed()._run(op, [part for later in groups[index + 1 :] for part in later], nanos)
            raise
        except BaseException as error:
            # A cancellation must not be lost behind an ordinary error.
            first_error = first_error if first_error and isinstance(error, Exception) else error
    if first_error:
        raise first_error


def _is_here(group: Sequence[Part]) -> bool:
    return group[0][0].remote is None


def _paces(part: Part) -> bool:
    return part[0].policy.kind == "leaky_bucket"


def _store_of(part: Part) -> Runner | None:
    remote = part[0].remote
    store: Runner | None = remote and remote.store
    return store


class Mixed:
    """The runner of an `AllOf` whose members live in different stores."""

    async def _call(self, io: Io, op: Op, parts: Sequence[Part], nanos: int) -> list[Decision]:
        async def run(op: Op, parts: Sequence[Part], nanos: int) -> list[Decision]:
            return await io.run(_store_of(parts[0]), op, parts, nanos)

        return await run_in_groups(run, lambda part: id(_store_of(part)), op, parts, nanos)

    def _run(self, op: Op, parts: Sequence[Part], nanos: int) -> list[Decision]:
        return finish(self._call(BLOCKING, op, parts, nanos))

    async def _run_async(self, op: Op, parts: Sequence[Part], nanos: int) -> list[Decision]:
        return await self._call(AWAITING, op, parts, nanos)

    def _take_many(self, calls: Sequence[Sequence[Part]]) -> list[list[Decision]]:
        return [self._run(Op.TAKE, parts, FOREVER) for parts in calls]

    async def _take_many_async(self, calls: Sequence[Sequence[Part]]) -> list[list[Decision]]:
        return [await self._run_async(Op.TAKE, parts, FOREVER) for parts in calls]
