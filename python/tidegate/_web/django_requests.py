"""How the shared core reads Django's requests, and finishes their ledgers."""

from __future__ import annotations

import asyncio
import weakref
from typing import TYPE_CHECKING, Any, ClassVar

from asgiref.sync import async_to_sync, sync_to_async
from django.core.exceptions import BadRequest, PermissionDenied, SuspiciousOperation
from django.http import Http404, HttpResponse
from django.urls import Resolver404, resolve

from .._io import AWAITING, BLOCKING, finish
from .._wrappers import kind_of
from .bodies import HeldBody, held_stream
from .errors import json_body
from .frameworks import Wsgi, awaited
from .keys import client_ip
from .ledger import LEDGER, TEXT_NAMES

if TYPE_CHECKING:
    from collections.abc import Callable, Mapping

    from .._io import Io
    from .._types import Key
    from .ledger import Ledger

_STATUS_OF_ERROR = {Http404: 404, PermissionDenied: 403, BadRequest: 400, SuspiciousOperation: 400}
_releasing: set[asyncio.Task[None]] = set()


def _user(request: Any) -> Key:
    user = request.user
    return str(user.pk) if user and user.is_authenticated else ("ip", client_ip(request))


class Django(Wsgi):
    """`data` is `request.META`, which has the environ's form under ASGI too."""

    knows_route = True
    named_keys: ClassVar[Mapping[str, Callable[[Any], Key]]] = {"user": _user, "user_or_ip": _user}

    def path(self, data: Any) -> str:
        path: str = data["PATH_INFO"]  # Django has decoded it.
        return path

    def route(self, request: Any) -> str:
        match = _match(request)
        return "" if match is None else str(match.route)

    def parameter(self, request: Any, name: str) -> object:
        match = _match(request)
        return None if match is None else match.kwargs[name]

    async def call(self, io: Io, callback: Callable[..., Any], request: Any, *more: object) -> Any:
        """A sync callable may use the ORM, as `request.user` does, so it stays off the loop."""
        if io is AWAITING and not kind_of(callback).is_async:
            result = await sync_to_async(callback)(request, *more)
        else:
            result = callback(request, *more)
        if not hasattr(result, "__await__"):
            return result
        return await result if io is AWAITING else async_to_sync(awaited)(result)


DJANGO = Django()


def _match(request: Any) -> Any:
    try:
        return request.resolver_match or resolve(
            request.path_info, getattr(request, "urlconf", None)
        )
    except Resolver404:
        return None


def open_ledger_of(request: Any) -> Ledger | None:
    """The ledger that an outer layer will finish, ASGI middleware included."""
    meta = request.META
    ledger: Ledger | None = meta.get(LEDGER)
    if ledger is None and (scope := getattr(request, "scope", None)) and LEDGER in scope:
        ledger = meta[LEDGER] = scope[LEDGER]
    return ledger if ledger is not None and ledger.collecting else None


async def refusal_response(io: Io, request: Any, ledger: Ledger) -> Any:
    answer = await ledger.answer(io, DJANGO, request)
    if answer.response is not None:
        return answer.response
    return HttpResponse(json_body(answer.detail), "application/json", answer.status_code)


async def close_after_error(io: Io, ledger: Ledger, error: BaseException) -> None:
    ledger.collecting = False
    try:
        if isinstance(error, Exception):
            known = (code for kind, code in _STATUS_OF_ERROR.items() if isinstance(error, kind))
            await ledger.settle(io, next(known, getattr(error, "status_code", 500)))
    finally:
        await ledger.release(io)


async def close_spends(io: Io, ledger: Ledger, response: Any) -> None:
    """Settle, and release now or at the end of a streamed body."""
    try:
        await ledger.settle(io, response.status_code)
    except BaseException:
        await ledger.release(io)
        raise
    if not (response.streaming and ledger.holds_permits):
        await ledger.release(io)
        return
    hold = held_stream if response.is_async else HeldBody
    response.streaming_content = hold(response.streaming_content, ledger)
    # Under ASGI, Django can drop a response that it has neither begun nor closed.
    weakref.finalize(response, _release_anywhere, ledger)


def _release_anywhere(ledger: Ledger) -> None:
    if ledger.released:
        return
    try:
        loop = asyncio.get_running_loop()
    except RuntimeError:
        finish(ledger.release(BLOCKING))
    else:
        task = loop.create_task(ledger.release(AWAITING))
        _releasing.add(task)
        task.add_done_callback(_releasing.discard)


def add_headers(ledger: Ledger, response: Any) -> None:
    ledger.collecting = False
    if ledger.tightest is None:
        return
    headers = response.headers
    store = headers._store  # Lower-case name to header. Ours need none of the checks on the way in.
    ours = [*ledger.headers().items()]
    if not store.keys().isdisjoint(TEXT_NAMES):
        ours = ledger.merge(response.status_code, [*store.values()], ours, TEXT_NAMES)
        store.clear()
    for header in ours:
        store[header[0].lower()] = header
