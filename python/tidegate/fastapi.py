"""Rate limits for FastAPI: a dependency for routes, routers and apps, and a middleware."""

from __future__ import annotations

from copy import copy
from inspect import Parameter, Signature, unwrap
from typing import TYPE_CHECKING, Any, NoReturn, Unpack

from fastapi import FastAPI, params
from fastapi.dependencies.utils import request_params_to_args
from starlette.exceptions import WebSocketException
from starlette.requests import HTTPConnection, Request
from starlette.responses import Response
from starlette.routing import compile_path
from starlette.websockets import WebSocket

from . import asgi
from ._io import AWAITING
from ._limiter import Limiter
from ._web.errors import DEFAULT_DETAIL
from ._web.frameworks import Asgi
from ._web.identity import namer_here
from ._web.keys import client_ip, unknown_parameter
from ._web.ledger import LEDGER, RAW_NAMES, Ledger
from ._web.limit import Limit
from ._web.openapi import describe_refusal
from ._web.options import DEFAULT_SETTINGS, Options, Rule
from ._web.routes import matched_route, own_routes, route_template, walk
from ._web.sockets import POLICY_VIOLATION, can_deny, limit_messages

if TYPE_CHECKING:
    from collections.abc import Iterator

    from ._native import Decision
    from ._web.gate import Gate

__all__ = ["RateLimit", "RateLimitMiddleware", "Rule", "client_ip", "describe_limits"]

_PARAMETER_SOURCES = {
    "path_params": "path_params",
    "query_params": "query_params",
    "header_params": "headers",
    "cookie_params": "cookies",
}


class _BeforeRouting(Asgi):
    def public(self, request: Any) -> Any:
        return Request(request) if request["type"] == "http" else HTTPConnection(request)


class _InDependency(Asgi):
    knows_route = True

    def provides(self, value: object) -> bool:
        return isinstance(value, params.Depends)

    def route(self, request: Any) -> str:
        return route_template(request.scope)

    def parameter(self, request: Any, name: str) -> object:
        """Parsed as the endpoint will have it, so that "7" and "07" are one id."""
        for dependant in _dependants(matched_route(request.scope).dependant):
            for group, source in _PARAMETER_SOURCES.items():
                for field in getattr(dependant, group):
                    if field.name == name:
                        values, _ = request_params_to_args([field], getattr(request, source))
                        return values.get(name)
        return request.path_params[name]


_DEPENDENCY = _InDependency()


class RateLimit:
    """A limit for `Depends(...)`. One instance is one budget, wherever it is attached.

    `limit`, `key`, `cost` and `exempt` may be sync or async callables of the request, or
    `Depends(...)`. The dependency's value is the `Decision`, or None if no limit applied.
    """

    def __init__(self, limit: Any = None, **options: Unpack[Options]) -> None:
        self._limit = Limit({"limit": limit, **options}, _DEPENDENCY, namer_here())
        self._has_defaults = self._limit.settings_under(DEFAULT_SETTINGS) is DEFAULT_SETTINGS
        keyword = Parameter.KEYWORD_ONLY
        self.__signature__ = Signature(
            [
                Parameter("connection", keyword, annotation=HTTPConnection),
                Parameter("response", keyword, annotation=Response),
                *(Parameter(name, keyword, default=d) for name, d in self._limit.provided.items()),
            ]
        )

    @property
    def limiter(self) -> Limiter | None:
        """None if the limit is chosen for each request."""
        return self._limit.limiter

    @property
    def dependency(self) -> NoReturn:
        """Older FastAPI reads this, unchecked, from each item of `dependencies=[...]`."""
        raise TypeError("wrap RateLimit(...) in Depends: dependencies=[Depends(RateLimit(...))]")

    async def __call__(
        self, connection: HTTPConnection, response: Response, **provided: Any
    ) -> Decision | None:
        scope, limit = connection.scope, self._limit
        decision = None
        if LEDGER in scope:
            ledger: Ledger = scope[LEDGER]
        else:
            ledger = scope[LEDGER] = _Unhosted()
            decision = limit.decide_at_once(scope, DEFAULT_SETTINGS) if self._has_defaults else None
        if decision is not None:
            ledger.latest = ledger.tightest = decision
            if not decision:
                raise await _refusal(connection, ledger)
            response.raw_headers += decision._raw_headers()
            return decision
        if limit.per_message and isinstance(connection, WebSocket):
            connection.receive = limit_messages(  # type: ignore[method-assign,assignment]
                [limit], scope, connection, ledger, connection.receive, connection.send, provided
            )
            return None
        if limit.counts_outcomes and not ledger.collecting:
            raise RuntimeError(
                "count_if needs to see the response: add app.add_middleware(RateLimitMiddleware)"
            )
        if not await limit.admit(AWAITING, scope, connection, ledger, provided):
            raise await _refusal(connection, ledger)
        if not ledger.collecting:
            # With no middleware, FastAPI's own means have to do.
            headers = response.raw_headers
            ours = ledger.raw_headers()
            headers[:] = ledger.merge(200, headers, ours, RAW_NAMES) if headers else ours
            if ledger.spends:
                scope["fastapi_inner_astack"].push_async_callback(ledger.release, AWAITING)
        return ledger.latest


