"""What an app can ask of its web limits, apart from admitting requests."""

from typing import Any

from .._base.driver import AWAITING, BLOCKING, Driver, finish
from .._base.types import Cost, Duration, Key
from .._limiters.calls import Usage
from .._limiters.classes import Limiter
from .._limiters.slow_path import change
from .._native import Op, to_nanos
from .._placement.known_keys import keys_known_as
from .._stores.dispatch import run
from .keys import data_of
from .limit import Limit
from .transaction import TRANSACTION


class Controls:
    """A key is given as an operator knows it: an address, a header's value, or a user's id."""

    _limits: list[Limit]

    def settle(self, request: Any, cost: Cost) -> None:
        """Correct what this request was charged to its true cost, once."""
        finish(self._settle(BLOCKING, request, cost))

    async def settle_async(self, request: Any, cost: Cost) -> None:
        """Correct what this request was charged to its true cost, once."""
        await self._settle(AWAITING, request, cost)

    def usage(self, request_or_key: Any = None) -> list[Usage]:
        """What a request's client, or a key, has used. Spends nothing."""
        return finish(self._usage(BLOCKING, request_or_key))

    async def usage_async(self, request_or_key: Any = None) -> list[Usage]:
        """What a request's client, or a key, has used. Spends nothing."""
        return await self._usage(AWAITING, request_or_key)

    def pause(self, key: Key = None, *, seconds: Duration) -> None:
        """Refuse this key on every route and plan for that long."""
        finish(self._change(BLOCKING, Op.PAUSE, key, to_nanos("seconds", seconds)))

    async def pause_async(self, key: Key = None, *, seconds: Duration) -> None:
        """Refuse this key on every route and plan for that long."""
        await self._change(AWAITING, Op.PAUSE, key, to_nanos("seconds", seconds))

    def unpause(self, key: Key = None) -> None:
        """End this key's pause, and keep its usage."""
        finish(self._change(BLOCKING, Op.UNPAUSE, key))

    async def unpause_async(self, key: Key = None) -> None:
        """End this key's pause, and keep its usage."""
        await self._change(AWAITING, Op.UNPAUSE, key)

    def reset(self, key: Key = None) -> None:
        """Forget this key's usage and any pause."""
        finish(self._change(BLOCKING, Op.RESET, key))

    async def reset_async(self, key: Key = None) -> None:
        """Forget this key's usage and any pause."""
        await self._change(AWAITING, Op.RESET, key)

    def _in_force(self) -> list[Limit]:
        if not self._limits:
            raise RuntimeError(
                "there is no limit here yet: a rule has one once its app has started"
            )
        return self._limits

    async def _settle(self, driver: Driver, request: Any, cost: Cost) -> None:
        if (data := data_of(request)) is None:
            raise TypeError(f"settle takes the request first, not {type(request).__name__}")
        for limit in self._in_force():
            if spend := data.get(TRANSACTION) and data[TRANSACTION].spend_of(limit):
                await change(driver, spend[1]._settlement(cost))

    async def _usage(self, driver: Driver, given: Any) -> list[Usage]:
        data, budgets = data_of(given), list[Any]()
        for limit in self._in_force():
            if data and ("headers" in data or "REQUEST_METHOD" in data):
                budgets += filter(None, [await limit.budget_of(driver, given)])
            else:
                budgets += limit.budgets_of(keys_known_as(given, limit.notes)[-1])
        return [usage for limiter, key in budgets for usage in await limiter._usage(driver, key)]

    async def _change(self, driver: Driver, op: Op, known: Key, nanos: int = 0) -> None:
        limits = self._in_force()
        # One client's key must not pause, or reset, a budget that everybody shares.
        if not (matching := [it for it in limits if (it.key is None) == (known is None)]):
            raise ValueError("a key is needed" if known is None else "this limit has no keys")
        clients = [(it, keys_known_as(known, it.notes)) for it in matching]
        for limit, keys in clients:
            for client in keys:
                await limit.pauses.change(driver, op, client, nanos)
                for limiter, key in limit.budgets_of(client) if op != Op.PAUSE else ():
                    await run(driver, limiter._call(op, key, 1))


class Attachable(Controls):
    """The base of what a user puts on views. One is one budget, wherever it is put."""

    def __init__(self, limit: Limit) -> None:
        self._limit, self._limits = limit, [limit]

    @property
    def limiter(self) -> Limiter | None:
        """None if the limit is chosen for each request."""
        return self._limit.limiter
