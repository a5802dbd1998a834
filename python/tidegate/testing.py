"""Test a program's limits with no sleeping and no Redis."""

from ._placement.clock import ManualClock
from ._placement.settings import disabled, isolated

__all__ = ["ManualClock", "disabled", "isolated"]
