"""The two ways to wait, so that one coroutine body serves sync and async callers.

`BLOCKING` never suspends, which lets `finish` run such a body without an event loop.
"""

from __future__ import annotations

import sys
import time
from functools import cache
from itertools import count
from typing import TYPE_CHECKING, Any, TypeVar

from ._native import Op, run_local, wake_waiters

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop, Future
    from collections.abc import Callable, Coroutine, Sequence
    from types import ModuleType

    from ._native import Decision, Signal
    from ._stores import Runner
    from ._types import Part

T = TypeVar("T")

_CTRL_C_CHECK_SECONDS = 0.05
_LONGEST_SLEEP_SECONDS = 3600.0
_GIVES_BACK = (Op.REFUND, Op.REVOKE, Op.RELEASE, Op.RESET)
_own_lanes = count(1, 2)  # Odd, so never a loop's address.


def finish(body: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine that never suspends."""
    try:
        body.send(None)
    except StopIteration as done:
        result: T = done.value
        return result
    raise AssertionError("a blocking call suspended")


class Io:
    #: How late a timed sleep tends to end, in nanoseconds.
    lateness: int

    async def run(
        self, runner: Runner | None, op: Op, parts: Sequence[Part], nanos: int = 0
    ) -> list[Decision]:
        """Carry out one call, here or through `runner`."""
        if runner is None:
            return run_local(op, parts, nanos)
        decisions = await self.ask(runner, op, parts, nanos) if parts else []
        if op in _GIVES_BACK:
            wake_waiters(parts)
        return decisions

    async def ask(
        self, runner: Runner, op: Op, parts: Sequence[Part], nanos: int
    ) -> list[Decision]:
        raise NotImplementedError

    async def sleep(self, signal: Signal, seconds: float) -> None:
        """Wait for the signal or the time, or with 0 just let others run. May return early."""
        raise NotImplementedError

    def lane(self) -> int:
        """Waiters that stall together have the same lane."""
        raise NotImplementedError


class _Blocking(Io):
    lateness = 300_000

    async def ask(
        self, runner: Runner, op: Op, parts: Sequence[Part], nanos: int
    ) -> list[Decision]:
        return runner._run(op, parts, nanos)

    async def sleep(self, signal: Signal, seconds: float) -> None:
        import threading

        seconds = min(seconds, _LONGEST_SLEEP_SECONDS)
        gevent = sys.modules.get("gevent.monkey")
        if not seconds:
            time.sleep(0)
        elif gevent and gevent.is_module_patched("threading"):
            # A native wait would stop every greenlet of this thread.
            event = threading.Event()
            signal.call_when_set(event.set)
            event.wait(seconds)
        elif threading.current_thread() is threading.main_thread():
            end = time.monotonic() + seconds
            while seconds > 0 and not signal.wait(min(seconds, _CTRL_C_CHECK_SECONDS)):
                seconds = end - time.monotonic()
        else:
            signal.wait(seconds)

    def lane(self) -> int:
        import threading

        # A signal handler can hold up a waiter on the main thread, and can itself wait.
        return next(_own_lanes) if threading.current_thread() is threading.main_thread() else 0


class _Awaiting(Io):
    lateness = 1_400_000  # Event loops round timers up to a millisecond.

    async def ask(
        self, runner: Runner, op: Op, parts: Sequence[Part], nanos: int
    ) -> list[Decision]:
        return await runner._run_async(op, parts, nanos)

    async def sleep(self, signal: Signal, seconds: float) -> None:
        if not seconds:
            await _asyncio().sleep(0)
            return
        loop = _asyncio().get_running_loop()
        woken = signal.wait_async(_ClosableLoop(loop))
        if seconds == float("inf"):
            await woken
            return
        timer = loop.call_later(min(seconds, _LONGEST_SLEEP_SECONDS), signal.set)
        try:
            await woken
        finally:
            timer.cancel()

    def lane(self) -> int:
        return id(_asyncio().get_running_loop())


@cache
def _asyncio() -> ModuleType:
    import asyncio

    return asyncio


class _ClosableLoop:
    """The loop as pyo3-async-runtimes sees it, which would print a traceback on a closed one."""

    __slots__ = ("_loop",)

    def __init__(self, loop: AbstractEventLoop) -> None:
        self._loop = loop

    def create_future(self) -> Future[None]:
        return self._loop.create_future()

    def call_soon_threadsafe(self, callback: Callable[..., object], *args: Any, **_: Any) -> None:
        loop, asyncio = self._loop, _asyncio()
        try:
            if asyncio._get_running_loop() is loop and asyncio.current_task():
                loop.call_soon(callback, *args)  # The loop is awake: spare it the system calls.
            else:
                loop.call_soon_threadsafe(callback, *args)
        except RuntimeError:
            if not loop.is_closed():
                raise


BLOCKING = _Blocking()
AWAITING = _Awaiting()
