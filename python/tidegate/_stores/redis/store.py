"""The public store."""

from __future__ import annotations

import pickle
from functools import lru_cache
from typing import Any, Literal
from urllib.parse import quote

import redis
import redis.asyncio

from ..._base.types import Duration
from ..._native import Table
from ..liaison import digest_of
from ..options import checked_options
from ..remote import RemoteStore
from ..store import Filing
from .backend import RedisBackend
from .endpoint import Endpoint, from_client, from_url
from .keys import StoredLimit
from .settings import RedisSettings

_OPERATOR_SECONDS = 3.0

Client = redis.Redis | redis.RedisCluster | redis.asyncio.Redis | redis.asyncio.RedisCluster


class RedisStore(RemoteStore):
    """State in Redis or Valkey, for sync and async callers alike. Connects on first use.

    A client lends only its settings. An argument overrides the URL option of the same name.

    `prefix` ("tidegate") starts every key. `timeout` (0.25 s) is the most that a call waits for
    Redis. In an outage, `on_error` decides: "local" (the default) enforces the same limit on this
    host. A process that stops renewing its permits loses them after `lease` (30 s). With
    `prepay` (on), a server buys a hot key's units ahead, and spends them with no round trip.
    """

    def __init__(
        self,
        url_or_client: str | Client,
        *,
        prefix: str | None = None,
        timeout: Duration | None = None,
        on_error: Literal["local", "allow", "deny", "raise"] | None = None,
        lease: Duration | None = None,
        prepay: bool | None = None,
    ) -> None:
        if isinstance(url_or_client, str):
            endpoint, in_url = from_url(url_or_client)
        else:
            endpoint, in_url = from_client(url_or_client), {}
        arguments = {
            "prefix": prefix,
            "timeout": timeout,
            "on_error": on_error,
            "lease": lease,
            "prepay": prepay,
        }
        given = {name: value for name, value in arguments.items() if value is not None}
        self._set_up(endpoint, checked_options(in_url, given))

    def _set_up(self, endpoint: Endpoint, given: dict[str, Any]) -> None:
        self._endpoint = endpoint
        self._given = given
        self._settings = RedisSettings(**given)
        self._prepays = self._settings.prepay
        self._namespace = f"{endpoint} {self._settings.prefix}"
        prefix = f"prefix={quote(self._settings.prefix)}"
        self._url = f"{endpoint}{'&' if '?' in str(endpoint) else '?'}{prefix}"
        super().__init__(f"Redis at {endpoint}", self._settings.on_error)

    def _open(self) -> RedisBackend:
        return RedisBackend(self._endpoint, self._settings, self._on_recovery())

    def _stored(self, filing: Filing, table: Table, former_identity: str | None) -> StoredLimit:
        digest = digest_of(filing)
        return StoredLimit(self._settings, digest, filing, table, former_identity)

    def _listed(self, filing: Filing, handle: bytes) -> StoredLimit:
        return StoredLimit(self._settings, handle, filing)

    def _for_an_operator(self) -> RedisStore:
        store = RedisStore.__new__(RedisStore)
        timeout = max(self._settings.timeout, _OPERATOR_SECONDS)
        own = {"on_error": "raise", "timeout": timeout, "prepay": False}
        store._set_up(self._endpoint, self._given | own)
        return store

    def _leasing(self, filing: Filing) -> tuple[int, int, int, bool]:
        own, name = self._settings, filing.at(self._namespace).identity
        return hash(name), round(own.lease * 1e9), round(own.timeout * 1e9), own.on_error == "local"

    def __repr__(self) -> str:
        options = "".join(f", {name}={value!r}" for name, value in self._given.items())
        return f"RedisStore({str(self._endpoint)!r}{options})"

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (pickle.dumps((self._endpoint, self._given)),)

    def _check_automatic_name(self) -> None:
        if "prefix" not in self._given:
            raise ValueError(
                f"a limit with no name needs a prefix on {self!r}, or two services could share "
                'it by accident: add ?prefix=myapp to the URL, or pass prefix="myapp" to the '
                "store or name= to the limiter"
            )


@lru_cache(maxsize=32)
def _unpickled(settings: bytes) -> RedisStore:
    """Cached, so that a worker which is sent a limiter with each task keeps its connections."""
    store = RedisStore.__new__(RedisStore)
    store._set_up(*pickle.loads(settings))
    return store
