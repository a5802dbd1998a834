"""Pace the requests of an `aiohttp.ClientSession`."""

from __future__ import annotations

from collections.abc import Collection
from functools import partial
from typing import Unpack

from aiohttp import BytesPayload, ClientHandlerType, ClientRequest, ClientResponse

from ._base.driver import AWAITING
from ._limiters.classes import Limiter
from ._native import Grant
from ._outbound.pacer import ClientOptions, Pacer, host_key, leave_without_blocking

__all__ = ["Middleware", "rate_limit_middleware"]


def rate_limit_middleware(
    limit: Limiter | str | None = None, **options: Unpack[ClientOptions[ClientRequest]]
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

    def head_of(self, response: ClientResponse) -> tuple[int, Collection[tuple[bytes, bytes]]]:
        return response.status, response.raw_headers

    def can_resend(self, request: ClientRequest) -> bool:
        is_whole = isinstance(request.body, bytes | BytesPayload)
        return is_whole or not getattr(request.body, "consumed", True)  # New in 3.12.1.

    async def discard(self, response: ClientResponse) -> None:
        response.release()

    def hand_over(self, grant: Grant, response: ClientResponse) -> bool:
        if response.connection is None:
            return False
        response.connection.add_callback(partial(leave_without_blocking, grant))
        return True
