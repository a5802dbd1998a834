"""Pace the requests of a `requests.Session`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from functools import cache, lru_cache
from typing import Any, Unpack
from urllib.parse import urlsplit
from weakref import finalize, ref

from requests import PreparedRequest, Response
from requests.adapters import BaseAdapter, HTTPAdapter

from ._base.driver import BLOCKING, finish
from ._native import Grant, Trip
from ._outbound.departure import renew
from ._outbound.lanes import Limit
from ._outbound.pacer import ClientOptions, Pacer, host_key, leave_without_blocking, send_changes
from ._outbound.tokens import Meter

__all__ = ["RateLimitAdapter"]

#: The trip that this thread is sending, and its setbacks, until it has left.
_LEAVING: ContextVar[tuple[Trip, int] | None] = ContextVar("tidegate.leaving", default=None)


class RateLimitAdapter(BaseAdapter):
    """For `Session.mount`. Waits for a budget per host, and obeys the server."""

    def __init__(
        self,
        limit: Limit | Callable[[PreparedRequest], Limit] = None,
        *,
        adapter: BaseAdapter | None = None,
        **options: Unpack[ClientOptions[PreparedRequest]],
    ) -> None:
        super().__init__()
        if not isinstance(adapter, BaseAdapter | None):
            raise TypeError(f"adapter must be a requests adapter, not {type(adapter).__name__}")
        self._pacer = _Pacer(limit, **options)
        self.limiter = self._pacer.limiter
        self._inner = HTTPAdapter() if adapter is None else adapter
        _watch_connections(self._inner)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        _watch_connections(self._inner)

    def send(
        self,
        request: PreparedRequest,
        stream: bool = False,
        timeout: Any = None,
        verify: bool | str = True,
        cert: Any = None,
        proxies: Any = None,
    ) -> Response:
        def send(request: PreparedRequest) -> Response:
            return self._inner.send(
                request, stream=stream, timeout=timeout, verify=verify, cert=cert, proxies=proxies
            )

        response = finish(self._pacer.exchange(request, send))
        # Digest authentication sends its second request through this.
        response.connection = self  # type: ignore[assignment]
        if not stream and (self.limiter._holds_permits or self._pacer._lanes.choose):
            with response:  # Not every adapter's body says when it has been read.
                _ = response.content
        return response

    def close(self) -> None:
        self._inner.close()


class _Pacer(Pacer[PreparedRequest, Response]):
    driver = BLOCKING

    @staticmethod
    def host_of(request: PreparedRequest) -> str:
        return _host_of_authority((request.url or "").partition("//")[2].partition("/")[0])

    def head_of(self, response: Response) -> tuple[int, Iterable[tuple[str, str]]]:
        return response.status_code, response.headers.lower_items()

    @staticmethod
    def hidden_resends(response: Response) -> int:
        retries = getattr(response.raw, "retries", None)
        return len(retries.history) if retries else 0

    def body_of(self, request: PreparedRequest) -> bytes | str | None:
        return request.body if isinstance(request.body, bytes | str) else None

    def send(self, request: PreparedRequest, inner: Any, trip: Trip, setbacks: int) -> Any:
        before = _LEAVING.set((trip, setbacks))
        try:
            return inner(request)
        finally:
            _LEAVING.reset(before)

    def can_resend(self, request: PreparedRequest) -> bool:
        return isinstance(request.body, bytes | str | None)

    async def discard(self, response: Response) -> None:
        response.close()

    def hand_over(self, response: Response, grant: Grant, meter: Meter | None) -> bool:
        raw = response.raw
        if meter and hasattr(raw, "stream"):
            _show_to(meter, raw)
        if not hasattr(raw, "release_conn") or raw.closed:
            return False
        for method in ("release_conn", "close"):
            _leave_after(raw, method, grant)
        finalize(raw, leave_without_blocking, grant)
        return True


def _watch_connections(adapter: Any) -> None:
    """Through the method that `HTTPAdapter` has for subclasses to choose a pool with."""
    if pool_for := getattr(adapter, "get_connection_with_tls_context", None):

        def watched_pool_for(*arguments: Any, **options: Any) -> Any:
            pool = pool_for(*arguments, **options)
            pool.ConnectionCls = _watched(pool.ConnectionCls)
            return pool

        adapter.get_connection_with_tls_context = watched_pool_for


@cache
def _watched(connection: Any) -> Any:
    def request(self: Any, *arguments: Any, **options: Any) -> Any:
        if leaving := _LEAVING.get():
            _LEAVING.set(None)
            trip, setbacks = leaving
            if stale := trip.stale():
                finish(renew(BLOCKING, trip, stale, setbacks))
        return connection.request(self, *arguments, **options)

    if hasattr(connection, "_is_watched"):
        return connection
    return type(connection.__name__, (connection,), {"request": request, "_is_watched": True})


def _show_to(meter: Meter, raw: Any) -> None:
    stream, body = type(raw).stream, ref(raw)

    def metered(*arguments: Any, **options: Any) -> Iterator[bytes]:
        for chunk in stream(body(), *arguments, **options):
            finish(send_changes(BLOCKING, meter.feed(chunk)))
            yield chunk

    raw.stream = metered


def _leave_after(raw: Any, name: str, grant: Grant) -> None:
    """urllib3 has no hook for the end of a body. A strong reference would delay `finalize`."""
    method, body = getattr(type(raw), name), ref(raw)

    def call_and_leave() -> None:
        try:
            if (alive := body()) is not None:
                method(alive)
        finally:
            grant.__exit__(None, None, None)

    setattr(raw, name, call_and_leave)


@lru_cache(maxsize=1024)
def _host_of_authority(authority: str) -> str:
    url = urlsplit(f"//{authority}")
    return host_key(url.hostname or "", url.port)
