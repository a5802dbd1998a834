"""A refusal that web frameworks answer with 429 by themselves.

Each framework turns only its own exception type into a response, so the error inherits from that
type in every framework that is already loaded.
"""

from __future__ import annotations

import sys
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any

from .._errors import RateLimitExceeded

if TYPE_CHECKING:
    from .._native import Decision

DEFAULT_DETAIL = "Too Many Requests"
_DEFAULT_BODY = b'{"detail":"%s"}' % DEFAULT_DETAIL.encode()
# An app's handlers are found by class, even Flask's `errorhandler(429)`, so each is the narrowest.
# Litestar has a handler of its own for Starlette's class, which must not be found first.
_BASES = {
    "litestar.exceptions": "TooManyRequestsException",
    "fastapi.exceptions": "HTTPException",
    "starlette.exceptions": "HTTPException",
    "werkzeug.exceptions": "TooManyRequests",
}


def json_body(detail: object) -> bytes:
    if detail is DEFAULT_DETAIL:
        return _DEFAULT_BODY
    import json

    return json.dumps({"detail": detail}, separators=(",", ":")).encode()


@cache
def status_line(code: int) -> str:
    from http.client import responses

    return f"{code} {responses.get(code, DEFAULT_DETAIL)}"


class HttpRefusal(RateLimitExceeded):
    """Has what the `HTTPException` of Starlette, Litestar and Werkzeug each promise."""

    status_code = code = 429
    detail: Any = DEFAULT_DETAIL
    description: Any = DEFAULT_DETAIL
    extra = response = None

    @cached_property
    def headers(self) -> dict[str, str]:
        return self.decision.headers()

    def get_body(self, environ: object = None, scope: object = None) -> bytes:
        return json_body(self.detail)

    def get_headers(self, environ: object = None, scope: object = None) -> list[tuple[str, str]]:
        return [("Content-Type", "application/json"), *self.headers.items()]

    __repr__ = Exception.__repr__


@cache
def _error_type(*candidates: type | None) -> type[HttpRefusal]:
    bases = (HttpRefusal, *filter(None, candidates))
    return type("RateLimitExceeded", bases, {"__module__": "tidegate"})


def refusal_error(decision: Decision) -> RateLimitExceeded:
    """The error to raise for a refusal that may be on its way to an HTTP client."""
    if sys.modules.keys().isdisjoint(_BASES):
        return RateLimitExceeded(decision)
    return http_refusal(decision)


def http_refusal(decision: Decision) -> HttpRefusal:
    # A module that another thread is still importing may not have its class yet.
    bases = [getattr(sys.modules.get(module), name, None) for module, name in _BASES.items()]
    return _error_type(*bases)(decision)


def refusal_in(error: BaseException | None) -> RateLimitExceeded | None:
    """The refusal that `error` is, or that a task group wrapped with nothing but its like."""
    if isinstance(error, BaseExceptionGroup):
        refusals = [refusal_in(inner) for inner in error.exceptions]
        return refusals[0] if all(refusals) else None
    return error if isinstance(error, RateLimitExceeded) else None
