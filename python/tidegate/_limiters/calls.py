"""The calls that every limiter has. The hot ones are inherited from the native `Core`."""

from __future__ import annotations

from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Iterator
from typing import Any, NamedTuple, Self, overload

from .._base.driver import AWAITING, BLOCKING, Driver, finish
from .._base.lazy import load
from .._base.types import Cost, Duration, Key
from .._native import FOREVER, Core, Decision, Grant, Op, Policy, to_nanos
from .._placement.members import Members
from .._stores.dispatch import run
from .slow_path import decide, enter, take_many
from .throttle import Item, paced, paced_async


class Stats(NamedTuple):
    """Counts since the state was made, summed over the workers that share it on this host."""

    allowed: int
    refused: int
    waited: int
    degraded: int
    evicted: int
    #: Keys that are still recovering, paused or holding permits. None on Redis.
    keys: int | None


class Usage(NamedTuple):
    """What one key has used of one of a limiter's members."""

    #: Its name in an `AllOf`, or else its own, or else its policy.
    name: str
    limit: int
    #: Debt can take this above `limit`.
    used: int
    remaining: int
    reset_after: float


class Calls(Core):
    __slots__ = ("__weakref__", "_members")

    _members: Members

    async def try_acquire_async(self, key: Key = None, cost: Cost = 1) -> bool:
        """Spend `cost` if it fits, and say whether it did."""
        begun = self._begin_asking(True, key, cost)
        return (begun if isinstance(begun, Decision) else await decide(AWAITING, begun)).allowed

    async def hit_async(self, key: Key = None, cost: Cost = 1) -> Decision:
        """Spend `cost` if it fits, and return the figures."""
        begun = self._begin_asking(True, key, cost)
        return begun if isinstance(begun, Decision) else await decide(AWAITING, begun)

    async def peek_async(self, key: Key = None, cost: Cost = 1) -> Decision:
        """Say whether `cost` would fit, and spend nothing."""
        return await self._peek(AWAITING, key, cost)

    async def acquire_async(
        self, key: Key = None, cost: Cost = 1, *, timeout: Duration | None = None
    ) -> None:
        """Wait until `cost` fits and spend it, or raise `RateLimitExceeded`."""
        if (unmet := self._begin_acquire(key, cost, timeout)) is not None:
            await enter(AWAITING, unmet)

    async def release_async(self, key: Key = None, cost: Cost = 1) -> None:
        """Give back permits that this process holds."""
        if call := self._begin_release(key, cost):
            await run(AWAITING, call)

    async def try_acquire_many_async(self, keys: Iterable[Key], cost: Cost = 1) -> list[bool]:
        """`try_acquire` for each key in order, as one batch."""
        if (calls := self._remote_batch(keys, cost)) is None:
            return self.try_acquire_many(keys, cost)
        return await take_many(AWAITING, calls)

    def refund(self, key: Key = None, cost: Cost = 1) -> None:
        """Give back the newest live units, never above full."""
        finish(run(BLOCKING, self._call(Op.REFUND, key, cost)))

    async def refund_async(self, key: Key = None, cost: Cost = 1) -> None:
        """Give back the newest live units, never above full."""
        await run(AWAITING, self._call(Op.REFUND, key, cost))

    def charge(self, key: Key = None, cost: Cost = 1) -> None:
        """Spend whether or not it fits. The debt delays later calls."""
        finish(run(BLOCKING, self._call(Op.CHARGE, key, cost)))

    async def charge_async(self, key: Key = None, cost: Cost = 1) -> None:
        """Spend whether or not it fits. The debt delays later calls."""
        await run(AWAITING, self._call(Op.CHARGE, key, cost))

    def pause(self, key: Key = None, *, seconds: Duration) -> None:
        """Refuse this key, and hold its waiters, for that long. Never shortens a pause."""
        finish(run(BLOCKING, self._call(Op.PAUSE, key, 1, to_nanos("seconds", seconds))))

    async def pause_async(self, key: Key = None, *, seconds: Duration) -> None:
        """Refuse this key, and hold its waiters, for that long. Never shortens a pause."""
        await run(AWAITING, self._call(Op.PAUSE, key, 1, to_nanos("seconds", seconds)))

    def unpause(self, key: Key = None) -> None:
        """End this key's pause, and keep its usage."""
        finish(run(BLOCKING, self._call(Op.UNPAUSE, key, 1)))

    async def unpause_async(self, key: Key = None) -> None:
        """End this key's pause, and keep its usage."""
        await run(AWAITING, self._call(Op.UNPAUSE, key, 1))

    def usage(self, key: Key = None) -> list[Usage]:
        """What this key has used of each member. Spends nothing."""
        return finish(self._usage(BLOCKING, key))

    async def usage_async(self, key: Key = None) -> list[Usage]:
        """What this key has used of each member. Spends nothing."""
        return await self._usage(AWAITING, key)

    def reset(self, key: Key = None) -> None:
        """Forget this key's usage and any pause."""
        finish(run(BLOCKING, self._call(Op.RESET, key, 1)))

    async def reset_async(self, key: Key = None) -> None:
        """Forget this key's usage and any pause."""
        await run(AWAITING, self._call(Op.RESET, key, 1))

    @overload
    def throttle(
        self, items: AsyncIterable[Item], key: Key = None, cost: Cost | Callable[[Item], Cost] = 1
    ) -> AsyncIterator[Item]: ...
    @overload
    def throttle(
        self, items: Iterable[Item], key: Key = None, cost: Cost | Callable[[Item], Cost] = 1
    ) -> Iterator[Item]: ...
    def throttle(self, items: Any, key: Key = None, cost: Any = 1) -> Any:
        """Yield each item once its cost is paid. `cost` may be a callable of the item."""
        if self._holds_permits:
            raise TypeError("throttle paces items and holds no permits: use a limiter of a rate")
        self.hold(key, 1 if callable(cost) else cost)  # Checks them, and spends nothing.
        if isinstance(items, AsyncIterable):
            return paced_async(self, items, key, cost)
        return paced(self, iter(items), key, cost)

    def stats(self) -> Stats:
        """Counts of the calls made on this limiter. Counting the keys reads the whole table."""
        binding = self._binding()
        evicted, keys = map(sum, zip(*(it.census() for it in binding.budgets), strict=True))
        is_remote = any(budget.store for budget in binding.budgets)
        return Stats(*binding.counts(), evicted, None if is_remote else keys)

    async def stats_async(self) -> Stats:
        """`stats` on a worker thread."""
        stats: Stats = await load("asyncio").to_thread(self.stats)
        return stats

    async def __aenter__(self) -> Grant:
        grant = self.hold()
        try:
            if (unmet := grant._try()) is not None:
                await enter(AWAITING, unmet)
            self._begin_block(grant)
        except BaseException:
            self._abandon_block(grant)
            raise
        return grant

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self

    async def _peek(self, driver: Driver, key: Key, cost: Cost) -> Decision:
        begun = self._begin_asking(False, key, cost)
        return begun if isinstance(begun, Decision) else await decide(driver, begun)

    async def _usage(self, driver: Driver, key: Key) -> list[Usage]:
        decisions = await run(driver, self._call(Op.PEEK, key, 0, FOREVER))
        names = (label or it.placement.name or repr(it.policy) for label, it in self._members)
        return [
            Usage(name, it.limit, it._used, it.remaining, it.reset_after)
            for name, it in zip(names, decisions, strict=True)
        ]

    @property
    def _policies(self) -> list[Policy]:
        return [member.policy for _, member in self._members]
