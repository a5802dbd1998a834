"""Test a program's limits with no sleeping and no Redis."""

from __future__ import annotations

from contextlib import contextmanager
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from . import _binding
from ._clock import ManualClock
from ._native import rebind_all
from ._stores import MemoryStore

if TYPE_CHECKING:
    from collections.abc import Iterator

    from ._limiter import Limiter
    from ._native import Table

__all__ = ["ManualClock", "disabled", "isolated"]


class Sandbox:
    """The clock and memory that stand in for every limiter's own."""

    def __init__(self) -> None:
        self.clock = ManualClock()
        self.store = MemoryStore()
        self.own_tables: WeakKeyDictionary[Limiter, Table] = WeakKeyDictionary()


@contextmanager
def isolated() -> Iterator[ManualClock]:
    """Put every limiter, existing ones too, on fresh memory and the clock this yields."""
    outer, sandbox = _binding.sandbox, Sandbox()
    _binding.sandbox = sandbox
    rebind_all()
    try:
        yield sandbox.clock
    finally:
        _binding.sandbox = outer
        rebind_all()


@contextmanager
def disabled() -> Iterator[None]:
    """Let every call in this process pass, and spend nothing."""
    _binding.switched_off.append(None)
    rebind_all()
    try:
        yield
    finally:
        _binding.switched_off.pop()
        rebind_all()
