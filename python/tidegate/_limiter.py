"""The calls that every limiter has. The hot ones are inherited from the native `Core`."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple, Self

from . import _binding
from ._grants import give_back
from ._io import AWAITING, BLOCKING, finish
from ._native import FOREVER, Core, Decision, Op, to_nanos
from ._scope import Scope, caller, is_top_level, next_name
from ._waiting import Waiter

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Sequence

    from ._clock import ManualClock
    from ._io import Io
    from ._native import Grant, Route
    from ._single import Single
    from ._stores import Store
    from ._types import Cost, Duration, Key


class Stats(NamedTuple):
    """Counts since the state was made, summed over the workers that share it on this host."""

    allowed: int
    refused: int
    waited: int
    degraded: int
    evicted: int
    #: Keys that are still recovering, paused or holding permits. None on Redis.
    keys: int | None


class Limiter(Core):
    """The base type of every limiter. Immutable, and safe across threads, loops and `fork`."""

    __slots__ = ("__weakref__",)

    def __new__(cls, *arguments: object, **options: object) -> Self:
        raise TypeError(
            'Limiter is only a base type: use Limiter.parse("100/minute") or, say, TokenBucket'
        )

    @staticmethod
    def parse(
        text: str,
        *,
        name: str | None = None,
        store: Store | str | None = None,
        clock: ManualClock | None = None,
    ) -> Limiter:
        """A `SlidingLog` for a rate such as "100/minute", or an `AllOf` for several."""
        from ._all_of import from_text

        return from_text(text, Scope.given(name, store, clock))._declare()

    async def try_acquire_async(self, key: Key = None, cost: Cost = 1) -> bool:
        """Spend `cost` if it fits, and say whether it did."""
        allowed = self._try_here(key, cost)
        return (await self._hit_remote_async(key, cost)).allowed if allowed is None else allowed

    async def hit_async(self, key: Key = None, cost: Cost = 1) -> Decision:
        """Spend `cost` if it fits, and return the figures."""
        decision = self._hit_here(key, cost)
        return await self._hit_remote_async(key, cost) if decision is None else decision

    async def peek_async(self, key: Key = None, cost: Cost = 1) -> Decision:
        """Say whether `cost` would fit, and spend nothing."""
        return await self._peek(AWAITING, key, cost)

    async def acquire_async(
        self, key: Key = None, cost: Cost = 1, *, timeout: Duration | None = None
    ) -> None:
        """Wait until `cost` fits and spend it, or raise `RateLimitExceeded`."""
        if not self._acquire_here(key, cost, timeout):
            await Waiter(self.hold(key, cost, timeout=timeout), AWAITING).wait()

    async def release_async(self, key: Key = None, cost: Cost = 1) -> None:
        """Give back permits that this process holds."""
        await self._change(AWAITING, Op.RELEASE, key, cost)

    async def try_acquire_many_async(self, keys: Iterable[Key], cost: Cost = 1) -> list[bool]:
        """`try_acquire` for each key in order, as one batch."""
        route = self._route()
        if route.runner is None:
            return self.try_acquire_many(keys, cost)
        answers = await route.runner._take_many_async(self._batch(keys, cost))
        return [route.conclude(decisions).allowed for decisions in answers]

    def refund(self, key: Key = None, cost: Cost = 1) -> None:
        """Give back the newest live units, never above full."""
        finish(self._change(BLOCKING, Op.REFUND, key, cost))

    async def refund_async(self, key: Key = None, cost: Cost = 1) -> None:
        """Give back the newest live units, never above full."""
        await self._change(AWAITING, Op.REFUND, key, cost)

    def charge(self, key: Key = None, cost: Cost = 1) -> None:
        """Spend whether or not it fits. The debt delays later calls."""
        finish(self._change(BLOCKING, Op.CHARGE, key, cost))

    async def charge_async(self, key: Key = None, cost: Cost = 1) -> None:
        """Spend whether or not it fits. The debt delays later calls."""
        await self._change(AWAITING, Op.CHARGE, key, cost)

    def pause(self, key: Key = None, *, seconds: Duration) -> None:
        """Refuse this key, and hold its waiters, for that long. Never shortens a pause."""
        finish(self._change(BLOCKING, Op.PAUSE, key, 1, to_nanos("seconds", seconds)))

    async def pause_async(self, key: Key = None, *, seconds: Duration) -> None:
        """Refuse this key, and hold its waiters, for that long. Never shortens a pause."""
        await self._change(AWAITING, Op.PAUSE, key, 1, to_nanos("seconds", seconds))

    def reset(self, key: Key = None) -> None:
        """Forget this key's usage and any pause."""
        finish(self._change(BLOCKING, Op.RESET, key, 1))

    async def reset_async(self, key: Key = None) -> None:
        """Forget this key's usage and any pause."""
        await self._change(AWAITING, Op.RESET, key, 1)

    def stats(self) -> Stats:
        """Counts of the calls made on this limiter. Counting the keys reads the whole table."""
        route = self._route()
        evicted, keys = map(sum, zip(*(place.census() for place in route.places), strict=True))
        return Stats(*route.counts(), evicted, None if route.runner else keys)

    async def stats_async(self) -> Stats:
        """`stats` on a worker thread."""
        import asyncio

        return await asyncio.to_thread(self.stats)

    async def __aenter__(self) -> Grant:
        grant = self.hold()
        return grant if grant._try() else await Waiter(grant, AWAITING).wait()

    async def __aexit__(self, kind: object, error: object, traceback: object, /) -> None:
        if unfinished := self._leave():
            await give_back(AWAITING, *unfinished)

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self

    async def _change(self, io: Io, op: Op, key: Key, cost: Cost, nanos: int = 0) -> None:
        route, parts = self._request(op, key, cost)
        await io.run(route.runner, op, parts, nanos)

    async def _peek(self, io: Io, key: Key, cost: Cost) -> Decision:
        route, parts = self._request(Op.PEEK, key, cost)
        decisions = await io.run(route.runner, Op.PEEK, parts, FOREVER)
        return Decision._tightest(decisions)

    async def _hit_remote_async(self, key: Key, cost: Cost) -> Decision:
        route, parts = self._request(Op.TAKE, key, cost)
        return route.conclude(await AWAITING.run(route.runner, Op.TAKE, parts, FOREVER))

    # `Core` calls the next ones.

    def _bind(self) -> Route:
        return _binding.bind(self)

    def _peek_remote(self, key: Key, cost: Cost) -> Decision:
        return finish(self._peek(BLOCKING, key, cost))

    def _release_remote(self, key: Key, cost: Cost) -> None:
        finish(self._change(BLOCKING, Op.RELEASE, key, cost))

    # How declarations, here and in the decorator and framework modules, place a limiter.

    @property
    def _members(self) -> Sequence[tuple[str | None, Single]]:
        """The limiters that keep state, each with the name that mappings know it by."""
        raise NotImplementedError

    @property
    def _policy_text(self) -> str:
        raise NotImplementedError

    def _copy_as(self, name: str, *, automatic: bool, scope: Scope | None = None) -> Limiter:
        """The same policy on the state of that name. `scope` fills in a missing store or clock."""
        raise NotImplementedError

    def _share(self, name_for: Callable[[str], str | None]) -> Self:
        """Share what is private only by default, under the name given for its policy text."""
        for _, member in self._members:
            if member._scope.name is None and not member._scope.confined:
                name = name_for(member._policy_text)
                if name is not None:
                    member._move(member._scope._replace(name=name, automatic=True))
        return self

    def _declare(self) -> Self:
        """Apply the scope rules to a limiter that the user's code has just made."""
        frame = caller()
        top_level = is_top_level(frame)
        for _, member in self._members:
            if (top_level or member._scope.store) and not member._in_use:
                member._share(lambda policy: next_name(frame, policy))
        return self
