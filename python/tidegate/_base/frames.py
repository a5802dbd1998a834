"""Who has called into this package."""

import sys
from types import FrameType

_COMPREHENSIONS = {"<listcomp>", "<dictcomp>", "<setcomp>", "<genexpr>"}


def caller() -> FrameType:
    """The nearest frame outside this package."""
    frame = sys._getframe(1)
    while frame.f_back and (
        str(frame.f_globals.get("__name__")).startswith("tidegate.")
        or frame.f_code.co_name in _COMPREHENSIONS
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
