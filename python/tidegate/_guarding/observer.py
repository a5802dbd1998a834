"""`on_refusal=` and `dry_run=True`, for the decorator and the web layer alike."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Coroutine
from functools import cached_property
from typing import Any, NamedTuple

from .._base.driver import Driver
from .._base.lazy import load
from .._base.log import logger
from .._base.types import Key
from .._limiters.classes import Limiter
from .._limiters.waiting import Waiter
from .._native import Decision, Grant, StoreUnavailable

_DEBUG, _INFO = 10, 20


class Refusal(NamedTuple):
    """What `on_refusal` is given. Its repr leaves out the key, which may be a secret."""

    limiter: Limiter
    key: Key
    decision: Decision
    #: Whether the call goes ahead all the same.
    dry_run: bool
    #: The framework's request, or None under the decorator.
    request: Any = None

    def __repr__(self) -> str:
        return f"Refusal({self.limiter!r}, {self.decision!r}, dry_run={self.dry_run})"


class Observer:
    """Reports refusals. Whoever gets one back turns the call away unless it `rehearses`."""

    def __init__(self, on_refusal: Callable[[Refusal], object] | None, dry_run: bool) -> None:
        if on_refusal is not None and not callable(on_refusal):
            raise TypeError(f"on_refusal must be callable, not {type(on_refusal).__name__}")
        if not isinstance(dry_run, bool):
            raise TypeError(f"dry_run must be True or False, not {dry_run!r}")
        self.on_refusal = on_refusal
        self.dry_run = dry_run

    def rehearses(self, limiter: Limiter) -> bool:
        """Whether the program declares a dry run, which no operator has ended."""
        return self.dry_run and not limiter._is_enforced()

    async def wait(self, driver: Driver, limiter: Limiter, grant: Grant) -> Decision | None:
        """Fill a grant, or return the decision that left it empty.

        That is a refusal, except in a dry run whose store has failed. A call that only an
        operator's dry run lets pass fills its grant, and returns its decision too.
        """
        try:
            refusal = await Waiter(grant, driver).wait()
            is_rehearsed = refusal is None and grant.decision._rehearsed is not None
            return grant.decision if is_rehearsed else refusal
        except StoreUnavailable:
            if not self.rehearses(limiter):
                raise
            call = grant._call()
            limit = min(part.budget.policy.limit for part in call.parts)
            return call.conclude([Decision(True, limit, limit, degraded=True)])

    def report(
        self, limiter: Limiter, key: Key, decision: Decision, request: object = None
    ) -> Coroutine[Any, Any, None] | None:
        """Log a refusal and call `on_refusal`. If that is async, returns what is left to await."""
        dry_run = self.dry_run and self.rehearses(limiter)
        if decision:
            if (rehearsed := decision._rehearsed) is None:
                return None
            decision, dry_run = rehearsed, True
        level = _INFO if dry_run else _DEBUG
        if self._logger.isEnabledFor(level):
            verb = "would have refused" if dry_run else "refused"
            message = "%r %s a call; retry after %.6g s"
            self._logger.log(level, message, limiter, verb, decision.retry_after)
        if self.on_refusal is None:
            return None
        try:
            result: Any = self.on_refusal(Refusal(limiter, key, decision, dry_run, request))
        except Exception as error:
            _log_failure(error)
            return None
        return _await_callback(result) if hasattr(result, "__await__") else None

    @cached_property
    def _logger(self) -> Any:
        return logger()


async def _await_callback(result: Awaitable[object]) -> None:
    try:
        await result
    except Exception as error:
        _log_failure(error)


def _log_failure(error: Exception) -> None:
    """A broken callback must not change the outcome. Its message may quote the key."""
    frames = "".join(load("traceback").format_tb(error.__traceback__))
    logger().error("on_refusal raised %s\n%s", type(error).__name__, frames.rstrip())
