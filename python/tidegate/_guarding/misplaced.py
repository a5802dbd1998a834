"""Finds a limit written above the route decorator, where the route never calls it."""

from __future__ import annotations

from collections.abc import Iterable
from types import FrameType, FunctionType
from typing import Any
from weakref import WeakSet

from .._base.lazy import load

_limited: WeakSet[Any] = WeakSet()
#: Flask apps have no start-up hook, so their views are checked as each limit is declared.
watched_apps: WeakSet[Any] = WeakSet()


def note_limited(function: object, frame: FrameType) -> None:
    """Remember a function that `frame` limits with `@`, which takes its name away from it.

    One that is limited by a plain call keeps its name, and may well be routed as it is.
    """
    is_unwrapped = isinstance(function, type | FunctionType) and not hasattr(
        function, "__wrapped__"
    )
    if is_unwrapped and load("tidegate._placement.statements").statement_of(frame).is_above_a_route:
        raise _misplaced(function)
    inner = function
    while isinstance(inner, FunctionType):
        if _is_being_defined(inner, frame):
            if isinstance(function, FunctionType):
                _limited.add(function)
            for app in list(watched_apps):
                check_views(view for view in app.view_functions.values() if view is function)
            return
        inner = getattr(inner, "__wrapped__", None)


def _is_being_defined(function: FunctionType, frame: FrameType) -> bool:
    code = function.__code__
    if code.co_filename != frame.f_code.co_filename:
        return False
    last_line = max(line or 0 for _, _, line in code.co_lines())
    return code.co_firstlineno <= frame.f_lineno < last_line


def check_views(views: Iterable[object]) -> None:
    for view in views:
        if isinstance(view, FunctionType) and view in _limited:
            raise _misplaced(view)


def _misplaced(view: Any) -> TypeError:
    return TypeError(
        f"the rate limit on {view.__module__}.{view.__qualname__} is written above its "
        "route decorator, so the route never calls it. Move it below that decorator"
        + (", or into the class" if isinstance(view, type) else "")
    )
