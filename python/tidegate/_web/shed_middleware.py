"""`LoadShedMiddleware` for ASGI and for WSGI."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Unpack
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from .._base.driver import finish
from .._base.http_errors import status_line
from .._guarding.callables import check_plain_function
from .._native import Visit
from .frameworks import ASGI, WSGI, Framework
from .shedding import BODY, HEADERS, STATUS, Shedding, ShedOptions
from .sockets import can_deny

_RAW_HEADERS = [(name.lower().encode(), value.encode()) for name, value in HEADERS]
_TRY_AGAIN_LATER = 1013


class AsgiShedding:
    """Keeps an overloaded server doing useful work, and answers the excess with 503."""

    _framework: Framework = ASGI

    def __init__(self, app: Any, **options: Unpack[ShedOptions]) -> None:
        self.app = app
        self._shedding = Shedding(self._framework, **options)

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        kind, visit = scope["type"], None
        if kind == "http" or kind == "websocket":
            path = scope["path"] if kind == "http" else None
            visit = self._shedding.admit(scope, scope, path, receive, send)
        if visit is not None and visit.is_excess:
            await self._shedding.report(scope)
            if visit.is_refused:
                return await _refuse(scope, send)
        if visit is None or kind != "http":
            await self.app(scope, receive, send)
            return
        watched = _Watched(visit, receive, send)
        try:
            await self.app(scope, watched.receive, watched.send)
        finally:
            visit.end(0)


class _Watched:
    """Only the app's own time counts: not an upload's, and not a stream's once it has begun."""

    __slots__ = ("_has_body", "_receive", "_send", "_visit")

    def __init__(self, visit: Visit, receive: Any, send: Any) -> None:
        self._visit, self._receive, self._send, self._has_body = visit, receive, send, False

    async def receive(self) -> Any:
        if self._has_body:
            return await self._receive()
        self._visit.step_aside()
        message = await self._receive()
        self._has_body = not message.get("more_body")
        self._visit.step_in()
        return message

    async def send(self, message: Any) -> None:
        if "status" in message:
            self._visit.end(message["status"])
        await self._send(message)


async def _refuse(scope: Any, send: Any) -> None:
    if scope["type"] == "websocket" and not can_deny(scope):
        await send({"type": "websocket.close", "code": _TRY_AGAIN_LATER})
        return
    event = "http.response" if scope["type"] == "http" else "websocket.http.response"
    await send({"type": f"{event}.start", "status": STATUS, "headers": [*_RAW_HEADERS]})
    await send({"type": f"{event}.body", "body": BODY})


class WsgiShedding:
    """Keeps an overloaded server doing useful work, and answers the excess with 503."""

    def __init__(self, app: WSGIApplication, **options: Unpack[ShedOptions]) -> None:
        check_plain_function("on_refusal", options.get("on_refusal"))
        self.app = app
        self._shedding = Shedding(WSGI, **options)

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        visit = self._shedding.admit(environ, environ, watched_path(environ))
        if visit is None:
            return self.app(environ, start_response)
        if visit.is_excess:
            finish(self._shedding.report(environ))
            if visit.is_refused:
                start_response(status_line(STATUS), [*HEADERS])
                return [BODY]

        def start(status: str, *rest: Any, **named: Any) -> Any:
            visit.end(int(status[:3]))
            return start_response(status, *rest, **named)

        try:
            return self.app(environ, start)
        finally:
            visit.end(0)


def watched_path(environ: WSGIEnvironment) -> str | None:
    """None for a request with a body, since a client can make reading that slow."""
    has_body = (
        environ.get("CONTENT_LENGTH") not in (None, "", "0") or "HTTP_TRANSFER_ENCODING" in environ
    )
    return None if has_body else environ.get("PATH_INFO", "")
