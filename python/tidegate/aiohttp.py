"""Pace the requests of an `aiohttp.ClientSession`."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, Unpack

from aiohttp import BytesPayload, ClientHandlerType, ClientRequest, ClientResponse, StreamReader

from ._base.driver import AWAITING
from ._native import Grant, Trip
from ._outbound.departure import renew
from ._outbound.lanes import Limit
from ._outbound.pacer import ClientOptions, Pacer, host_key, leave_without_blocking, send_changes
from ._outbound.tokens import Meter

__all__ = ["Middleware", "rate_limit_middleware"]


def rate_limit_middleware(
    limit: Limit | Callable[[ClientRequest], Limit] = None,
    **options: Unpack[ClientOptions[ClientRequest]],
) -> Middleware:
    """For `ClientSession(middlewares=...)`. Waits for a budget per host, and obeys the server."""
    return Middleware(limit, **options)


class Middleware(Pacer[ClientRequest, ClientResponse]):
    """What `rate_limit_middleware` returns. It has a `limiter`."""

    driver = AWAITING

    async def __call__(self, request: ClientRequest, handler: ClientHandlerType) -> ClientResponse:
        return await self.exchange(request, handler)

    @staticmethod
    def host_of(request: ClientRequest) -> str:
        url = request.url
        return host_key((url.raw_host or "").lower(), url.explicit_port)

    def head_of(self, response: ClientResponse) -> tuple[int, Iterable[tuple[bytes, bytes]]]:
        return response.status, response.raw_headers

    def body_of(self, request: ClientRequest) -> str | None:
        body = request.body
        return body.decode("utf-8", "replace") if isinstance(body, BytesPayload) else None

    async def send(self, request: Any, inner: Any, trip: Trip, setbacks: int) -> Any:
        write = request.send

        async def leave(connection: Any) -> Any:
            if stale := trip.stale():
                await renew(AWAITING, trip, stale, setbacks)
            return await write(connection)

        request.send = leave  # The session calls it once it has a connection.
        try:
            return await inner(request)
        finally:
            del request.send

    def can_resend(self, request: ClientRequest) -> bool:
        is_whole = isinstance(request.body, bytes | BytesPayload)
        return is_whole or not getattr(request.body, "consumed", True)  # New in 3.12.1.

    async def discard(self, response: ClientResponse) -> None:
        response.release()

    def hand_over(self, response: ClientResponse, grant: Grant, meter: Meter | None) -> bool:
        if meter:
            response.content = _MeteredBody(response.content, meter)  # type: ignore[assignment]
        if response.connection is None:
            return False
        response.connection.add_callback(partial(leave_without_blocking, grant))
        return True


class _MeteredBody:
    """A `StreamReader` that shows a meter whatever is read from it."""

    __aiter__, iter_any = StreamReader.__aiter__, StreamReader.iter_any
    iter_chunked, iter_chunks = StreamReader.iter_chunked, StreamReader.iter_chunks

    def __init__(self, body: StreamReader, meter: Meter) -> None:
        self._body, self._meter = body, meter

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._body, name)
        is_read = name.startswith("read") and name != "read_nowait"
        return partial(self._read, found) if is_read else found

    async def _read(self, read: Any, *arguments: Any, **options: Any) -> Any:
        result = await read(*arguments, **options)
        chunk = result[0] if isinstance(result, tuple) else result
        await send_changes(AWAITING, self._meter.feed(chunk))
        return result
