"""The automatic names under which format 1 filed a limit.

A name was module, qualified name and policy, then a count of the like declarations before it. So
each declaration has to be put to these functions once, in order.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from itertools import count
from types import FrameType

from ..._base.frames import is_top_level, written_as

_FRAMEWORKS = ("starlette.", "fastapi.", "litestar.")
_ordinals: dict[str, count[int]] = {}
_names_by_place: dict[object, str] = {}
_decorated: set[object] = set()

#: Given a policy's text, returns the name, or None for a limit that was private.
FormerNamer = Callable[[str], str | None]


def at(module: str | None, place: str) -> FormerNamer:
    return partial(_numbered, module, place)


def of_limiter(frame: FrameType, has_store: bool) -> FormerNamer:
    return lambda policy: _next(frame, policy) if has_store or is_top_level(frame) else None


def of_web_limit(frame: FrameType) -> FormerNamer:
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(_FRAMEWORKS):
        frame = frame.f_back
    return at(frame.f_globals.get("__name__"), frame.f_code.co_qualname)


def of_rule(of_middleware: FormerNamer, paths: list[object]) -> FormerNamer:
    return lambda policy: of_middleware(f"{','.join(sorted(map(str, paths)))}:{policy}")


def of_client(frame: FrameType, policies: list[str] | None) -> FormerNamer:
    """`policies` are those of a rate string that was given a store, which had one name for all."""
    seen = []

    def name_for(policy: str) -> str:
        seen.append(policy)
        if policies is None:
            policy += "'" * (seen.count(policy) - 1)
        elif len(policies) > 1:
            policy = f"AllOf({', '.join(policies)})"
        place = (frame.f_globals.get("__name__"), frame.f_code, frame.f_lasti, policy)
        return _names_by_place.get(place) or _names_by_place.setdefault(place, _next(frame, policy))

    return name_for


def of_function(frame: FrameType, function: object, has_store: bool) -> FormerNamer:
    def name_for(policy: str) -> str | None:
        if not is_top_level(frame):
            place = (*(written_as(function) or ()), frame.f_code, frame.f_lasti, policy)
            if place in _decorated or not written_as(function):
                return _next(frame, policy) if has_store else None
            _decorated.add(place)
        if qualified := getattr(function, "__qualname__", None):
            return _numbered(getattr(function, "__module__", None), qualified, policy)
        return _next(frame, policy)

    return name_for


def _next(frame: FrameType, policy: str) -> str:
    return _numbered(frame.f_globals.get("__name__"), frame.f_code.co_qualname, policy)


def _numbered(module: str | None, qualified: str, policy: str) -> str:
    stem = f"{'__main__' if module == '__mp_main__' else module}:{qualified}:{policy}"
    return f"{stem}#{next(_ordinals.setdefault(stem, count()))}"
