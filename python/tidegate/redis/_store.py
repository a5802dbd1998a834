"""The public store."""

from __future__ import annotations

import pickle
import weakref
from functools import lru_cache
from os import getpid
from typing import TYPE_CHECKING, Any, Literal

from .._io import finish
from .._native import Op
from .._stores import RemoteStore
from ._address import from_client, from_url
from ._limits import StoredLimit
from ._options import Options, checked
from ._session import Session

if TYPE_CHECKING:
    from collections.abc import Sequence

    import redis
    import redis.asyncio

    from .._clock import ManualClock
    from .._native import Decision, Policy
    from .._types import Duration, Part
    from ._address import Address

    Client = redis.Redis | redis.RedisCluster | redis.asyncio.Redis | redis.asyncio.RedisCluster

_TAKE = Op.TAKE


class RedisStore(RemoteStore):
    """State in Redis or Valkey, for sync and async callers alike. Connects on first use.

    A client lends only its settings. An argument overrides the URL option of the same name.

    `prefix` ("tidegate") starts every key. `timeout` (0.25 s) is the most that a call waits for
    Redis. In an outage, `on_error` decides: "local" (the default) enforces the same limit on this
    host. A process that stops renewing its permits loses them after `lease` (30 s).
    """

    def __init__(
        self,
        url_or_client: str | Client,
        *,
        prefix: str | None = None,
        timeout: Duration | None = None,
        on_error: Literal["local", "allow", "deny", "raise"] | None = None,
        lease: Duration | None = None,
    ) -> None:
        if isinstance(url_or_client, str):
            address, in_url = from_url(url_or_client)
        else:
            address, in_url = from_client(url_or_client), {}
        arguments = {"prefix": prefix, "timeout": timeout, "on_error": on_error, "lease": lease}
        given = {name: value for name, value in arguments.items() if value is not None}
        self._set_up(address, checked(in_url, given))

    def _set_up(self, address: Address, given: dict[str, Any]) -> None:
        self._address = address
        self._given = given
        self._options = Options(**given)
        self._namespace = f"{address} {self._options.prefix}"
        self._start_session()

    def _start_session(self) -> None:
        self._current = Session(self._address, self._options)
        self._end_session = weakref.finalize(self, self._current.close)
        self._end_session.atexit = False

    def _session(self) -> Session:
        # Checked on each call, because uWSGI forks without running Python's hooks.
        if self._current.pid != getpid():
            self.close()
        return self._current

    def close(self) -> None:
        """Close the connections now, rather than when the store is collected. Use reopens them."""
        end_session = self._end_session
        self._start_session()
        end_session()

    def __repr__(self) -> str:
        options = "".join(f", {name}={value!r}" for name, value in self._given.items())
        return f"RedisStore({str(self._address)!r}{options})"

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (pickle.dumps((self._address, self._given)),)

    def _check_automatic_name(self) -> None:
        if "prefix" not in self._given:
            raise ValueError(
                f"a limit with no name needs a prefix on {self!r}, or two services could share "
                'it by accident: add ?prefix=myapp to the URL, or pass prefix="myapp" to the '
                "store or name= to the limiter"
            )

    def _remote(self, identity: str, policy: Policy, clock: ManualClock | None) -> StoredLimit:
        return StoredLimit(self, identity, policy, clock)

    def _check_held(self, parts: Sequence[Part]) -> None:
        self._session().check_held(parts)

    def _run(self, op: Op, parts: Sequence[Part], nanos: int) -> list[Decision]:
        refusals = self._current.refusals
        if refusals.recent and op == _TAKE and (refused := refusals.recall(parts, nanos)):
            return refused
        return finish(self._session().run(True, op, parts, nanos))

    async def _run_async(self, op: Op, parts: Sequence[Part], nanos: int) -> list[Decision]:
        refusals = self._current.refusals
        if refusals.recent and op == _TAKE and (refused := refusals.recall(parts, nanos)):
            return refused
        return await self._session().run(False, op, parts, nanos)

    def _take_many(self, calls: Sequence[Sequence[Part]]) -> list[list[Decision]]:
        return finish(self._session().take_many(True, calls))

    async def _take_many_async(self, calls: Sequence[Sequence[Part]]) -> list[list[Decision]]:
        return await self._session().take_many(False, calls)


@lru_cache(maxsize=32)
def _unpickled(settings: bytes) -> RedisStore:
    """Cached, so that a worker which is sent a limiter with each task keeps its connections."""
    store = RedisStore.__new__(RedisStore)
    store._set_up(*pickle.loads(settings))
    return store
