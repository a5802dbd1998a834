"""Rate limits for FastAPI: a dependency for routes, routers and apps, and a middleware."""

from __future__ import annotations

from collections.abc import AsyncIterator
from copy import copy
from inspect import Parameter, Signature, unwrap
from typing import Any, NoReturn, Unpack

from fastapi import FastAPI, params
from starlette.exceptions import WebSocketException
from starlette.requests import ClientDisconnect, HTTPConnection, Request
from starlette.responses import Response
from starlette.routing import compile_path
from starlette.websockets import WebSocket

from . import asgi
from ._base.driver import AWAITING
from ._base.http_errors import DEFAULT_DETAIL
from ._limiters.classes import Limiter
from ._native import Decision
from ._placement.names import site_of_web_limit
from ._web.controls import Attachable
from ._web.frameworks import Asgi
from ._web.internals.fastapi import dependencies_of, matched_route, parameters_of_route
from ._web.internals.starlette import handle_in_this_request
from ._web.keys import client_ip, unknown_parameter
from ._web.limit import Limit
from ._web.limit_set import LimitSet, Rule, admit_all
from ._web.openapi import describe_refusal
from ._web.options import DEFAULT_SETTINGS, WebOptions
from ._web.routes import own_routes, route_template, walk
from ._web.sockets import POLICY_VIOLATION, can_deny, limit_messages
from ._web.transaction import TRANSACTION, Transaction

__all__ = [
    "LoadShedMiddleware",
    "RateLimit",
    "RateLimitMiddleware",
    "Rule",
    "client_ip",
    "describe_limits",
]


class _BeforeRouting(Asgi):
    def public(self, request: Any) -> Any:
        return Request(request) if request["type"] == "http" else HTTPConnection(request)


class _InDependency(Asgi):
    knows_route = True

    async def has_gone(self, data: Any, request: Any, transaction: Any) -> bool:
        """Asking takes a message, so it is done only if the body has been read, or is empty."""
        if data["type"] != "http":
            return False
        if not getattr(matched_route(data), "body_field", None):
            if self.reader.header(data, "transfer-encoding") or int(
                self.reader.header(data, "content-length") or 0
            ):
                return False
            try:
                await request.body()
            except ClientDisconnect:
                return True
        return bool(await request.is_disconnected())

    def provides(self, value: object) -> bool:
        return isinstance(value, params.Depends)

    def route(self, request: Any) -> str:
        return route_template(request.scope)

    def parameter(self, request: Any, name: str) -> object:
        """Parsed as the endpoint will have it, so that "7" and "07" are one id."""
        parse = parameters_of_route(matched_route(request.scope)).get(name)
        return parse(request) if parse else request.path_params[name]


_DEPENDENCY = _InDependency()


class RateLimit(Attachable):
    """A limit for `Depends(...)`. One instance is one budget, wherever it is attached.

    `limit`, `key`, `cost` and `exempt` may be sync or async callables of the request, or
    `Depends(...)`. The dependency's value is the `Decision`, or None if no limit applied.
    """

    def __init__(self, limit: Any = None, **options: Unpack[WebOptions]) -> None:
        super().__init__(Limit({"limit": limit, **options}, _DEPENDENCY, site_of_web_limit()))
        keyword, needed = Parameter.KEYWORD_ONLY, dict(self._limit.provided)
        if self.limiter is None or self.limiter._holds_permits:
            needed["released"] = params.Depends(_release_afterwards)
        self.__signature__ = Signature(
            [
                Parameter("connection", keyword, annotation=HTTPConnection),
                Parameter("response", keyword, annotation=Response),
                *(Parameter(name, keyword, default=d) for name, d in needed.items()),
            ]
        )

    @property
    def dependency(self) -> NoReturn:
        """Older FastAPI reads this, unchecked, from each item of `dependencies=[...]`."""
        raise TypeError("wrap RateLimit(...) in Depends: dependencies=[Depends(RateLimit(...))]")

    async def __call__(
        self, connection: HTTPConnection, response: Response, **provided: Any
    ) -> Decision | None:
        scope, limit = connection.scope, self._limit
        if limit.parameter and _is_a_page_of_fastapi(scope.get("endpoint")):
            return None
        transaction: Transaction = scope.get(TRANSACTION) or _Unhosted()
        scope[TRANSACTION] = transaction
        if limit.per_message and isinstance(connection, WebSocket):
            connection.receive = limit_messages(  # type: ignore[method-assign,assignment]
                [limit],
                scope,
                connection,
                transaction,
                connection.receive,
                connection.send,
                provided,
            )
            return None
        if limit.count_if and not transaction.collecting:
            raise RuntimeError(
                "count_if needs to see the response: add app.add_middleware(RateLimitMiddleware)"
            )
        transaction.latest = None
        rest = admit_all([limit], AWAITING, scope, connection, transaction, provided)
        if rest and not await rest:
            raise await _refusal(connection, transaction)
        if transaction.holds_permits and (spend := transaction.spend_of(limit)):
            transaction.holds_past_body |= spend[2]._holds_permits
        if not transaction.collecting:
            # With no middleware, FastAPI's own means have to do.
            response.raw_headers[:] = transaction.with_headers(response.raw_headers, 200, True)
        return transaction.latest


