"""Rate limiting with a Rust core: one exact limit across threads, workers and hosts.

PYTEST_DONT_REWRITE: this package has a pytest plugin, but holds no tests.
"""

from typing import TYPE_CHECKING

from ._algorithms import (
    Concurrency,
    FixedWindow,
    LeakyBucket,
    SlidingLog,
    SlidingWindow,
    TokenBucket,
)
from ._all_of import AllOf
from ._config import configure
from ._decorator import rate_limit
from ._errors import RateLimitExceeded, StoreUnavailable
from ._limiter import Limiter, Stats
from ._native import Decision, Grant
from ._native import __version__ as __version__
from ._observe import Refusal
from ._stores import MemoryStore, SharedStore, Store

__all__ = [
    "AllOf",
    "Concurrency",
    "Decision",
    "FixedWindow",
    "Grant",
    "LeakyBucket",
    "Limiter",
    "MemoryStore",
    "RateLimitExceeded",
    "Refusal",
    "SharedStore",
    "SlidingLog",
    "SlidingWindow",
    "Stats",
    "Store",
    "StoreUnavailable",
    "TokenBucket",
    "configure",
    "rate_limit",
]

# RedisStore needs an optional dependency, so it loads on first use and `import *` leaves it out.
if TYPE_CHECKING:
    from .redis import RedisStore as RedisStore
else:

    def __getattr__(name: str) -> object:
        if name == "RedisStore":
            from .redis import RedisStore

            return RedisStore
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
