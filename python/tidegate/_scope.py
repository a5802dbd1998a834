"""The scope rules: which declarations are shared, and the automatic names that match them up.

A name is module, qualified name and policy, then a count of the like declarations before it.
Every worker runs the same declarations in the same order, and so arrives at the same names.
"""

from __future__ import annotations

import os
import sys
from itertools import count
from types import FunctionType
from typing import TYPE_CHECKING, NamedTuple

from ._clock import ManualClock
from ._config import as_store
from ._stores import MemoryStore, Store, checked_name

if TYPE_CHECKING:
    from types import FrameType

_CO_OPTIMIZED = 1  # Set on a function's code, not on a module's or a class body's.
_COMPREHENSIONS = {"<listcomp>", "<dictcomp>", "<setcomp>", "<genexpr>"}
_ordinals: dict[str, count[int]] = {}
_names_by_place: dict[object, str] = {}
_decorated: dict[object, object] = {}


class Scope(NamedTuple):
    """Where one limiter's state lives. With no name it is private to the object."""

    name: str | None = None
    automatic: bool = False
    store: Store | None = None
    clock: ManualClock | None = None

    @classmethod
    def given(cls, name: object, store: object, clock: object) -> Scope:
        """The scope that a constructor's keywords ask for."""
        if clock is not None and not isinstance(clock, ManualClock):
            raise TypeError(f"clock must be a ManualClock, not {type(clock).__name__}")
        return cls(None if name is None else checked_name(name), False, as_store(store), clock)

    @property
    def confined(self) -> bool:
        """Whether the state stays in this process wherever the limiter is declared."""
        return isinstance(self.store, MemoryStore) or (
            self.store is None and self.clock is not None
        )


def caller() -> FrameType:
    """The nearest frame outside this package."""
    frame = sys._getframe(1)
    while frame.f_back and (
        str(frame.f_globals.get("__name__")).startswith("tidegate.")
        or frame.f_code.co_name in _COMPREHENSIONS
    ):
        frame = frame.f_back
    return frame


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
    from inspect import unwrap

    if not is_top_level(frame):
        original = unwrap(function) if isinstance(function, FunctionType) else None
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


def settle_server() -> None:
    """Work out which server this process is, so that the workers it starts agree."""
    from ._server import prepare

    prepare()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=settle_server)
