"""Tells the kinds of callable apart."""

import sys
from collections.abc import Callable
from enum import Enum, auto
from functools import partial

from .._base.lazy import load


class Kind(Enum):
    FUNCTION = auto()
    COROUTINE = auto()
    GENERATOR = auto()
    ASYNC_GENERATOR = auto()

    @property
    def is_async(self) -> bool:
        return self in (Kind.COROUTINE, Kind.ASYNC_GENERATOR)


def kind_of(function: Callable[..., object]) -> Kind:
    while isinstance(function, partial):
        function = function.func
    inspect = load("inspect")
    for candidate in (function, type(function).__call__):
        if inspect.iscoroutinefunction(candidate) or _is_marked_async(candidate):
            return Kind.COROUTINE
        if inspect.isgeneratorfunction(candidate):
            return Kind.GENERATOR
        if inspect.isasyncgenfunction(candidate):
            return Kind.ASYNC_GENERATOR
    return Kind.FUNCTION


def _is_marked_async(function: object) -> bool:
    """Before `inspect.markcoroutinefunction`, Django's async views carry asyncio's mark."""
    asyncio = sys.modules.get("asyncio") if sys.version_info < (3, 12) else None
    return bool(asyncio and asyncio.iscoroutinefunction(function))


def check_plain_function(name: str, value: object) -> None:
    """Refuse a callable whose result would have to be awaited or iterated."""
    if callable(value) and kind_of(value) is not Kind.FUNCTION:
        raise TypeError(f"{name} must be a plain function, not an async one or a generator")
