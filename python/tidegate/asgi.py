"""Rate limits as ASGI middleware, for Starlette, Litestar, Django or any other ASGI app."""

from __future__ import annotations

import sys
from collections.abc import Awaitable, Callable, Iterable, Mapping
from traceback import format_exc
from typing import Any, Unpack
from weakref import WeakValueDictionary

from ._errors import RateLimitExceeded
from ._io import AWAITING
from ._native import with_headers
from ._scope import caller
from ._web.errors import json_body, refusal_in
from ._web.frameworks import ASGI, Framework
from ._web.gate import Gate, admit_all
from ._web.identity import namer_at, namer_here
from ._web.keys import client_ip
from ._web.ledger import LEDGER, RAW_NAMES, Ledger
from ._web.misplaced import check_views
from ._web.options import Options, Rule, Settings
from ._web.routes import place_of, routed_app, walk
from ._web.sockets import CLOSE, can_deny, limit_messages

__all__ = ["RateLimitMiddleware", "Rule", "client_ip"]

_Send = Callable[[Any], Awaitable[None]]
_Receive = Callable[[], Awaitable[Any]]

_STARTS = ("http.response.start", "websocket.accept", "websocket.http.response.start")
_litestar_gates: WeakValueDictionary[tuple[int, int], Gate] = WeakValueDictionary()


class RateLimitMiddleware:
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
        **options: Unpack[Options],
    ) -> None:
        self.app = app
        self._options = {"limit": limit, **options}
        self._rules = rules
        self._ready: Gate | None = None
        # Starlette builds its middleware during the first event, where servers take an exception
        # to mean "no lifespan support", and in an order that differs between workers.
        lazy = _frame_running("build_middleware_stack", "starlette.", "fastapi.")
        self._gate = None if lazy else self._declare()

    def _declare(self) -> Gate:
        frame = _frame_running("build_route_middleware_stack", "litestar.")
        if frame is None:
            return Gate(self._options, self._rules, self._framework, namer_here())
        # Litestar builds one declaration again for each route.
        declaration = id(frame.f_locals["app"]), id(frame.f_locals["middleware"])
        gate = _litestar_gates.get(declaration)
        gate = gate or Gate(self._options, self._rules, self._framework, namer_here())
        return _litestar_gates.setdefault(declaration, gate)

    def _start(self, scope: Any) -> Gate:
        """Finish setting up, now that the app's routes are all there."""
        if self._gate is None:
            namer = namer_at("tidegate.asgi", f"middleware@{place_of(scope)}")
            self._gate = Gate(self._options, self._rules, self._framework, namer)
        app = routed_app(scope.get("app")) or routed_app(self.app)
        if app is not None:
            self._inspect(app, self._gate)
        self._ready = self._gate
        return self._gate

    async def _start_or_fail(self, scope: Any, receive: _Receive, send: _Send) -> Gate:
        try:
            return self._start(scope)
        except Exception:
            if scope["type"] == "lifespan":
                await receive()
                await send({"type": "lifespan.startup.failed", "message": format_exc()})
            raise

    def _inspect(self, app: Any, gate: Gate) -> None:
        stops = list(walk(app))
        check_views(getattr(stop.route, "endpoint", None) for stop in stops)
        # Mounted apps get no lifespan event, so their mistakes are found from here.
        for stop in stops:
            for kind, args, options in getattr(stop.mounted, "user_middleware", ()):
                if isinstance(kind, type) and issubclass(kind, RateLimitMiddleware):
                    kind._rehearse(*args, **options)

    @classmethod
    def _rehearse(cls, limit: Any = None, *, rules: Any = (), **options: Any) -> None:
        Gate({"limit": limit, **options}, rules, cls._framework, None)

    async def __call__(self, scope: Any, receive: _Receive, send: _Send) -> None:
        kind = scope["type"]
        gate = self._ready or await self._start_or_fail(scope, receive, send)
        if kind != "http" and kind != "websocket":
            await self.app(scope, receive, send)
            return

        ledger: Ledger
        ledger = reply = _Reply(settings := gate.settings, send)
        decision = None
        if LEDGER in scope and scope[LEDGER].collecting:
            ledger = scope[LEDGER]
            gate.join(ledger)
        else:
            scope[LEDGER] = reply
            if gate.sole is not None and kind == "http":
                decision = gate.sole.decide_at_once(scope, settings)
        try:
            if decision is None:
                if gate.limits and not await _admit(gate, scope, ledger):
                    return await self._refuse(scope, receive, reply, ledger)
                if kind == "websocket":
                    limits = gate.by_message
                    receive = limit_messages(limits, scope, scope, ledger, receive, reply.send)
            elif decision and settings.headers:
                reply.tightest, reply.style = decision, settings.headers
            elif not decision:
                reply.note_raised(decision)
                return await self._refuse(scope, receive, reply, ledger)
            await self.app(scope, receive, reply.send)
            if reply.withheld is not None:
                raise reply.withheld
        except Exception as error:
            refusal = refusal_in(error)
            if refusal is None or reply.answering or not (reply.collecting or reply.accepted):
                if reply.collecting:
                    await reply.settle(AWAITING, 500)
                raise
            ledger.note_raised(refusal.decision)
            await self._refuse(scope, receive, reply, ledger)
        finally:
            if ledger is reply:
                scope.pop(LEDGER, None)  # The server's `send` refers to the scope: a cycle.
            if reply.spends:
                await reply.release(AWAITING)

    async def _refuse(self, scope: Any, receive: _Receive, reply: _Reply, ledger: Ledger) -> None:
        reply.withheld, reply.answering = None, True
        if scope["type"] == "websocket" and (reply.accepted or not can_deny(scope)):
            await reply.send(CLOSE)
            return
        answer = await ledger.answer(AWAITING, self._framework, scope)
        if answer.response is not None:
            await answer.response(scope, receive, reply.send)
            return
        body = json_body(answer.detail)
        headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
        event = "http.response" if scope["type"] == "http" else "websocket.http.response"
        start = {"type": f"{event}.start", "status": answer.status_code, "headers": headers}
        await reply.send(start)
        await reply.send({"type": f"{event}.body", "body": body})


