"""Outgoing requests.

Four processes of six clients each call a local server that accepts 100 requests in any second
and answers the rest with 429. The share is the steady accepted rate over that ceiling. aiolimiter
serves one event loop, so it has tasks only and a quarter of the rate in each process. Added time
is that of a request with ten response headers through a paced stub, less the stub alone.
"""

from __future__ import annotations

import io
from collections.abc import Callable, Iterator
from multiprocessing import get_context
from types import SimpleNamespace
from typing import Any

import httpx
import pyrate_limiter
import requests
import urllib3
from aiolimiter import AsyncLimiter
from pyrate_limiter.extras import httpx_limiter
from yarl import URL

from tests.outbound import ceiling
from tidegate import Limiter, SlidingLog, TokenBucket
from tidegate.aiohttp import rate_limit_middleware
from tidegate.httpx import AsyncRateLimitTransport, RateLimitTransport
from tidegate.requests import RateLimitAdapter

from .harness import FLOOR, OURS, Row, race
from .loops import loop

LIMIT, WINDOW, WINDOWS = 100, 1, 12
CALLS = 5000
ADDRESS = "https://api.example.com/v1/things"
HEADERS = {
    "Date": "Sat, 02 Jan 2027 12:00:00 GMT",
    "Content-Type": "application/json",
    "Content-Length": "2",
    "Connection": "keep-alive",
    "Server": "nginx",
    "Vary": "Accept-Encoding",
    "X-Request-Id": "7f3c9a",
    "X-RateLimit-Limit": "5000",
    "X-RateLimit-Remaining": "4999",
    "X-RateLimit-Reset": "1798891260",
}


class AiolimiterTransport(httpx.AsyncHTTPTransport):
    def __init__(self, limiter: AsyncLimiter) -> None:
        super().__init__()
        self.limiter = limiter

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        await self.limiter.acquire()
        return await super().handle_async_request(request)


def with_aiolimiter(limit: int, window: int) -> tuple[None, httpx.AsyncBaseTransport]:
    return None, AiolimiterTransport(AsyncLimiter(limit / ceiling.PROCESSES, window))


def with_pyrate(limit: int, window: int, bucket: Any) -> tuple[Any, Any]:
    limiter = pyrate_limiter.Limiter(bucket)
    return (
        httpx_limiter.RateLimiterTransport(limiter),
        httpx_limiter.AsyncRateLimiterTransport(limiter),
    )


def against_a_ceiling() -> Iterator[Row]:
    spawn, rates = get_context("spawn"), [pyrate_limiter.Rate(LIMIT, WINDOW * 1000)]
    bucket = pyrate_limiter.MultiprocessBucket(rates, spawn.Manager().list(), spawn.RLock())
    ours = ceiling.contend(ceiling.paced, LIMIT, WINDOW, WINDOWS)
    peers = {
        "aiolimiter": ceiling.contend(with_aiolimiter, LIMIT, WINDOW, WINDOWS),
        "pyrate-limiter": ceiling.contend(with_pyrate, LIMIT, WINDOW, WINDOWS, bucket),
    }
    shares = {name: 100 * server.share for name, server in peers.items()}
    path = "Share of a strict ceiling reached"
    yield Row(path, 100 * ours.share, shares, "%", bound=97, higher_is_better=True)
    refusals = {name: server.refused for name, server in peers.items()}
    yield Row("Requests answered with 429 meanwhile", ours.refused, refusals, "requests")


class Stub(httpx.BaseTransport, httpx.AsyncBaseTransport, requests.adapters.BaseAdapter):
    """Answers every client at once, with a response made beforehand."""

    def __init__(self) -> None:
        self.for_httpx = httpx.Response(200, headers=HEADERS)
        self.for_aiohttp = SimpleNamespace(status=200, raw_headers=self.for_httpx.headers.raw)
        self.for_requests = requests.adapters.HTTPAdapter().build_response(
            requests.Request("GET", ADDRESS).prepare(), urllib3.HTTPResponse(io.BytesIO(), HEADERS)
        )

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        return self.for_httpx

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        return self.for_httpx

    def send(self, request: Any, *args: Any, **options: Any) -> requests.Response:
        return self.for_requests

    async def __call__(self, request: object) -> object:
        return self.for_aiohttp


class AiohttpRequest:
    url = URL(ADDRESS)

    async def send(self, connection: object) -> None: ...


def added_time(label: str, limiter: Callable[[], Limiter]) -> Iterator[Row]:
    stub, request = Stub(), httpx.Request("GET", ADDRESS)
    clients: dict[str, tuple[str, object, object]] = {
        "httpx": ("it.handle_request(key)", RateLimitTransport(limiter(), transport=stub), request),
        "httpx, async": (
            "await it.handle_async_request(key)",
            AsyncRateLimitTransport(limiter(), transport=stub),
            request,
        ),
        "requests": (
            "it.send(key)",
            RateLimitAdapter(limiter(), adapter=stub),
            stub.for_requests.request,
        ),
        "aiohttp": (
            "await (it(key) if it is stub else it(key, stub))",
            rate_limit_middleware(limiter()),
            AiohttpRequest(),
        ),
    }
    for name, (statement, paced, sent) in clients.items():
        batch = [[sent] * CALLS]
        contenders = {OURS: paced, FLOOR: stub}
        nanos = race(
            {who: loop(statement, batch, it=it, stub=stub) for who, it in contenders.items()},
            CALLS,
            rounds=25,
        )
        added = (nanos[OURS] - nanos[FLOOR]) / 1000
        yield Row(f"Time added to a request: {name}, {label}", added, unit="µs", bound=5)


def rows() -> Iterator[Row]:
    yield from added_time("rate string", lambda: SlidingLog(10**9, 60))
    yield from added_time("token bucket", lambda: TokenBucket(1e9, 10**9))
    yield from against_a_ceiling()
