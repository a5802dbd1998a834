"""The two ways to wait, so that one coroutine body serves sync and async callers.

`BLOCKING` never suspends, which lets `finish` run such a body without an event loop.
"""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from functools import partial
from itertools import count
from typing import Any, TypeVar

from .._native import Signal, real_nanos
from .lazy import load

T = TypeVar("T")

_CTRL_C_CHECK_SECONDS = 0.05
_GREEN_POLL_SECONDS = 0.005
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


def is_cooperative() -> bool:
    """Whether gevent or eventlet has taken over sleeping."""
    return str(getattr(time.sleep, "__module__", "")).startswith(("gevent", "eventlet"))


def running_trio() -> Any:
    """The module, if this is one of its tasks."""
    trio = sys.modules.get("trio")
    if trio:
        with suppress(RuntimeError):
            return trio.lowlevel.current_task() and trio
    return None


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
        elif is_cooperative():
            # Their events are not safe to set from another thread.
            if not signal.wait(0):
                time.sleep(min(seconds, _GREEN_POLL_SECONDS))
        elif threading.current_thread() is threading.main_thread():
            end = real_nanos() / 1e9 + seconds
            while seconds > 0 and not signal.wait(min(seconds, _CTRL_C_CHECK_SECONDS)):
                seconds = end - real_nanos() / 1e9
        else:
            signal.wait(seconds)

    def cohort(self) -> int:
        threading = load("threading")
        # A signal handler can hold up a waiter on the main thread, and can itself wait.
        return next(_own_cohorts) if threading.current_thread() is threading.main_thread() else 0


class _Awaiting(Driver):
    lateness = 1_400_000  # Event loops round timers up to a millisecond.

    async def sleep(self, signal: Signal, seconds: float) -> None:
        if trio := running_trio():
            event, token = trio.Event(), trio.lowlevel.current_trio_token()
            signal.call_when_set(partial(_set_in_trio, trio, token, event))
            with trio.move_on_after(seconds):
                await event.wait()
            return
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
        trio = running_trio()
        return id(
            trio.lowlevel.current_trio_token() if trio else load("asyncio").get_running_loop()
        )


def _set_in_trio(trio: Any, token: Any, event: Any) -> None:
    with suppress(trio.RunFinishedError):
        token.run_sync_soon(event.set)


BLOCKING = _Blocking()
AWAITING = _Awaiting()


def in_background(name: str, work: Callable[[], object]) -> bool:
    """False if no thread can be started, as while the interpreter exits."""
    try:
        load("threading").Thread(target=work, name=f"tidegate-{name}", daemon=True).start()
    except RuntimeError:
        return False
    return True
