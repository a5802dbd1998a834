"""The transports of httpx and httpx2, which have one design and no class in common."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterator
from types import ModuleType
from typing import Any, ClassVar, Generic, Self, TypeVar, Unpack

from .._base.driver import AWAITING, BLOCKING, Driver, finish
from .._limiters.classes import Limiter
from .._native import Grant
from .pacer import ClientOptions, Pacer, Request, Response, host_key, leave_without_blocking

Inner = TypeVar("Inner")


class HeldStream:
    """A response body that gives back permits when it is closed, or failing that dropped."""

    def __init__(self, stream: Any, grant: Grant) -> None:
        self._stream = stream
        self._grant = grant

    def __iter__(self) -> Iterator[bytes]:
        chunks: Iterator[bytes] = iter(self._stream)
        return chunks

    def __aiter__(self) -> AsyncIterator[bytes]:
        chunks: AsyncIterator[bytes] = aiter(self._stream)
        return chunks

    def close(self) -> None:
        try:
            self._stream.close()
        finally:
            self._grant.__exit__(None, None, None)

    async def aclose(self) -> None:
        try:
            await self._stream.aclose()
        finally:
            await self._grant.__aexit__(None, None, None)

    def __del__(self) -> None:
        leave_without_blocking(self._grant)


class _SyncPacer(Pacer[Any, Any]):
    driver: ClassVar[Driver] = BLOCKING
    held_stream: type[HeldStream]
    bytes_in_memory: type

    @staticmethod
    def host_of(request: Any) -> str:
        url = request.url
        return host_key(url.raw_host.decode(), url.port)

    def head_of(self, response: Any) -> tuple[int, list[tuple[bytes, bytes]]]:
        return response.status_code, response.headers.raw

    def can_resend(self, request: Any) -> bool:
        return isinstance(request.stream, self.bytes_in_memory)

    async def discard(self, response: Any) -> None:
        response.close()

    def hand_over(self, grant: Grant, response: Any) -> bool:
        if response.is_closed:
            return False
        response.stream = self.held_stream(response.stream, grant)
        return True


class _AsyncPacer(_SyncPacer):
    driver = AWAITING

    async def discard(self, response: Any) -> None:
        await response.aclose()


class _Transport(Generic[Request, Response, Inner]):
    _library: ModuleType
    _held_stream: type[HeldStream]
    _pacer_type: ClassVar[type[_SyncPacer]]
    _base_name: ClassVar[str]
    _default_name: ClassVar[str]

    def __init__(
        self,
        limit: Limiter | str | None = None,
        *,
        transport: Inner | None = None,
        **options: Unpack[ClientOptions[Request]],
    ) -> None:
        library = self._library
        if transport is not None and not isinstance(transport, getattr(library, self._base_name)):
            raise TypeError(
                f"transport must be an {library.__name__}.{self._base_name}, "
                f"not {type(transport).__module__}.{type(transport).__name__}"
            )
        self._pacer = pacer = self._pacer_type(limit, **options)
        pacer.held_stream, pacer.bytes_in_memory = self._held_stream, library.ByteStream
        self.limiter = pacer.limiter
        self._inner: Any = (
            getattr(library, self._default_name)() if transport is None else transport
        )

    def _check(self, request: object) -> None:
        if not isinstance(request, self._library.Request):
            theirs = type(request).__module__.partition(".")[0]
            raise TypeError(f"this client uses {theirs}: take its transport from tidegate.{theirs}")


class SyncTransport(_Transport[Request, Response, Inner]):
    _pacer_type, _base_name, _default_name = _SyncPacer, "BaseTransport", "HTTPTransport"

    def handle_request(self, request: Request) -> Response:
        self._check(request)
        response: Response = finish(self._pacer.exchange(request, self._inner.handle_request))
        return response

    def close(self) -> None:
        self._inner.close()

    def __enter__(self) -> Self:
        self._inner.__enter__()
        return self

    def __exit__(self, *error: Any, **named: Any) -> None:
        self._inner.__exit__(*error, **named)


class AsyncTransport(_Transport[Request, Response, Inner]):
    _pacer_type, _base_name, _default_name = _AsyncPacer, "AsyncBaseTransport", "AsyncHTTPTransport"

    async def handle_async_request(self, request: Request) -> Response:
        self._check(request)
        response: Response = await self._pacer.exchange(request, self._inner.handle_async_request)
        return response

    async def aclose(self) -> None:
        await self._inner.aclose()

    async def __aenter__(self) -> Self:
        await self._inner.__aenter__()
        return self

    async def __aexit__(self, *error: Any, **named: Any) -> None:
        await self._inner.__aexit__(*error, **named)
