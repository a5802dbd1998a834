"""Rate limits as ASGI middleware, for Starlette, Litestar, Django or any other ASGI app."""

from __future__ import annotations

import sys
from collections.abc import Awaitable, Callable, Iterable, Mapping
from copy import copy
from functools import cached_property, partial
from traceback import format_exc
from typing import Any, Unpack
from weakref import WeakValueDictionary

from ._base.driver import AWAITING
from ._base.errors import RateLimitExceeded
from ._base.http_errors import json_body, refusal_in
from ._guarding.misplaced import check_views
from ._placement.modules import module_holding
from ._placement.names import fixed_site, site_of_web_limit
from ._stores.migrations import names_1
from ._web.controls import Controls
from ._web.frameworks import ASGI, LITESTAR, Framework
from ._web.internals.litestar import declaration_being_built
from ._web.internals.starlette import is_building_middleware
from ._web.keys import client_ip
from ._web.limit_set import LimitSet, Rule, admit_all
from ._web.lookahead import Lookahead
from ._web.options import Settings, WebOptions
from ._web.routes import place_of, routed_app, walk
from ._web.shed_middleware import AsgiShedding as LoadShedMiddleware
from ._web.sockets import CLOSE, can_deny, limit_messages
from ._web.transaction import TRANSACTION, Answer, Transaction

__all__ = ["LoadShedMiddleware", "RateLimitMiddleware", "Rule", "client_ip"]

_Send = Callable[[Any], Awaitable[None]]
_Receive = Callable[[], Awaitable[Any]]

_DEEPEST_STACK = 50
_STARTS = ("http.response.start", "websocket.accept", "websocket.http.response.start")
_litestar_limit_sets: WeakValueDictionary[tuple[int, int], LimitSet] = WeakValueDictionary()


class RateLimitMiddleware(Controls):
    """Refuses before the body is read. Callables among the options are given the ASGI scope.

    With or without a limit of its own, it puts the headers of the limits within it on every
    response, and answers a `RateLimitExceeded` from the app with 429.
    """

    _framework: Framework = ASGI

    def __init__(
        self,
        app: Any,
        limit: Any = None,
        *,
        rules: Iterable[Rule | Mapping[str, Any]] = (),
        **options: Unpack[WebOptions],
    ) -> None:
        self.app = app
        self._options = {"limit": limit, **options}
        self._rules = rules
        self._ready: LimitSet | None = None
        self._limit_set = None if is_building_middleware() else self._declare()
        self._limits = self._limit_set.limits if self._limit_set else []

    def _declare(self) -> LimitSet:
        if (declaration := declaration_being_built()) is None:
            return LimitSet(self._options, self._rules, self._framework, site_of_web_limit())
        self._framework = LITESTAR
        limit_set = _litestar_limit_sets.get(declaration)
        limit_set = limit_set or LimitSet(
            self._options, self._rules, self._framework, site_of_web_limit()
        )
        return _litestar_limit_sets.setdefault(declaration, limit_set)

    def _start(self, scope: Any) -> LimitSet:
        """Finish setting up, now that the app's routes are all there."""
        if self._limit_set is None:
            module, place = module_holding(scope.get("app", self)) or "asgi", place_of(scope)
            former = names_1.at("tidegate.asgi", f"middleware@{place}")
            site = fixed_site(f"{module}:middleware", former).within(place)
            self._limit_set = LimitSet(self._options, self._rules, self._framework, site)
        app = routed_app(scope.get("app")) or routed_app(self.app)
        if app is not None:
            self._inspect(app, self._limit_set)
        self._ready, self._limits = self._limit_set, self._limit_set.limits
        return self._limit_set

    async def _start_or_fail(self, scope: Any, receive: _Receive, send: _Send) -> LimitSet:
        try:
            return self._start(scope)
        except Exception:
            if scope["type"] == "lifespan":
                await receive()
                await send({"type": "lifespan.startup.failed", "message": format_exc()})
            raise

    def _inspect(self, app: Any, limit_set: LimitSet) -> None:
        branches = list(walk(app))
        check_views(getattr(branch.route, "endpoint", None) for branch in branches)
        # Mounted apps get no lifespan event, so their mistakes are found from here.
        for branch in branches:
            for kind, args, options in getattr(branch.mounted, "user_middleware", ()):
                if isinstance(kind, type) and issubclass(kind, RateLimitMiddleware):
                    kind._rehearse(*args, **options)

    @classmethod
    def _rehearse(cls, limit: Any = None, *, rules: Any = (), **options: Any) -> None:
        LimitSet({"limit": limit, **options}, rules, cls._framework, None)

    async def __call__(self, scope: Any, receive: _Receive, send: _Send) -> None:
        kind = scope["type"]
        limit_set = self._ready or await self._start_or_fail(scope, receive, send)
        if kind != "http" and kind != "websocket":
            await self.app(scope, receive, send)
            return

        transaction: Transaction
        transaction = reply = _Reply(limit_set.settings, receive, send)
        if TRANSACTION in scope and scope[TRANSACTION].collecting:
            limit_set.join(transaction := scope[TRANSACTION])
        else:
            scope[TRANSACTION] = reply
        try:
            limits = limit_set.limits if kind == "http" else limit_set.by_connection
            if (rest := admit_all(limits, AWAITING, scope, scope, transaction)) and not await rest:
                return await self._refuse(scope, receive, reply, transaction)
            receive, reply.has_begun = reply.receive, True
            if kind == "websocket":
                limits = limit_set.by_message
                receive = limit_messages(limits, scope, scope, transaction, receive, reply.send)
            await self.app(scope, receive, reply.send)
            if reply.withheld is not None:
                raise reply.withheld
        except Exception as error:
            refusal = refusal_in(error)
            if refusal is None or reply.answering or not (reply.collecting or reply.accepted):
                if reply.collecting:
                    await reply.judge(AWAITING, 500)
                raise
            await transaction.note_raised(AWAITING, refusal.decision)
            await self._refuse(scope, receive, reply, transaction)
        finally:
            if transaction is reply:
                scope.pop(TRANSACTION, None)  # The server's `send` refers to the scope: a cycle.
            if reply.holds_permits or reply.tentative:
                await reply.release(AWAITING)

    async def _refuse(
        self, scope: Any, receive: _Receive, reply: _Reply, transaction: Transaction
    ) -> None:
        reply.withheld, reply.answering = None, True
        if scope["type"] == "websocket" and (reply.accepted or not can_deny(scope)):
            await reply.send(CLOSE)
            return
        answer = await transaction.answer(AWAITING, self._framework, scope)
        respond = answer.response or partial(_send_json, answer)
        if self._cors is not None:
            respond, inner = copy(self._cors), respond
            respond.app = inner
        await respond(scope, receive, reply.send)

    @cached_property
    def _cors(self) -> Any:
        """A `CORSMiddleware` within this one. A browser can read no refusal that bypasses it."""
        kind = getattr(sys.modules.get("starlette.middleware.cors"), "CORSMiddleware", ())
        app = self.app
        for _ in range(_DEEPEST_STACK):
            if app is None or isinstance(app, kind):
                return app
            app = getattr(app, "middleware_stack", None) or getattr(app, "app", None)
        return None


