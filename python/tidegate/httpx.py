"""Pace the requests of an httpx client."""

import httpx
from httpx import AsyncBaseTransport, BaseTransport, Request, Response

from ._outbound.streams import HeldStream
from ._outbound.transports import AsyncTransport, SyncTransport

__all__ = ["AsyncRateLimitTransport", "RateLimitTransport"]


class _Stream(HeldStream, httpx.SyncByteStream, httpx.AsyncByteStream):
    pass


class RateLimitTransport(SyncTransport[Request, Response, BaseTransport], BaseTransport):
    """For `httpx.Client(transport=...)`. Waits for a budget per host, and obeys the server."""

    _library = httpx
    _held_stream = _Stream


class AsyncRateLimitTransport(
    AsyncTransport[Request, Response, AsyncBaseTransport], AsyncBaseTransport
):
    """`RateLimitTransport` for `httpx.AsyncClient`."""

    _library = httpx
    _held_stream = _Stream
