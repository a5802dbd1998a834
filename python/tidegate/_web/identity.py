"""Which state a web limit uses: its automatic name, and the limiters a callable returns."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from .._all_of import as_limiter
from .._config import admit_automatic_name
from .._limiter import Limiter
from .._scope import Scope, _numbered, caller, settle_server

if TYPE_CHECKING:
    from types import FrameType

#: Given what is declared, returns a name that every worker arrives at.
Namer = Callable[[str], str]

_FRAMEWORKS = ("starlette.", "fastapi.", "litestar.")
_MOST_CHOICES = 1024


def declaring_frame() -> FrameType:
    """The user's code, also when a framework builds a limit on its behalf."""
    frame = caller()
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(_FRAMEWORKS):
        frame = frame.f_back
    return frame


def namer_here() -> Namer:
    frame = declaring_frame()
    return namer_at(frame.f_globals.get("__name__"), frame.f_code.co_qualname)


def namer_at(module: str | None, place: str) -> Namer:
    return lambda declared: _numbered(module, place, declared)


class Choices:
    """Gives whatever a `limit` callable returns the identity of the limit that asked.

    The state is in the store under that name, so forgetting a limiter here loses nothing.
    """

    def __init__(self, scope: Scope, name_for: Namer, source: object) -> None:
        self._scope = scope
        self._automatic = scope.name is None
        self._name = scope.name or name_for(f"limit={getattr(source, '__name__', 'callable')}")
        self._known: dict[object, Limiter] = {}
        if not scope.confined:
            settle_server()
            if self._automatic:
                admit_automatic_name(scope.store)

    def limiter_for(self, limit: object) -> Limiter:
        shape = limit if isinstance(limit, str) else _shape_of(as_limiter(limit, Scope()))
        limiter = self._known.get(shape)
        if limiter is None:
            limiter = as_limiter(limit, Scope())
            if not all(_given_name(member._scope) for _, member in limiter._members):
                limiter = limiter._copy_as(self._name, automatic=self._automatic, scope=self._scope)
            if len(self._known) >= _MOST_CHOICES:
                self._known.clear()
            self._known[shape] = limiter
        return limiter


def _given_name(scope: Scope) -> str | None:
    return None if scope.automatic else scope.name


def _shape_of(limiter: Limiter) -> object:
    """Equal for two limiters that would come to the same thing."""
    return tuple(
        (label, type(one), one._arguments, _given_name(scope), scope.store, scope.clock)
        for label, one in limiter._members
        for scope in [one._scope]
    )
