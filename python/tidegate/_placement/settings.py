"""Settings for the whole process."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from .._native import Proxies, rebind_all
from .._stores.host.store import SERVER_STORE
from .._stores.store import MemoryStore, Store
from .._stores.urls import as_store
from .clock import ManualClock
from .proxies import FORWARDED_FOR, header_name, parse_proxies

_UNCHANGED: Any = object()


class Sandbox:
    """The clock and memory that stand in for every limiter's own, in a test."""

    def __init__(self) -> None:
        self.clock = ManualClock()
        self.store = MemoryStore()


class _Process:
    store: Store | None = None
    proxies = Proxies()
    client_ip_header = FORWARDED_FOR
    has_automatic_names = False
    sandbox: Sandbox | None = None
    #: How many `disabled()` blocks are open.
    switched_off = 0


PROCESS = _Process()


def configure(
    *,
    store: Store | str | None = _UNCHANGED,
    trusted_proxies: int | str | Iterable[str] | None = _UNCHANGED,
    client_ip_header: str | None = _UNCHANGED,
) -> None:
    """Change the settings given and leave the rest. `None` restores a default.

    `store` moves every shared limit that has no store of its own, those already made included.
    `trusted_proxies` and `client_ip_header` apply to every web limit that does not set its own.
    """
    chosen = PROCESS.store if store is _UNCHANGED else as_store(store)
    if chosen is not None and PROCESS.has_automatic_names:
        chosen._check_automatic_name()
    header = PROCESS.client_ip_header if client_ip_header is _UNCHANGED else client_ip_header
    header = FORWARDED_FOR if header is None else header_name(header)
    if trusted_proxies is not _UNCHANGED:
        PROCESS.proxies = Proxies() if trusted_proxies is None else parse_proxies(trusted_proxies)
    PROCESS.client_ip_header = header
    if chosen is not PROCESS.store:
        PROCESS.store = chosen
        rebind_all()


def default_store() -> Store:
    """Where shared limits with no store of their own live."""
    return PROCESS.store or as_store(os.getenv("TIDEGATE_STORE")) or SERVER_STORE


@contextmanager
def isolated() -> Iterator[ManualClock]:
    """Put every limiter, existing ones too, on fresh memory and the clock this yields."""
    outer, PROCESS.sandbox = PROCESS.sandbox, Sandbox()
    rebind_all()
    try:
        yield PROCESS.sandbox.clock
    finally:
        PROCESS.sandbox = outer
        rebind_all()


@contextmanager
def disabled() -> Iterator[None]:
    """Let every call in this process pass, and spend nothing."""
    PROCESS.switched_off += 1
    rebind_all()
    try:
        yield
    finally:
        PROCESS.switched_off -= 1
        rebind_all()
