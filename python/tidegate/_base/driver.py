"""The two ways to wait, so that one coroutine body serves sync and async callers.

`BLOCKING` never suspends, which lets `finish` run such a body without an event loop.
"""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Coroutine
from itertools import count
from typing import Any, TypeVar

from .._native import Signal
from .lazy import load

T = TypeVar("T")

_CTRL_C_CHECK_SECONDS = 0.05
_LONGEST_SLEEP_SECONDS = 3600.0
_own_cohorts = count(1, 2)  # Odd, so never a loop's address.


def finish(body: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine that never suspends."""
    try:
        body.send(None)
    except StopIteration as done:
        result: T = done.value
        return result
    raise AssertionError("a blocking call suspended")


class Driver:
    #: How late a timed sleep tends to end, in nanoseconds.
    lateness: int

    async def sleep(self, signal: Signal, seconds: float) -> None:
        """Wait for the signal or the time, or with 0 just let others run. May return early."""
        raise NotImplementedError

    def cohort(self) -> int:
        """Waiters that stall together have the same cohort."""
        raise NotImplementedError


class _Blocking(Driver):
    lateness = 300_000

    async def sleep(self, signal: Signal, seconds: float) -> None:
        threading, seconds = load("threading"), min(seconds, _LONGEST_SLEEP_SECONDS)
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

    def cohort(self) -> int:
        threading = load("threading")
        # A signal handler can hold up a waiter on the main thread, and can itself wait.
        return next(_own_cohorts) if threading.current_thread() is threading.main_thread() else 0


class _Awaiting(Driver):
    lateness = 1_400_000  # Event loops round timers up to a millisecond.

    async def sleep(self, signal: Signal, seconds: float) -> None:
        if not seconds:
            await load("asyncio").sleep(0)
            return
        loop = load("asyncio").get_running_loop()
        woken = signal.wait_async(loop)
        if seconds == float("inf"):
            await woken
            return
        timer = loop.call_later(min(seconds, _LONGEST_SLEEP_SECONDS), signal.set)
        try:
            await woken
        finally:
            timer.cancel()

    def cohort(self) -> int:
        return id(load("asyncio").get_running_loop())


BLOCKING = _Blocking()
AWAITING = _Awaiting()


def in_background(name: str, work: Callable[[], object]) -> bool:
    """False if no thread can be started, as while the interpreter exits."""
    try:
        load("threading").Thread(target=work, name=f"tidegate-{name}", daemon=True).start()
    except RuntimeError:
        return False
    return True
