"""How the shared core reads Django's requests, and finishes their transactions."""

from __future__ import annotations

import asyncio
import weakref
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

from asgiref.sync import async_to_sync, sync_to_async
from django.core.exceptions import BadRequest, PermissionDenied, SuspiciousOperation
from django.http import Http404, HttpResponse
from django.urls import Resolver404, resolve

from .._base.driver import AWAITING, BLOCKING, Driver, finish
from .._base.types import Key
from .._guarding.callables import kind_of
from .._guarding.http_errors import json_body
from .bodies import HeldBody, held_stream
from .frameworks import Wsgi, awaited
from .keys import client_ip
from .transaction import TRANSACTION, Transaction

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

    async def call(
        self, driver: Driver, callback: Callable[..., Any], request: Any, *more: object
    ) -> Any:
        """A sync callable may use the ORM, as `request.user` does, so it stays off the loop."""
        if driver is AWAITING and not kind_of(callback).is_async:
            result = await sync_to_async(callback)(request, *more)
        else:
            result = callback(request, *more)
        if not hasattr(result, "__await__"):
            return result
        return await result if driver is AWAITING else async_to_sync(awaited)(result)


DJANGO = Django()


def _match(request: Any) -> Any:
    try:
        return request.resolver_match or resolve(
            request.path_info, getattr(request, "urlconf", None)
        )
    except Resolver404:
        return None


def open_transaction_of(request: Any) -> Transaction | None:
    """The transaction that an outer layer will finish, ASGI middleware included."""
    meta = request.META
    transaction: Transaction | None = meta.get(TRANSACTION)
    if transaction is None and (scope := getattr(request, "scope", None)) and TRANSACTION in scope:
        transaction = meta[TRANSACTION] = scope[TRANSACTION]
    return transaction if transaction is not None and transaction.collecting else None


async def refusal_response(driver: Driver, request: Any, transaction: Transaction) -> Any:
    answer = await transaction.answer(driver, DJANGO, request)
    if answer.response is not None:
        return answer.response
    return HttpResponse(json_body(answer.detail), "application/json", answer.status_code)


async def close_after_error(driver: Driver, transaction: Transaction, error: BaseException) -> None:
    transaction.collecting = False
    known = (code for kind, code in _STATUS_OF_ERROR.items() if isinstance(error, kind))
    status = next(known, getattr(error, "status_code", 500))
    await transaction.finish_after(driver, status if isinstance(error, Exception) else None)


async def close_spends(driver: Driver, transaction: Transaction, response: Any) -> None:
    """Judge, and release now or at the end of a streamed body."""
    if not (response.streaming and transaction.holds_permits):
        return await transaction.finish_after(driver, response.status_code)
    # Under ASGI, Django can drop a response that it has neither begun nor closed.
    weakref.finalize(response, _release_anywhere, transaction)
    await transaction.judge(driver, response.status_code)
    hold = held_stream if response.is_async else HeldBody
    response.streaming_content = hold(response.streaming_content, transaction)


def _release_anywhere(transaction: Transaction) -> None:
    if not transaction.holds_permits:
        return
    try:
        loop = asyncio.get_running_loop()
    except RuntimeError:
        finish(transaction.release(BLOCKING))
    else:
        task = loop.create_task(transaction.release(AWAITING))
        _releasing.add(task)
        task.add_done_callback(_releasing.discard)


def add_headers(transaction: Transaction, response: Any) -> None:
    transaction.collecting = False
    theirs = [*response.items()]
    ours = transaction.with_headers(theirs, response.status_code)
    for name, _ in {*theirs}.difference(ours):
        del response[name]
    for name, value in ours:
        if (name, value) not in theirs:
            response[name] = value
