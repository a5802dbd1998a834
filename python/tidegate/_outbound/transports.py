"""The transports of httpx and httpx2, which have one design and no class in common."""

from __future__ import annotations

from collections.abc import Callable
from types import ModuleType
from typing import Any, ClassVar, Generic, Self, TypeVar, Unpack

from .._base.driver import AWAITING, BLOCKING, Driver, finish
from .._native import Grant, Trip
from .departure import renew
from .lanes import Limit
from .pacer import ClientOptions, Pacer, Request, Response, host_key, send_changes
from .streams import HeldStream
from .tokens import Meter

Inner = TypeVar("Inner")

_HTTP2_LEAVES = "http2.send_request_headers.started"
_LEAVES = ("http11.send_request_headers.started", _HTTP2_LEAVES)


class _Trace:
    """httpcore's `trace` extension for one request, in front of any that the caller gave."""

    __slots__ = ("extensions", "setbacks", "theirs", "trip")

    def __init__(self, extensions: dict[str, Any], trip: Trip, setbacks: int) -> None:
        self.extensions, self.trip, self.setbacks = extensions, trip, setbacks
        self.theirs = extensions.get("trace")

    def notice(self, event: str, info: dict[str, Any]) -> None:
        if rest := self._leave(BLOCKING, event, info):
            finish(rest)
        if self.theirs:
            self.theirs(event, info)

    async def notice_async(self, event: str, info: dict[str, Any]) -> None:
        if rest := self._leave(AWAITING, event, info):
            await rest
        if self.theirs:
            await self.theirs(event, info)

    def _leave(self, driver: Driver, event: str, info: dict[str, Any]) -> Any:
        if event not in _LEAVES or info["request"].method == b"CONNECT":
            return None
        self.extensions["trace"] = self.theirs
        if not (stale := self.trip.stale()):
            return None
        if event == _HTTP2_LEAVES:
            # Its stream's number is chosen but not yet taken, so no other request may get ahead.
            return renew(BLOCKING, self.trip, stale, None)
        return renew(driver, self.trip, stale, self.setbacks)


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

    def body_of(self, request: Any) -> bytes | None:
        return request.read() if self.can_resend(request) else None

    def can_resend(self, request: Any) -> bool:
        return isinstance(request.stream, self.bytes_in_memory)

    def ask_for_plain_body(self, request: Any) -> None:
        request.headers["Accept-Encoding"] = "identity"

    def send(self, request: Any, inner: Any, trip: Trip, setbacks: int) -> Any:
        theirs = request.extensions
        request.extensions = own = {**theirs}
        own["trace"] = _Trace(own, trip, setbacks).notice
        try:
            return inner.handle_request(request)
        finally:
            request.extensions, own["trace"] = theirs, theirs.get("trace")

    async def discard(self, response: Any) -> None:
        response.close()

    def hand_over(self, response: Any, grant: Grant, meter: Meter | None) -> bool:
        if not response.is_closed:
            response.stream = self.held_stream(response.stream, grant, meter)
        elif meter:
            finish(send_changes(BLOCKING, meter.feed(response.content)))
        return not response.is_closed


class _AsyncPacer(_SyncPacer):
    driver = AWAITING

    async def send(self, request: Any, inner: Any, trip: Trip, setbacks: int) -> Any:
        theirs = request.extensions
        request.extensions = own = {**theirs}
        own["trace"] = _Trace(own, trip, setbacks).notice_async
        try:
            return await inner.handle_async_request(request)
        finally:
            request.extensions, own["trace"] = theirs, theirs.get("trace")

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
        limit: Limit | Callable[[Request], Limit] = None,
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


def _wrong_module(request: object) -> TypeError:
    theirs = type(request).__module__.partition(".")[0]
    return TypeError(f"this client uses {theirs}: take its transport from tidegate.{theirs}")


class SyncTransport(_Transport[Request, Response, Inner]):
    _pacer_type, _base_name, _default_name = _SyncPacer, "BaseTransport", "HTTPTransport"

    def handle_request(self, request: Request) -> Response:
        if not isinstance(request, self._library.Request):
            raise _wrong_module(request)
        response: Response = finish(self._pacer.exchange(request, self._inner))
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
        if not isinstance(request, self._library.Request):
            raise _wrong_module(request)
        response: Response = await self._pacer.exchange(request, self._inner)
        return response

    async def aclose(self) -> None:
        await self._inner.aclose()

    async def __aenter__(self) -> Self:
        await self._inner.__aenter__()
        return self

    async def __aexit__(self, *error: Any, **named: Any) -> None:
        await self._inner.__aexit__(*error, **named)
