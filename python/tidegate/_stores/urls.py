"""The store that a URL names."""

from .._base.lazy import load
from .store import Store

#: The module and class that serve each family of schemes. `redis+cluster` is of the family `redis`.
_FAMILIES = dict.fromkeys(
    ("redis", "rediss", "valkey", "valkeys", "unix"), ("tidegate._stores.redis.store", "RedisStore")
)
_opened: dict[str, Store] = {}


def as_store(store: object) -> Store | None:
    """One URL always gives the same store."""
    if store is None or isinstance(store, Store):
        return store
    if not isinstance(store, str):
        raise TypeError(
            "store must be a MemoryStore, a SharedStore, a RedisStore or a Redis URL, "
            f"not {type(store).__name__}"
        )
    url = store.strip()
    if url not in _opened:
        family = url.lower().partition("://")[0].partition("+")[0]
        if family not in _FAMILIES:
            # The URL is not quoted: it may hold a password.
            raise ValueError(f"store URL must start with {'://, '.join(_FAMILIES)}://")
        module, name = _FAMILIES[family]
        _opened.setdefault(url, getattr(load(module), name)(url))
    return _opened[url]
