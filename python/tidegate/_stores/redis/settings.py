"""A store's own settings."""

from typing import NamedTuple


class RedisSettings(NamedTuple):
    prefix: str = "tidegate"
    timeout: float = 0.25
    on_error: str = "local"
    lease: float = 30.0
    prepay: bool = True
