"""A clock that tests move by hand."""

from __future__ import annotations

from _thread import RLock
from heapq import heappop, heappush
from itertools import count
from typing import TYPE_CHECKING, Any

from ._native import ManualTime, Signal, to_nanos
from ._stores import MemoryStore

if TYPE_CHECKING:
    from ._types import Duration


class ManualClock(ManualTime):
    """Starts at 0 and moves only when told to. Counts whole nanoseconds, rounded to nearest."""

    def __init__(self) -> None:
        self._alarms: list[tuple[int, int, Signal]] = []  # A heap of (time, arrival, signal).
        self._arrivals = count()
        self._lock = RLock()
        self._store = MemoryStore()

    def now(self) -> float:
        """The time in seconds."""
        return self._nanos / 1e9

    def advance(self, seconds: Duration) -> None:
        """Move forward, and wake the waiters whose time has come."""
        self._add(to_nanos("seconds", seconds))
        self._ring()

    def set(self, seconds: Duration) -> None:
        """Jump to a time, even an earlier one."""
        self._set(to_nanos("seconds", seconds))
        self._ring()

    def _set_alarm(self, signal: Signal, nanos: int) -> None:
        """An alarm is never withdrawn: a waiter that wakes for nothing goes back to sleep."""
        with self._lock:
            heappush(self._alarms, (nanos, next(self._arrivals), signal))
        self._ring()

    def _ring(self) -> None:
        due = []
        with self._lock:
            while self._alarms and self._alarms[0][0] <= self._nanos:
                due.append(heappop(self._alarms)[2])
        for signal in due:
            signal.set()

    def __repr__(self) -> str:
        return f"<ManualClock at {self.now()}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return ManualClock, (), self._nanos

    def __setstate__(self, nanos: int) -> None:
        self._set(nanos)
