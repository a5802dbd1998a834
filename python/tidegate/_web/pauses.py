"""A pause on a client that covers every route and plan of a web limit."""

from collections.abc import Mapping
from functools import cached_property
from time import monotonic
from typing import Any, cast

from .._base.driver import Driver
from .._base.types import Key
from .._guarding.choices import Choices
from .._limiters.classes import Limiter
from .._native import PAUSED, Decision, Op
from .._placement.known_keys import ANYBODY
from .._stores.dispatch import run

_TRUSTED_SECONDS = 0.25


class Pauses:
    """They are kept under the client's plain key, by the limit's own limiter if it has one."""

    def __init__(self, limiter: Limiter | None, choices: Choices | None) -> None:
        self._limiter, self._choices = limiter, choices
        self._nobody_until = 0.0

    @cached_property
    def _gate(self) -> Limiter:
        return self._choices.gate() if self._choices else cast("Limiter", self._limiter)

    async def change(self, driver: Driver, op: Op, client: Key, nanos: int) -> None:
        await run(driver, self._gate._call(op, client, 1, nanos))
        if op == Op.PAUSE and not self._gate._binding().is_local:
            await run(driver, self._gate._call(op, ANYBODY, 1, nanos))
            self._nobody_until = 0.0

    async def refusal(self, driver: Driver, client: Key, chosen: object) -> Decision | None:
        """`chosen` is what the limit's callable returned, which may have been paused itself."""
        own = chosen if isinstance(chosen, Limiter) and _may_have_pauses(chosen) else None
        if own and (paused := await _pause_of(driver, own, client)) is not None:
            return paused
        if not self._gate._binding().is_local:
            if monotonic() < self._nobody_until:
                return None
            if await _pause_of(driver, self._gate, ANYBODY) is None:
                self._nobody_until = monotonic() + _TRUSTED_SECONDS
                return None
        is_by_member = self._choices and type(client) is not str and isinstance(client, Mapping)
        for key in cast("Any", client).values() if is_by_member else [client]:
            if (paused := await _pause_of(driver, self._gate, key)) is not None:
                return paused
        return None


def _may_have_pauses(limiter: Limiter) -> bool:
    """Not one that is made afresh for each request, nor one whose own state is being spent."""
    return any(
        it.placement.automatic or (it.budget and not it.placement.name)
        for _, it in limiter._members
    )


async def _pause_of(driver: Driver, limiter: Limiter, key: Key) -> Decision | None:
    decision = await limiter._peek(driver, key, 1)
    return decision if decision._outcome == PAUSED else None
