"""Settings for the whole process."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

from ._native import rebind_all
from ._stores import SERVER_STORE, Store

if TYPE_CHECKING:
    from collections.abc import Iterable

_UNCHANGED: Any = object()
_configured: Store | None = None
_stores_by_url: dict[str, Store] = {}
_automatic_names_in_use = False


def configure(
    *,
    store: Store | str | None = _UNCHANGED,
    trusted_proxies: int | str | Iterable[str] | None = _UNCHANGED,
) -> None:
    """Change the settings given and leave the rest. `None` restores a default.

    `store` moves every shared limit that has no store of its own, those already made included.
    `trusted_proxies` applies to every web limit that does not set its own.
    """
    global _configured
    chosen = _configured if store is _UNCHANGED else as_store(store)
    if chosen is not None and _automatic_names_in_use:
        chosen._check_automatic_name()
    if trusted_proxies is not _UNCHANGED:
        from ._web.address import set_default_proxies

        set_default_proxies(trusted_proxies)
    if chosen is not _configured:
        _configured = chosen
        rebind_all()


def as_store(store: object) -> Store | None:
    if store is None or isinstance(store, Store):
        return store
    if not isinstance(store, str):
        raise TypeError(
            "store must be a MemoryStore, a SharedStore, a RedisStore or a Redis URL, "
            f"not {type(store).__name__}"
        )
    url = store.strip()
    if url not in _stores_by_url:
        from .redis import RedisStore

        _stores_by_url.setdefault(url, RedisStore(url))
    return _stores_by_url[url]


def default_store() -> Store:
    """Where shared limits with no store of their own live."""
    return _configured or as_store(os.getenv("TIDEGATE_STORE", "").strip() or None) or SERVER_STORE


def admit_automatic_name(store: Store | None) -> None:
    """Fail at start-up, not at the first call, if the store cannot take an automatic name."""
    global _automatic_names_in_use
    (store or default_store())._check_automatic_name()
    _automatic_names_in_use |= store is None
