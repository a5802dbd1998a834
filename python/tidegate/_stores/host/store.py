"""The stores whose state is in a shared segment."""

from functools import partial
from typing import Any

from ..._base.log import logger
from ..._native import Segment, StoreUnavailable, Table, sha256
from ..store import DEFAULT_MAX_KEYS, LocalStore, checked_name
from .segments import attach


class HostStore(LocalStore):
    """State in a shared segment: a named one, or with no name this server's own."""

    def __init__(self, name: str | None, max_keys: int) -> None:
        super().__init__(max_keys)
        self._name = name
        self._namespace = f"host:{name!r}"
        # A process that closes its descriptors, as a daemon does, attaches to a new segment.
        self._tables: dict[tuple[Segment, str], Table] = {}
        self._unshared: dict[str, Table] = {}

    def _table(self, identity: str) -> tuple[Table, bool]:
        if identity not in self._unshared:
            try:
                return self._shared_table(identity), False
            except OSError as error:
                if self._name is not None:
                    raise StoreUnavailable(f"cannot use {self!r}: {error}") from error
                logger().error(
                    "cannot share the limit %r between workers (%s): each process now counts "
                    "alone and marks its decisions degraded. Free some space in /dev/shm or use "
                    "Redis.",
                    identity,
                    error,
                )
        return self._unshared.setdefault(identity, Table(identity, self._max_keys)), True

    def _shared_table(self, identity: str) -> Table:
        segment = attach(self._name)
        if (segment, identity) not in self._tables:
            digest = sha256(identity.encode(errors="surrogatepass"))
            table = segment.table(digest, identity, self._max_keys)
            self._tables.setdefault((segment, identity), table)
        return self._tables[segment, identity]

    def __reduce__(self) -> str | tuple[Any, ...]:
        if self._name is None:
            return "SERVER_STORE"
        return partial(SharedStore, max_keys=self._max_keys), (self._name,)


class SharedStore(HostStore):
    """State shared by every process of this user on this host that gives the same name."""

    def __init__(self, name: str, *, max_keys: int = DEFAULT_MAX_KEYS) -> None:
        super().__init__(checked_name(name), max_keys)

    def __repr__(self) -> str:
        return f"SharedStore({self._name!r})"


SERVER_STORE = HostStore(None, DEFAULT_MAX_KEYS)
