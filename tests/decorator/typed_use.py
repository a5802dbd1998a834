"""A user's program, for strict type checkers. An ignore that is not needed is an error."""

# pyright: strict, reportUnnecessaryTypeIgnoreComment=true

from collections.abc import AsyncIterator, Callable, Iterator
from typing import TypeVar, assert_type

import aiohttp
import httpx
import requests

from tidegate import Limiter, Refusal, rate_limit
from tidegate.aiohttp import rate_limit_middleware
from tidegate.httpx import AsyncRateLimitTransport, RateLimitTransport
from tidegate.requests import RateLimitAdapter

T = TypeVar("T")


def note(refusal: Refusal) -> None:
    assert_type(refusal.decision.retry_after, float)


@rate_limit("1/s", key="user", on_refusal=note)
def function(user: str, *, size: int = 1) -> bytes:
    return user.encode() * size


@rate_limit(rate=1, capacity=2)
def generic(item: T) -> list[T]:
    return [item]


class Service:
    @rate_limit("1/s")
    async def method(self, size: int) -> str:
        return " " * size

    @rate_limit("1/s")
    def numbers(self) -> Iterator[int]:
        yield 1

    @rate_limit("1/s")
    async def stream(self) -> AsyncIterator[int]:
        yield 1

    @rate_limit("1/s")
    def positional(self, size: int, /) -> str:
        return " " * size

    @classmethod
    @rate_limit("1/s")
    def of_class(cls, size: int) -> str:
        return " " * size

    @staticmethod
    @rate_limit("1/s")
    def static(size: int) -> str:
        return " " * size


class Derived(Service):
    @rate_limit("2/s")
    def numbers(self) -> Iterator[int]:
        yield from super().numbers()


async def use(service: Service) -> Callable[[str], bytes]:
    assert_type(function("ann", size=2), bytes)
    assert_type(function.limiter, Limiter)
    assert_type(function.__wrapped__("ann"), bytes)
    assert_type(function.__name__, str)
    assert_type(generic(b"".hex()), list[str])
    assert_type(await service.method(size=1), str)
    assert_type(await Service.method(service, 1), str)
    assert_type(await Derived().method(1), str)
    assert_type(service.method.limiter, Limiter)
    assert_type(Service.method.limiter, Limiter)
    assert_type(service.positional(1), str)
    assert_type(service.numbers(), Iterator[int])
    assert_type(service.stream(), AsyncIterator[int])
    assert_type(Service.of_class(1), str)
    assert_type(service.of_class(1), str)
    assert_type(Service.static(1), str)
    assert_type(service.static(1), str)
    function(1)  # type: ignore[arg-type]
    function("ann", sise=2)  # type: ignore[call-arg]
    await service.method("1")  # type: ignore[arg-type]
    Service.of_class("1")  # type: ignore[arg-type]
    return function


def clients() -> None:
    httpx.Client(transport=RateLimitTransport("1/s", key=lambda request: request.url.path))
    httpx.AsyncClient(transport=AsyncRateLimitTransport(rate=1, capacity=2, wait=3))
    requests.Session().mount("https://", RateLimitAdapter("1/s", retries=2))
    aiohttp.ClientSession(middlewares=[rate_limit_middleware("1/s", key=None)])
    RateLimitTransport("1/s", retrys=2)  # type: ignore[call-arg]