class _Reply(Ledger):
    """A ledger that finishes itself as the response goes by."""

    accepted = answering = False

    def __init__(self, defaults: Settings, send: _Send) -> None:
        self.defaults = self.settings = defaults
        self._send = send
        #: A refusal whose answer from the app is being held back, for the middleware to replace.
        self.withheld: RateLimitExceeded | None = None

    async def send(self, message: Any) -> None:
        if self.withheld is not None:
            return
        kind = message["type"]
        if kind in _STARTS:
            status = message.get("status", 101)
            if status >= 400 and not self.answering and self._withholds(status):
                return
            self.collecting = False
            if status == 101:
                self.accepted = True
            if self.spends:
                await self.settle(AWAITING, status)
            if (decision := self.tightest) is not None:
                message = with_headers(message, decision, self.style) or self._merged(
                    message, status
                )
        elif self.spends:
            if kind == "websocket.close" and self.collecting:
                await self.settle(AWAITING, 403)
            elif kind == "http.response.body" and not message.get("more_body"):
                # Before the last bytes go, so that the client's next request finds the permit.
                await self.release(AWAITING)
        await self._send(message)

    def _merged(self, message: Any, status: int) -> Any:
        theirs = [*message.get("headers", ())]
        return {**message, "headers": self.merge(status, theirs, self.raw_headers(), RAW_NAMES)}

    def _withholds(self, status: int) -> bool:
        """Frameworks answer an exception from their `except` block, so it can be seen from here."""
        refusal = refusal_in(sys.exception())
        if refusal is None:
            return False
        from_a_view = refusal.decision is not self.latest
        if status == 500 or self.accepted or (from_a_view and self.defaults.replace_refusal):
            self.withheld = refusal
            return True
        self.note_raised(refusal.decision)
        return False


def _admit(gate: Gate, scope: Any, ledger: Ledger) -> Awaitable[bool]:
    if scope["type"] == "http":
        return gate.admit(AWAITING, scope, scope, ledger)
    return admit_all(gate.by_connection, AWAITING, scope, scope, ledger)


def _frame_running(function: str, *packages: str) -> Any:
    """The frame of a framework's function that is building this middleware, if there is one."""
    frame: Any = caller()
    while frame is not None:
        module = frame.f_globals.get("__name__", "")
        if frame.f_code.co_name == function and module.startswith(packages):
            return frame
        frame = frame.f_back
    return None
