"""Rate limiting with a Rust core: one exact limit across threads, workers and hosts.

PYTEST_DONT_REWRITE: this package has a pytest plugin, but holds no tests.
"""

from typing import TYPE_CHECKING

from ._base.errors import RateLimitExceeded
from ._decorator.rate_limit import rate_limit
from ._guarding.observer import Refusal
from ._limiters.calls import Stats, Usage
from ._limiters.classes import (
    AdaptiveConcurrency,
    AllOf,
    Concurrency,
    FixedWindow,
    LeakyBucket,
    Limiter,
    Quota,
    SlidingLog,
    SlidingWindow,
    TokenBucket,
)
from ._limiters.priority import priority
from ._native import Decision, Grant, StoreUnavailable
from ._native import __version__ as __version__
from ._placement.settings import configure
from ._stores.host.store import SharedStore
from ._stores.store import MemoryStore, Store

__all__ = [
    "AdaptiveConcurrency",
    "AllOf",
    "Concurrency",
    "Decision",
    "FixedWindow",
    "Grant",
    "LeakyBucket",
    "Limiter",
    "MemoryStore",
    "Quota",
    "RateLimitExceeded",
    "Refusal",
    "SQLiteStore",
    "SharedStore",
    "SlidingLog",
    "SlidingWindow",
    "Stats",
    "Store",
    "StoreUnavailable",
    "TokenBucket",
    "Usage",
    "configure",
    "priority",
    "rate_limit",
]

# These load on first use. RedisStore needs an optional dependency, so `import *` leaves it out.
if TYPE_CHECKING:
    from ._stores.sqlite.store import SQLiteStore
    from .redis import RedisStore as RedisStore
else:

    def __getattr__(name: str) -> object:
        if name == "RedisStore":
            from .redis import RedisStore

            return RedisStore
        if name == "SQLiteStore":
            from ._stores.sqlite.store import SQLiteStore

            return SQLiteStore
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
