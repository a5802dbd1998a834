"""All or none across state that cannot be changed in one step."""

from __future__ import annotations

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
    found: dict[int, Decision] = {}
    for group, members in groups.items():
        answers = await run(Op.PEEK if op == Op.TAKE else op, members, nanos)
        found.update(zip(group, answers, strict=False))
    if op == Op.TAKE and all(found.values()):
        taken: list[int] = []
        try:
            # A leaky bucket's turn cannot always be undone, so it goes last.
            for group in sorted(groups, key=lambda group: any(map(_paces, groups[group]))):
                answers = await run(op, groups[group], nanos)
                found.update(zip(group, answers, strict=True))
                if not all(answers):
                    break
                taken += group
        except GeneratorExit:
            taken.clear()  # A coroutine that is being closed may not wait.
            raise
        finally:
            if 0 < len(taken) < len(parts):
                await undo(run, [(parts[at], found[at]) for at in taken], group_of)
    return [found[position] for position in sorted(found)]


async def undo(
    run: Run, taken: Sequence[tuple[Part, Decision]], group_of: Callable[[Part], Hashable]
) -> None:
    """Give back what a TAKE spent."""
    parts = [(place, key, cost, decision._receipt) for (place, key, cost, _), decision in taken]
    await run_in_groups(run, group_of, Op.REVOKE, parts, 0)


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

        return await run_in_groups(run, _store_of, op, parts, nanos)

    def _run(self, op: Op, parts: Sequence[Part], nanos: int) -> list[Decision]:
        return finish(self._call(BLOCKING, op, parts, nanos))

    async def _run_async(self, op: Op, parts: Sequence[Part], nanos: int) -> list[Decision]:
        return await self._call(AWAITING, op, parts, nanos)

    def _take_many(self, calls: Sequence[Sequence[Part]]) -> list[list[Decision]]:
        return [self._run(Op.TAKE, parts, FOREVER) for parts in calls]

    async def _take_many_async(self, calls: Sequence[Sequence[Part]]) -> list[list[Decision]]:
        return [await self._run_async(Op.TAKE, parts, FOREVER) for parts in calls]
