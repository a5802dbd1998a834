"""The library's logger. `logging` is slow to import, so it loads with the first message."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import logging


def logger() -> logging.Logger:
    """Messages never carry a user's key: it may be a secret."""
    import logging

    return logging.getLogger("tidegate")


def warn(message: str) -> None:
    """For the native module."""
    logger().warning("%s", message)
