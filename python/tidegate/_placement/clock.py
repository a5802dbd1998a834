"""A clock that tests move by hand."""

from __future__ import annotations

from typing import Any

from .._native import ManualTime
from .._stores.store import MemoryStore


class ManualClock(ManualTime):
    """Starts at 0 and moves only when told to. Counts whole nanoseconds, rounded to nearest."""

    def __init__(self) -> None:
        self._store = MemoryStore()

    def __repr__(self) -> str:
        return f"<ManualClock at {self.now()}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return ManualClock, (), self._nanos

    def __setstate__(self, nanos: int) -> None:
        self._set(nanos)