def _ends_body(message: Any) -> bool:
    return message["type"] == "http.response.body" and not message.get("more_body")


async def _send_json(answer: Answer, scope: Any, _: _Receive, send: _Send) -> None:
    body = json_body(answer.detail)
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
    event = "http.response" if scope["type"] == "http" else "websocket.http.response"
    await send({"type": f"{event}.start", "status": answer.status_code, "headers": headers})
    await send({"type": f"{event}.body", "body": body})


class _Reply(Transaction):
    """A transaction that finishes itself as the response goes by."""

    accepted = answering = has_begun = False
    #: A refusal whose answer from the app is being held back, for the middleware to replace.
    withheld: RateLimitExceeded | None = None

    def __init__(self, defaults: Settings, receive: _Receive, send: _Send) -> None:
        self.defaults = self.settings = defaults
        self.receive, self._send = receive, send

    async def has_gone(self, scope: Any) -> bool:
        if self.has_begun:  # The app has the earlier `receive`.
            return False
        self.receive = ahead = Lookahead(self.receive)
        return await ahead.finds_disconnect()

    async def send(self, message: Any) -> None:
        if self.withheld is not None:
            return
        kind = message["type"]
        if kind in _STARTS:
            status = message.get("status", 101)
            # Frameworks answer an exception from their `except` block, so it can be seen from here.
            if status >= 400 and not self.answering and (refusal := refusal_in(sys.exception())):
                if self._withholds(status, refusal):
                    self.withheld = refusal
                    return
                await self.note_raised(AWAITING, refusal.decision)
            self.collecting = False
            if status == 101:
                self.accepted = True
            if self.tentative:
                await self.judge(AWAITING, status)
            if self.tightest is not None:
                headers = self.with_headers(message.get("headers", ()), status, True)
                message = {**message, "headers": headers}
        elif kind == "websocket.close" and self.collecting:
            await self.judge(AWAITING, 403)
        elif self.holds_permits and not self.holds_past_body and _ends_body(message):
            # Before the last bytes go, so that the client's next request finds the permit.
            await self.release(AWAITING)
        await self._send(message)

    def _withholds(self, status: int, refusal: RateLimitExceeded) -> bool:
        from_a_view = refusal.decision is not self.latest
        return status == 500 or self.accepted or (from_a_view and self.defaults.replace_refusal)
