"""Waiters that a test starts one at a time, so that their order of arrival is known."""

import asyncio
import threading
import time
from concurrent.futures import Future
from contextvars import ContextVar

from tidegate._base.driver import AWAITING, BLOCKING
from tidegate._native import Op, Signal, Ticket

PATIENCE = 30
_has_arrived = ContextVar("has_arrived", default=None)


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.001)


def queued_units(limiter, key=None):
    """The total cost of the calls that are in line for a key."""
    ticket = Ticket(limiter._call(Op.TAKE, key, 0))
    try:
        return ticket.join(0, Signal())
    finally:
        ticket.leave()


def still_waiting(*waiters):
    """Gives a wrong grant the time to show. A slow machine cannot make this false."""
    time.sleep(0.01)
    return not any(waiter.done() for waiter in waiters)


class Crowd:
    """Runs calls on threads, or as tasks of a loop on another thread."""

    def __init__(self, kind, monkeypatch):
        self.kind = kind
        self.sleeps = self.longest_sleep = 0
        self._threads = []
        self._loop = asyncio.new_event_loop()
        self._loop_thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._loop_thread.start()
        for driver in (AWAITING, BLOCKING):
            monkeypatch.setattr(type(driver), "sleep", self._watched(type(driver).sleep))

    def _watched(self, sleep):
        def watched(driver, signal, seconds):
            if threading.current_thread().name == "tidegate-leases":
                return sleep(driver, signal, seconds)
            self.sleeps += 1
            self.longest_sleep = max(self.longest_sleep, seconds)
            if arrived := _has_arrived.get():
                arrived.set()
            return sleep(driver, signal, seconds)

        return watched

    def acquire(self, limiter, *args, kind=None, **kwargs):
        """Returns the call's future once it is asleep or over."""
        arrived = threading.Event()

        async def as_task():
            _has_arrived.set(arrived)
            await limiter.acquire_async(*args, **kwargs)

        def as_thread():
            _has_arrived.set(arrived)
            try:
                future.set_result(limiter.acquire(*args, **kwargs))
            except Exception as error:
                future.set_exception(error)

        if (kind or self.kind) == "tasks":
            future = asyncio.run_coroutine_threadsafe(as_task(), self._loop)
        else:
            future = Future()
            self._threads.append(threading.Thread(target=as_thread, daemon=True))
            self._threads[-1].start()
        future.add_done_callback(lambda _: arrived.set())
        assert arrived.wait(PATIENCE)
        return future

    def close(self):
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._loop_thread.join()
        with asyncio.Runner(loop_factory=lambda: self._loop):
            pass  # Leaving cancels the tasks that remain, and closes the loop.
        for thread in self._threads:
            thread.join(1)
            assert not thread.is_alive(), "a thread is still waiting"
