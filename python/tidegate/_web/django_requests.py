"""How the shared core reads Django's requests, and finishes their transactions."""

from __future__ import annotations

import asyncio
import weakref
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from copy import copy
from typing import Any, ClassVar, cast

from asgiref.sync import async_to_sync, sync_to_async
from django.conf import settings
from django.conf.urls.i18n import is_language_prefix_patterns_used
from django.core.exceptions import BadRequest, PermissionDenied, SuspiciousOperation
from django.http import Http404, HttpRequest, HttpResponse
from django.urls import Resolver404, resolve
from django.utils import translation

from .._base.driver import AWAITING, BLOCKING, Driver, finish
from .._base.http_errors import json_body
from .._base.lazy import load
from .._base.types import Key
from .._guarding.callables import kind_of
from .bodies import HeldBody, held_stream
from .frameworks import Wsgi, awaited
from .keys import client_ip
from .transaction import TRANSACTION, Transaction

_STATUS_OF_ERROR = {Http404: 404, PermissionDenied: 403, BadRequest: 400, SuspiciousOperation: 400}
_releasing: set[asyncio.Task[None]] = set()


def _user(request: Any) -> Key:
    view = getattr(getattr(request.resolver_match, "func", None), "cls", None)
    is_before_drf = isinstance(request, HttpRequest) and hasattr(view, "authentication_classes")
    user = getattr(request, "user", None) if is_before_drf else request.user
    if is_before_drf and not (user and user.is_authenticated):
        # REST framework has not authenticated it yet, and will reject what fails here.
        with suppress(load("rest_framework.exceptions").APIException):
            options = request.resolver_match.func.initkwargs
            user = cast("Any", view)(**options).initialize_request(copy(request)).user
    return str(user.pk) if user and user.is_authenticated else ("ip", client_ip(request))


class Django(Wsgi):
    """`data` is `request.META`, which has the environ's form under ASGI too."""

    knows_route = True
    named_keys: ClassVar[Mapping[str, Callable[[Any], Key]]] = {"user": _user, "user_or_ip": _user}

    def path(self, data: Any) -> str:
        path: str = data["PATH_INFO"]  # Django has decoded it.
        return path

    def spellings(self, data: Any) -> Iterable[str]:
        """Also with no language prefix or format suffix, and with the site's own prefix."""
        path = plain = data["PATH_INFO"]
        is_translated = is_language_prefix_patterns_used(settings.ROOT_URLCONF)[0]
        language = translation.get_language_from_path(path) if is_translated else None
        if language:
            plain = "/" + path[1:].partition("/")[2]
        if "." in path.rstrip("/").rpartition("/")[2]:
            with (
                suppress(Resolver404),
                translation.override(language or translation.get_language()),
            ):
                if "format" in resolve(path).kwargs:
                    plain = plain.rpartition(".")[0]
        prefix = settings.FORCE_SCRIPT_NAME
        others = [path.removeprefix(prefix.rstrip("/")), prefix + plain] if prefix else []
        return [path, plain, *others]

    def route(self, request: Any) -> str:
        match = _match(request)
        return "" if match is None else _one_route(match)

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


def _one_route(match: Any) -> str:
    """The same in every language and format."""
    route = str(match.route).replace("<drf_format_suffix:format>", "")
    if not route.startswith(f"{translation.get_language()}/"):
        return route
    return str(match.view_name) if match.url_name else route.partition("/")[2]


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
    kept, headers = 0, response.headers
    for pair in theirs:  # Those that stay are still in order, and come first.
        if kept < len(ours) and ours[kept] is pair:
            kept += 1
        else:
            del headers[pair[0]]
    for name, value in ours[kept:]:
        headers[name] = value
