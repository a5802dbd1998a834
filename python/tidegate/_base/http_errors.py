"""A refusal that web frameworks answer with 429 by themselves.

Each framework turns only its own exception type into a response, so the error inherits from that
type in every framework that is already loaded.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import cache, cached_property
from typing import Any

from .._native import Decision
from .errors import RateLimitExceeded
from .lazy import load

DEFAULT_DETAIL = "Too Many Requests"
_DEFAULT_BODY = b'{"detail":"%s"}' % DEFAULT_DETAIL.encode()
# An app's handlers are found by class, even Flask's `errorhandler(429)`, so each is the narrowest.
# Litestar has a handler of its own for Starlette's class, which must not be found first.
_BASES = {
    "litestar.exceptions": "TooManyRequestsException",
    "fastapi.exceptions": "HTTPException",
    "starlette.exceptions": "HTTPException",
    "werkzeug.exceptions": "TooManyRequests",
    "sanic.exceptions": "SanicException",
}
#: Frameworks that have no such base, and the module whose `adapt` does the work for each.
_ADAPTERS = {
    "django.core.handlers.exception": "tidegate._web.internals.django",
    "ninja.main": "tidegate._web.internals.ninja",
    "aiohttp.web_protocol": "tidegate._web.aiohttp_server",
}
MakeError = Callable[[Decision], RateLimitExceeded]


def json_body(detail: object) -> bytes:
    if detail is DEFAULT_DETAIL:
        return _DEFAULT_BODY
    text: str = load("json").dumps({"detail": detail}, separators=(",", ":"))
    return text.encode()


@cache
def status_line(code: int) -> str:
    return f"{code} {load('http.client').responses.get(code, DEFAULT_DETAIL)}"


class HttpRefusal(RateLimitExceeded):
    """Has what the `HTTPException` of Starlette, Litestar, Werkzeug and Sanic each promise."""

    status_code = code = 429
    detail: Any = DEFAULT_DETAIL
    description: Any = DEFAULT_DETAIL
    context = extra = response = None
    quiet = True

    @cached_property
    def headers(self) -> dict[str, str]:
        return self.decision.headers()

    def get_body(self, environ: object = None, scope: object = None) -> bytes:
        return json_body(self.detail)

    def get_headers(self, environ: object = None, scope: object = None) -> list[tuple[str, str]]:
        return [("Content-Type", "application/json"), *self.headers.items()]

    __repr__ = Exception.__repr__


#: The frameworks that were not loaded when last seen, and the error type for all the others.
_known: tuple[tuple[str, ...], MakeError]
_known = (*_BASES, *_ADAPTERS), RateLimitExceeded


@cache
def _error_type(*bases: type) -> type[RateLimitExceeded]:
    return type("RateLimitExceeded", (HttpRefusal, *bases), {"__module__": "tidegate"})


def _look_again() -> MakeError:
    global _known
    # A module that another thread is still importing may not have its class yet.
    found = {name: getattr(sys.modules.get(name), base, None) for name, base in _BASES.items()}
    kind: MakeError = _error_type(*filter(None, found.values()))
    for name, adapter in _ADAPTERS.items():
        found[name] = sys.modules.get(name)
        kind = load(adapter).adapt(kind) if found[name] else kind
    _known = tuple(name for name, base in found.items() if base is None), kind
    return kind


def refusal_error(decision: Decision) -> RateLimitExceeded:
    """The error to raise for a refusal. An `HttpRefusal` if any of those frameworks is loaded."""
    absent, kind = _known
    for name in absent:
        if name in sys.modules:
            return _look_again()(decision)
    return kind(decision)


def refusal_in(error: BaseException | None) -> RateLimitExceeded | None:
    """The refusal that `error` is, or that a task group wrapped with nothing but its like."""
    if isinstance(error, BaseExceptionGroup):
        refusals = [refusal_in(inner) for inner in error.exceptions]
        return refusals[0] if all(refusals) else None
    return error if isinstance(error, RateLimitExceeded) else None
