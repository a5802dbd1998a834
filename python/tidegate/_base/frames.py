"""Who has called into this package."""

import sys
from types import CodeType, FrameType, FunctionType

from .lazy import load

_COMPREHENSIONS = {"<listcomp>", "<dictcomp>", "<setcomp>", "<genexpr>"}
_CO_OPTIMIZED = 1  # Set on a function's code, not on a module's or a class body's.


def caller() -> FrameType:
    """The nearest frame outside this package."""
    frame = sys._getframe(1)
    while frame.f_back and (
        str(frame.f_globals.get("__name__")).startswith("tidegate.") or is_comprehension(frame)
    ):
        frame = frame.f_back
    return frame


def frame_running(function: str, *packages: str) -> FrameType | None:
    """The nearest frame of a function of that name in one of those packages."""
    frame: FrameType | None = caller()
    while frame and not (
        frame.f_code.co_name == function
        and frame.f_globals.get("__name__", "").startswith(packages)
    ):
        frame = frame.f_back
    return frame


def is_comprehension(frame: FrameType) -> bool:
    return frame.f_code.co_name in _COMPREHENSIONS


def is_top_level(frame: FrameType) -> bool:
    """Whether the frame is the body of a module, or of a class that no function encloses."""
    code = frame.f_code
    return not code.co_flags & _CO_OPTIMIZED and "<locals>" not in code.co_qualname


def written_as(function: object) -> tuple[str, CodeType] | None:
    """The module and code of the `def` under any wrappers. None for any other callable."""
    original = load("inspect").unwrap(function) if isinstance(function, FunctionType) else None
    return (original.__module__, original.__code__) if isinstance(original, FunctionType) else None
