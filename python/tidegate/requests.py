"""Pace the requests of a `requests.Session`."""

from __future__ import annotations

from collections.abc import Collection
from functools import lru_cache
from typing import Any, Unpack
from urllib.parse import urlsplit
from weakref import finalize, ref

from requests import PreparedRequest, Response
from requests.adapters import BaseAdapter, HTTPAdapter

from ._base.driver import BLOCKING, finish
from ._limiters.classes import Limiter
from ._native import Grant
from ._outbound.pacer import ClientOptions, Pacer, host_key, leave_without_blocking

__all__ = ["RateLimitAdapter"]


class RateLimitAdapter(BaseAdapter):
    """For `Session.mount`. Waits for a budget per host, and obeys the server."""

    def __init__(
        self,
        limit: Limiter | str | None = None,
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
        if self.limiter._holds_permits and not stream:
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

    def head_of(self, response: Response) -> tuple[int, Collection[tuple[str, str]]]:
        return response.status_code, [*response.headers.lower_items()]

    def hidden_resends(self, response: Response) -> int:
        retries = getattr(response.raw, "retries", None)
        return len(retries.history) if retries else 0

    def can_resend(self, request: PreparedRequest) -> bool:
        return isinstance(request.body, bytes | str | None)

    async def discard(self, response: Response) -> None:
        response.close()

    def hand_over(self, grant: Grant, response: Response) -> bool:
        raw = response.raw
        if not hasattr(raw, "release_conn") or raw.closed:
            return False
        for method in ("release_conn", "close"):
            _leave_after(raw, method, grant)
        finalize(raw, leave_without_blocking, grant)
        return True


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
