"""The library's logger."""

from typing import Any

from .lazy import load


def logger() -> Any:
    """Messages never carry a user's key: it may be a secret."""
    return load("logging").getLogger("tidegate")
