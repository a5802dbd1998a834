"""The stores whose state is in a shared segment."""

from functools import partial
from time import monotonic
from typing import Any

from ..._base.log import logger
from ..._native import Budget, Pool, StoreUnavailable, Table
from ..migrations import segment_1
from ..store import DEFAULT_MAX_KEYS, Filing, LocalStore, checked_name
from .segments import attach

#: In multiples of the time that a try took.
_REST_BETWEEN_TRIES = 20


class HostStore(LocalStore):
    """State in a shared segment: a named one, or with no name this server's own."""

    def __init__(self, name: str | None, max_keys: int) -> None:
        super().__init__(max_keys)
        self._name = name
        self._namespace = f"host:{name!r}"
        self._alone = Pool()
        #: When to try the segment again, or 0 if the last try worked.
        self._retry_at = 0.0

    def _table(self, filing: Filing) -> tuple[Table, bool]:
        if (started := monotonic()) >= self._retry_at:
            try:
                table = self._table_in(attach(self._name).pool, filing)
            except OSError as error:
                if isinstance(self, SharedStore):
                    raise StoreUnavailable(f"cannot use {self!r}: {error}") from error
                if not self._retry_at:
                    logger().error(
                        "cannot share limits between workers (%s): until it can, this process "
                        "counts alone and marks its decisions degraded",
                        error,
                    )
                self._retry_at = monotonic() + (monotonic() - started) * _REST_BETWEEN_TRIES
            else:
                self._retry_at = 0.0
                return table, False
        return self._table_in(self._alone, filing), True

    def _pools(self) -> list[Pool]:
        try:
            return [attach(self._name).pool, self._alone]
        except OSError:
            return [self._alone]

    def _migrate(self, former_identity: str | None, budget: Budget, filing: Filing) -> None:
        if former_identity and not self._retry_at and (path := attach(self._name).predecessor):
            segment_1.move_limit(path, former_identity, budget, filing.is_manual)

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
