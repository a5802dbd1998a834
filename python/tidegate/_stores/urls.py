"""The store that a URL names."""

from .._base.lazy import load
from .host.store import SharedStore
from .store import Store

_REDIS_SCHEMES = ("redis", "rediss", "valkey", "valkeys", "unix")
#: Other libraries' word for no server. There it multiplies a limit by the workers.
_DEFAULT = ("", "memory://", "async+memory://")
_opened: dict[str, Store] = {}


def as_store(store: object) -> Store | None:
    """One URL always gives the same store. None is the default one."""
    if store is None or isinstance(store, Store):
        return store
    if not isinstance(store, str):
        raise TypeError(
            "store must be a MemoryStore, a SharedStore, an SQLiteStore, a RedisStore or a URL, "
            f"not {type(store).__name__}"
        )
    if (url := store.strip()).lower() in _DEFAULT:
        return None
    return _opened.get(url) or _opened.setdefault(url, _open(url))


def _open(url: str) -> Store:
    scheme, separator, rest = url.partition("://")
    scheme = scheme.lower().removeprefix("async+") if separator else ""
    if scheme.partition("+")[0] in _REDIS_SCHEMES:
        opened: Store = load("tidegate._stores.redis.store").RedisStore(url)
        return opened
    if scheme == "sqlite":
        in_file: Store = load("tidegate._stores.sqlite.store").SQLiteStore(url)
        return in_file
    # The URL is never quoted: it may hold a password.
    if scheme != "shared":
        schemes = "://, ".join(("shared", "memory", "sqlite", *_REDIS_SCHEMES))
        raise ValueError(f"store URL must start with {schemes}://")
    if not (name := rest.strip().rstrip("/")) or "?" in name:
        raise ValueError("a shared:// URL takes a name and no options, as in shared://shop")
    return SharedStore(load("urllib.parse").unquote(name))
