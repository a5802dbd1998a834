"""Starlette does not say when it builds an app's middleware, or let a dependency answer."""

from typing import Any

from ..._base.frames import frame_running


def is_building_middleware() -> bool:
    """It does so during the first event, where servers take an error for "no lifespan support"."""
    return frame_running("build_middleware_stack", "starlette.", "fastapi.") is not None


def handle_in_this_request(scope: Any, kind: type[Exception], handler: object) -> None:
    scope["starlette.exception_handlers"][0][kind] = handler