class _Unhosted(Ledger):
    """The ledger of a request that no middleware has seen."""

    collecting = False
    defaults = settings = DEFAULT_SETTINGS
    style = DEFAULT_SETTINGS.headers
    __init__ = object.__init__


class _Answered(Exception):
    """Carries a response out of a dependency, which cannot return one."""

    def __init__(self, response: Response) -> None:
        self.response = response

    @staticmethod
    async def handle(_: object, answered: _Answered) -> Response:
        return answered.response


async def _refusal(connection: HTTPConnection, ledger: Ledger) -> Exception:
    scope = connection.scope
    if scope["type"] == "websocket" and not can_deny(scope):
        return WebSocketException(POLICY_VIOLATION, DEFAULT_DETAIL)
    answer = await ledger.answer(AWAITING, _DEPENDENCY, connection)
    if answer.response is None:
        return ledger.error(answer)
    response = copy(answer.response)  # The callable may hand out one response every time.
    theirs, ours = response.raw_headers, ledger.raw_headers()
    response.raw_headers = ledger.merge(response.status_code, theirs, ours, RAW_NAMES)
    scope["starlette.exception_handlers"][0][_Answered] = _Answered.handle
    return _Answered(response)


class RateLimitMiddleware(asgi.RateLimitMiddleware):
    """The ASGI middleware, whose callables are given a `Request` that has no body to read.

    At start-up it also does `describe_limits`.
    """

    _framework = _BeforeRouting()

    def _inspect(self, app: Any, gate: Gate) -> None:
        super()._inspect(app, gate)
        for stop in walk(app):
            _check_keys(stop.route, stop.prefix)
            if isinstance(stop.mounted, FastAPI):
                _describe(stop.mounted, gate, stop.prefix + stop.path)
        if isinstance(app, FastAPI):
            _describe(app, gate, "")


def describe_limits(app: FastAPI) -> None:
    """List the refusal in the OpenAPI schema of each route with a `RateLimit` or `@rate_limit`."""
    _describe(app, None, "")


def _describe(app: FastAPI, gate: Gate | None, prefix: str) -> None:
    generate = app.openapi
    defaults = gate.settings if gate else DEFAULT_SETTINGS

    def openapi() -> dict[str, Any]:
        schema = generate()
        for route in own_routes(app):
            operations = schema.get("paths", {}).get(getattr(route, "path_format", None), {})
            for method in getattr(route, "methods", None) or ():
                if (operation := operations.get(method.lower())) is None:
                    continue
                limits = [(limit, route.path) for limit in _limits_on(route)]
                limits += [(limit, prefix + route.path) for limit in (gate.limits if gate else ())]
                for limit, path in limits:
                    if limit.covers(method, path) and not limit.dry_run:
                        describe_refusal(operation, limit.settings_under(defaults))
                if _is_decorated(route.endpoint):
                    describe_refusal(operation, defaults)
        return schema

    app.openapi = openapi  # type: ignore[method-assign]


def _check_keys(route: Any, prefix: str) -> None:
    """A key that names no parameter of its route would fail on every request."""
    dependants = list(_dependants(getattr(route, "dependant", None)))
    fields = (f for d in dependants for group in _PARAMETER_SOURCES for f in getattr(d, group))
    known = {field.name for field in fields}
    known.update(compile_path(prefix + (getattr(route, "path", None) or ""))[2])
    for limit in _limits_on(route):
        methods = getattr(route, "methods", None) or ["GET"]
        applies = any(limit.covers(method, route.path) for method in methods)
        if applies and limit.parameter and limit.parameter not in known:
            raise unknown_parameter(limit.parameter, route.path)


def _dependants(dependant: Any) -> Iterator[Any]:
    if dependant is not None:
        yield dependant
        for inner in dependant.dependencies:
            yield from _dependants(inner)


def _limits_on(route: Any) -> list[Limit]:
    calls = (dependant.call for dependant in _dependants(getattr(route, "dependant", None)))
    return [call._limit for call in calls if isinstance(call, RateLimit)]


def _is_decorated(endpoint: Any) -> bool:
    def has_limiter(function: object) -> bool:
        return isinstance(getattr(function, "limiter", None), Limiter)

    return has_limiter(unwrap(endpoint, stop=has_limiter))
