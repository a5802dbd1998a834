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


def json_body(detail: object) -> bytes:
    import json

    return json.dumps({"detail": detail}, separators=(",", ":")).encode()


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
    loaded = sys.modules.get
    starlette = loaded("starlette.exceptions")
    werkzeug = loaded("werkzeug.exceptions")
    litestar = loaded("litestar.exceptions")
    if not (starlette or werkzeug or litestar):
        return RateLimitExceeded(decision)
    # A module that another thread is still importing may not have its class yet.
    return _error_type(
        getattr(starlette, "HTTPException", None),
        getattr(werkzeug, "HTTPException", None),
        getattr(litestar, "HTTPException", None),
    )(decision)


def refusal_in(error: BaseException | None) -> RateLimitExceeded | None:
    """The refusal that `error` is, or that a task group wrapped with nothing but its like."""
    if isinstance(error, BaseExceptionGroup):
        refusals = [refusal_in(inner) for inner in error.exceptions]
        return refusals[0] if all(refusals) else None
    return error if isinstance(error, RateLimitExceeded) else None
