"""The refusal in an OpenAPI schema."""

from __future__ import annotations

from typing import Any

from .._base.http_errors import DEFAULT_DETAIL
from .options import Settings


def describe_refusal(operation: dict[str, Any], settings: Settings) -> None:
    """Add the response to an operation, unless its author has described it."""
    response: dict[str, Any] = {
        "description": DEFAULT_DETAIL,
        "headers": {
            "Retry-After": {
                "description": "Seconds until the same request can pass.",
                "schema": {"type": "integer"},
            }
        },
    }
    if settings.response is None:
        detail = {"type": "string"} if isinstance(settings.detail, str) else {}
        schema = {"type": "object", "properties": {"detail": detail}, "required": ["detail"]}
        response["content"] = {"application/json": {"schema": schema}}
    operation.setdefault("responses", {}).setdefault(str(settings.status_code), response)
