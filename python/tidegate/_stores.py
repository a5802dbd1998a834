"""Where state can live: this process, this host, or behind the interface that Redis fills."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn, Protocol

from ._errors import StoreUnavailable
from ._log import logger
from ._native import MOST_KEYS, Table

if TYPE_CHECKING:
    from collections.abc import Sequence

    from ._clock import ManualClock
    from ._native import Decision, Op, Policy, Segment
    from ._types import Part

DEFAULT_MAX_KEYS = 4_000_000


class Store:
    """The base type of `MemoryStore`, `SharedStore` and `RedisStore`."""

    #: Tells this store's limits from those of the same name elsewhere. Holds no secret.
    _namespace: str

    def _check_automatic_name(self) -> None:
        """Raise if a limiter that the user did not name may not live here."""


class LocalStore(Store):
    def __init__(self, max_keys: int) -> None:
        if isinstance(max_keys, bool) or not isinstance(max_keys, int | float):
            raise TypeError(f"max_keys must be a whole number, not {type(max_keys).__name__}")
        if not 1 <= max_keys <= MOST_KEYS or max_keys % 1:
            raise ValueError(f"max_keys must be a whole number from 1 to {MOST_KEYS:,}")
        self._max_keys = int(max_keys)

    def _table(self, identity: str) -> tuple[Table, bool]:
        """The table of that identity, and whether it falls short of this store's reach."""
        raise NotImplementedError


class MemoryStore(LocalStore):
    """State in this process only. Limiters with one name share it."""

    def __init__(self, *, max_keys: int = DEFAULT_MAX_KEYS) -> None:
        super().__init__(max_keys)
        self._namespace = f"memory:{id(self)}"
        self._tables: dict[str, Table] = {}

    def _table(self, identity: str) -> tuple[Table, bool]:
        return self._tables.setdefault(identity, Table(identity, self._max_keys)), False

    def __repr__(self) -> str:
        return f"MemoryStore(max_keys={self._max_keys})"

    def __reduce__(self) -> NoReturn:
        raise TypeError("a MemoryStore belongs to one process and cannot be pickled")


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
        from hashlib import sha256

        from ._segments import attach

        segment = attach(self._name)
        if (segment, identity) not in self._tables:
            digest = sha256(identity.encode(errors="surrogatepass")).digest()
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


def checked_name(name: object) -> str:
    if not isinstance(name, str):
        raise TypeError(f"name must be a str, not {type(name).__name__}")
    if not name:
        raise ValueError("name must not be empty")
    return name


class Runner(Protocol):
    """Carries out calls whose state is not all on this host.

    A call is an `Op`, its parts and a time in nanoseconds: the longest turn to accept for TAKE
    and PEEK, the length of a PAUSE. TAKE spends on every part or on none. TAKE and PEEK return a
    decision a part and the others an empty list. RELEASE raises `RuntimeError`, and changes
    nothing, unless this process holds the permits.
    """

    def _run(self, op: Op, parts: Sequence[Part], nanos: int) -> list[Decision]: ...

    async def _run_async(self, op: Op, parts: Sequence[Part], nanos: int) -> list[Decision]: ...

    def _take_many(self, calls: Sequence[Sequence[Part]]) -> list[list[Decision]]: ...

    async def _take_many_async(self, calls: Sequence[Sequence[Part]]) -> list[list[Decision]]: ...


class RemoteStore(Store, Runner):
    """State on another host."""

    def _remote(self, identity: str, policy: Policy, clock: ManualClock | None) -> Any:
        """What to keep as `Place.remote` for one limiter. Its `store` attribute is this store."""
        raise NotImplementedError
