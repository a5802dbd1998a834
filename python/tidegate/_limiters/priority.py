"""Which waits go first."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

HIGHEST = 32_767
PRIORITY = ContextVar("tidegate.priority", default=0)


@contextmanager
def priority(level: int, /) -> Iterator[None]:
    """Give every wait in this block, in this thread or task, a priority. Higher goes first."""
    if isinstance(level, bool) or not isinstance(level, int):
        raise TypeError(f"a priority must be an int, not {type(level).__name__}")
    if abs(level) > HIGHEST:
        raise ValueError(f"a priority must be from -{HIGHEST} to {HIGHEST}, not {level}")
    before = PRIORITY.set(level)
    try:
        yield
    finally:
        PRIORITY.reset(before)
