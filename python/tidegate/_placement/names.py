"""The automatic names by which workers match up their declarations.

A name is module, qualified name and policy, then a count of the like declarations before it.
Every worker runs the same declarations in the same order, and so arrives at the same names.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from itertools import count
from types import FrameType, FunctionType

from .._base.frames import caller
from .._base.lazy import load

#: Given what is declared, returns a name that every worker arrives at.
Namer = Callable[[str], str]

_FRAMEWORKS = ("starlette.", "fastapi.", "litestar.")
_CO_OPTIMIZED = 1  # Set on a function's code, not on a module's or a class body's.
_ordinals: dict[str, count[int]] = {}
_names_by_place: dict[object, str] = {}
_decorated: dict[object, object] = {}


def is_top_level(frame: FrameType) -> bool:
    """Whether the frame is the body of a module, or of a class that no function encloses."""
    code = frame.f_code
    return not code.co_flags & _CO_OPTIMIZED and "<locals>" not in code.co_qualname


def next_name(frame: FrameType, policy: str) -> str:
    """A name that no earlier declaration in this process has."""
    return _numbered(frame.f_globals.get("__name__"), frame.f_code.co_qualname, policy)


def name_of_place(frame: FrameType, policy: str) -> str:
    """A name that is the same each time this spot in the code runs."""
    place = (frame.f_globals.get("__name__"), frame.f_code, frame.f_lasti, policy)
    return _names_by_place.get(place) or _names_by_place.setdefault(place, next_name(frame, policy))


def name_for_function(frame: FrameType, function: object, policy: str) -> str | None:
    """The name of a limit that `frame` puts on `function`, or None if that limit is private."""
    if not is_top_level(frame):
        original = load("inspect").unwrap(function) if isinstance(function, FunctionType) else None
        if not isinstance(original, FunctionType):
            return None
        first = object()
        place = (original.__module__, original.__code__, frame.f_code, frame.f_lasti, policy)
        if _decorated.setdefault(place, first) is not first:
            return None
    if qualified := getattr(function, "__qualname__", None):
        return _numbered(getattr(function, "__module__", None), qualified, policy)
    return next_name(frame, policy)


def _numbered(module: str | None, qualified: str, policy: str) -> str:
    # A spawned worker runs the main script under another module name.
    stem = f"{'__main__' if module == '__mp_main__' else module}:{qualified}:{policy}"
    return f"{stem}#{next(_ordinals.setdefault(stem, count()))}"


def namer_here() -> Namer:
    """For the user's code, also when a framework builds a limit on its behalf."""
    frame = caller()
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(_FRAMEWORKS):
        frame = frame.f_back
    return namer_at(frame.f_globals.get("__name__"), frame.f_code.co_qualname)


def namer_at(module: str | None, place: str) -> Namer:
    return partial(_numbered, module, place)
