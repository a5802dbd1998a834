"""An iterable's items at a limiter's pace."""

from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator
from typing import Any, TypeVar

from .._base.driver import AWAITING, BLOCKING, Driver, finish
from .._base.types import Cost, Key
from .slow_path import enter

Item = TypeVar("Item")


def paced(limiter: Any, items: Iterable[Item], key: Key, cost: Any) -> Iterator[Item]:
    for item in items:
        finish(_pay(BLOCKING, limiter, key, cost(item) if callable(cost) else cost))
        yield item


async def paced_async(
    limiter: Any, items: AsyncIterable[Item], key: Key, cost: Any
) -> AsyncIterator[Item]:
    async for item in items:
        await _pay(AWAITING, limiter, key, cost(item) if callable(cost) else cost)
        yield item


async def _pay(driver: Driver, limiter: Any, key: Key, cost: Cost) -> None:
    """In parts, if the whole would never fit."""
    most = min(policy.limit for policy in limiter._policies)
    parts: Iterable[Cost] = [cost]
    if isinstance(cost, int) and 0 < most < cost:
        parts = (min(most, left) for left in range(cost, 0, -most))
    for part in parts:
        if (unmet := limiter._begin_acquire(key, part, None)) is not None:
            await enter(driver, unmet)
