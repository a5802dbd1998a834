"""Rate limits as WSGI middleware, for any WSGI app."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any, Unpack

from ._errors import RateLimitExceeded
from ._io import BLOCKING, finish
from ._web.bodies import HeldBody
from ._web.errors import json_body, status_line
from ._web.frameworks import WSGI
from ._web.gate import Gate
from ._web.identity import namer_here
from ._web.keys import client_ip
from ._web.ledger import LEDGER, TEXT_NAMES, Ledger
from ._web.options import Options, Rule, Settings

if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator, Mapping
    from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

__all__ = ["RateLimitMiddleware", "Rule", "client_ip"]


class RateLimitMiddleware:
    """Refuses before the body is read. Callables among the options are given the environ.

    With or without a limit of its own, it puts the headers of the limits within it on every
    response, and answers a `RateLimitExceeded` from the app with 429.
    """

    def __init__(
        self,
        app: WSGIApplication,
        limit: Any = None,
        *,
        rules: Iterable[Rule | Mapping[str, Any]] = (),
        **options: Unpack[Options],
    ) -> None:
        self.app = app
        self._gate = Gate({"limit": limit, **options}, rules, WSGI, namer_here())

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        gate, outer = self._gate, environ.get(LEDGER)
        reply = environ[LEDGER] = _Reply(gate.settings, start_response)
        ledger: Ledger = reply
        if outer is not None and outer.collecting:
            ledger = environ[LEDGER] = outer
            gate.join(outer)
        try:
            if gate.limits and not finish(gate.admit(BLOCKING, environ, environ, ledger)):
                body = _refuse(environ, reply, ledger)
            else:
                body = self.app(environ, reply.start)
        except RateLimitExceeded as refusal:
            reply.close()
            ledger.note_raised(refusal.decision)
            return _refuse(environ, reply, ledger)
        except BaseException:
            reply.close(failed=True)
            raise
        if reply.collecting:
            # A generator has not run yet, and may still raise a refusal or take a permit.
            return HeldBody(_run_late(body, environ, reply, ledger), reply, body)
        return HeldBody(body, reply) if reply.spends and reply.holds_permits else body


class _Reply(Ledger):
    """A ledger that finishes itself as the response goes by."""

    def __init__(self, defaults: Settings, start_response: StartResponse) -> None:
        self.defaults = self.settings = defaults
        self._start_response = start_response

    def start(self, status: str, headers: list[tuple[str, str]], exc_info: Any = None) -> Any:
        self.collecting = False
        if self.spends:
            finish(self.settle(BLOCKING, int(status[:3])))
            lengths = (value for name, value in headers if name.lower() == "content-length")
            self.body_length = next((int(text) for text in lengths if text.isdecimal()), None)
        if self.tightest is not None:
            headers = self.merge(int(status[:3]), [*headers], [*self.headers().items()], TEXT_NAMES)
        if exc_info is None:
            return self._start_response(status, headers)
        return self._start_response(status, headers, exc_info)

    def close(self, *, failed: bool = False) -> None:
        if failed:
            self.collecting = False
        try:
            if failed and isinstance(sys.exception(), Exception):
                finish(self.settle(BLOCKING, 500))
        finally:
            finish(self.release(BLOCKING))


def _run_late(
    body: Iterable[bytes], environ: WSGIEnvironment, reply: _Reply, ledger: Ledger
) -> Iterator[bytes]:
    sent_nothing = True
    try:
        for chunk in body:
            sent_nothing = False
            yield chunk
    except RateLimitExceeded as refusal:
        if not sent_nothing:
            raise
        ledger.note_raised(refusal.decision)
        yield from _refuse(environ, reply, ledger)
    except Exception:
        reply.close(failed=True)
        raise


def _refuse(environ: WSGIEnvironment, reply: _Reply, ledger: Ledger) -> Iterable[bytes]:
    # WSGI lets a response that has been started be replaced only along with the exception.
    exc_info = None if reply.collecting else sys.exc_info()

    def start(status: str, headers: list[tuple[str, str]], _: object = None) -> Any:
        return reply.start(status, headers, exc_info)

    answer = finish(ledger.answer(BLOCKING, WSGI, environ))
    if answer.response is not None:
        body: Iterable[bytes] = answer.response(environ, start)
        return body
    text = json_body(answer.detail)
    headers = [("Content-Type", "application/json"), ("Content-Length", str(len(text)))]
    start(status_line(answer.status_code), headers)
    return [] if environ["REQUEST_METHOD"] == "HEAD" else [text]
