"""Runs an event loop's blocking work on one thread, in order.

An executor will not do: an interrupt inside `submit` can leave one of its locks held for good.
"""

from __future__ import annotations

from collections.abc import Callable
from queue import Empty, SimpleQueue
from threading import Lock
from typing import Generic

from .._base.driver import T, in_background

_IDLE_SECONDS = 1.0


class Courier(Generic[T]):
    """`deliver` gets all the items that are waiting. The thread ends when there are none."""

    def __init__(self, name: str, deliver: Callable[[list[T]], object]) -> None:
        self._name, self._deliver = name, deliver
        self._waiting: SimpleQueue[T] = SimpleQueue()
        self._works = Lock()

    def hand(self, item: T) -> None:
        self._waiting.put(item)
        self.resume()

    def resume(self) -> None:
        """For when `hand` may have been interrupted."""
        if self._waiting.empty() or self._works.locked():
            return
        if not in_background(self._name, self._work):
            self._work(idle_seconds=0)  # The interpreter is ending.

    def _work(self, idle_seconds: float = _IDLE_SECONDS) -> None:
        waiting = self._waiting
        while not waiting.empty() and self._works.acquire(blocking=False):
            try:
                while True:
                    first = waiting.get(timeout=idle_seconds)
                    self._deliver([first, *(waiting.get() for _ in range(waiting.qsize()))])
            except Empty:
                pass
            finally:
                self._works.release()