async def _release_afterwards(connection: HTTPConnection) -> AsyncIterator[None]:
    try:
        yield
    finally:
        if isinstance(transaction := connection.scope.get(TRANSACTION), _Unhosted):
            await transaction.release(AWAITING)


class _Unhosted(Transaction):
    """The transaction of a request that no middleware has seen."""

    collecting = False
    defaults = settings = DEFAULT_SETTINGS
    __init__ = object.__init__


class _Answered(Exception):
    """Carries a response out of a dependency, which cannot return one."""

    def __init__(self, response: Response) -> None:
        self.response = response

    @staticmethod
    async def handle(_: object, answered: _Answered) -> Response:
        return answered.response


async def _refusal(connection: HTTPConnection, transaction: Transaction) -> Exception:
    scope = connection.scope
    if scope["type"] == "websocket" and not can_deny(scope):
        return WebSocketException(POLICY_VIOLATION, DEFAULT_DETAIL)
    answer = await transaction.answer(AWAITING, _DEPENDENCY, connection)
    if answer.response is None:
        return transaction.error(answer)
    response = copy(answer.response)  # The callable may hand out one response every time.
    response.raw_headers = transaction.with_headers(
        response.raw_headers, response.status_code, True
    )
    handle_in_this_request(scope, _Answered, _Answered.handle)
    return _Answered(response)


class RateLimitMiddleware(asgi.RateLimitMiddleware):
    """The ASGI middleware, whose callables are given a `Request` that has no body to read.

    At start-up it also does `describe_limits`.
    """

    _framework = _BeforeRouting()

    def _inspect(self, app: Any, limit_set: LimitSet) -> None:
        super()._inspect(app, limit_set)
        for branch in walk(app):
            _check_keys(branch.route, branch.prefix)
            if isinstance(branch.mounted, FastAPI):
                _describe(branch.mounted, limit_set, branch.prefix + branch.path)
        if isinstance(app, FastAPI):
            _describe(app, limit_set, "")


def describe_limits(app: FastAPI) -> None:
    """List the refusal in the OpenAPI schema of each route with a `RateLimit` or `@rate_limit`."""
    _describe(app, None, "")


def _describe(app: FastAPI, limit_set: LimitSet | None, prefix: str) -> None:
    generate = app.openapi
    defaults = limit_set.settings if limit_set else DEFAULT_SETTINGS

    def openapi() -> dict[str, Any]:
        schema = generate()
        for route in own_routes(app):
            operations = schema.get("paths", {}).get(getattr(route, "path_format", None), {})
            for method in getattr(route, "methods", None) or ():
                if (operation := operations.get(method.lower())) is None:
                    continue
                limits = [(limit, route.path) for limit in _limits_on(route)]
                limits += [
                    (limit, prefix + route.path)
                    for limit in (limit_set.limits if limit_set else ())
                ]
                for limit, path in limits:
                    if limit.selection.covers_route(method, path) and not limit.observer.dry_run:
                        describe_refusal(operation, limit.settings_under(defaults))
                if _is_decorated(route.endpoint):
                    describe_refusal(operation, defaults)
        return schema

    app.openapi = openapi  # type: ignore[method-assign]


def _is_a_page_of_fastapi(endpoint: object) -> bool:
    """Such as /docs. It runs the app's dependencies, but has none of the app's parameters."""
    return getattr(endpoint, "__module__", None) == FastAPI.__module__


def _check_keys(route: Any, prefix: str) -> None:
    """A key that names no parameter of its route would fail on every request."""
    if _is_a_page_of_fastapi(getattr(route, "endpoint", None)):
        return
    known = {*parameters_of_route(route)}
    known.update(compile_path(prefix + (getattr(route, "path", None) or ""))[2])
    for limit in _limits_on(route):
        methods = getattr(route, "methods", None) or ["GET"]
        applies = any(limit.selection.covers_route(method, route.path) for method in methods)
        if applies and limit.parameter and limit.parameter not in known:
            raise unknown_parameter(limit.parameter, route.path)


def _limits_on(route: Any) -> list[Limit]:
    return [call._limit for call in dependencies_of(route) if isinstance(call, RateLimit)]


def _is_decorated(endpoint: Any) -> bool:
    def has_limiter(function: object) -> bool:
        return isinstance(getattr(function, "limiter", None), Limiter)

    return has_limiter(unwrap(endpoint, stop=has_limiter))


class LoadShedMiddleware(asgi.LoadShedMiddleware):
    """Keeps an overloaded server doing useful work. Callables are given a `Request`."""

    _framework = _BeforeRouting()
