"""Pace the requests of an httpx2 client."""

import httpx2
from httpx2 import AsyncBaseTransport, BaseTransport, Request, Response

from ._outbound.streams import HeldStream
from ._outbound.transports import AsyncTransport, SyncTransport

__all__ = ["AsyncRateLimitTransport", "RateLimitTransport"]


class _Stream(HeldStream, httpx2.SyncByteStream, httpx2.AsyncByteStream):
    pass


class RateLimitTransport(SyncTransport[Request, Response, BaseTransport], BaseTransport):
    """For `httpx2.Client(transport=...)`. Waits for a budget per host, and obeys the server."""

    _library = httpx2
    _held_stream = _Stream


class AsyncRateLimitTransport(
    AsyncTransport[Request, Response, AsyncBaseTransport], AsyncBaseTransport
):
    """`RateLimitTransport` for `httpx2.AsyncClient`."""

    _library = httpx2
    _held_stream = _Stream
