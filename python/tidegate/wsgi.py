"""Rate limits as WSGI middleware, for any WSGI app."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Unpack
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from ._base.driver import BLOCKING, finish
from ._base.errors import RateLimitExceeded
from ._base.http_errors import json_body, status_line
from ._placement.names import site_of_web_limit
from ._web.bodies import HeldBody
from ._web.controls import Controls
from ._web.frameworks import WSGI
from ._web.keys import client_ip
from ._web.limit_set import LimitSet, Rule, admit_all
from ._web.options import Settings, WebOptions
from ._web.shed_middleware import WsgiShedding as LoadShedMiddleware
from ._web.transaction import TRANSACTION, Transaction

__all__ = ["LoadShedMiddleware", "RateLimitMiddleware", "Rule", "client_ip"]


class RateLimitMiddleware(Controls):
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
        **options: Unpack[WebOptions],
    ) -> None:
        self.app = app
        self._limit_set = LimitSet({"limit": limit, **options}, rules, WSGI, site_of_web_limit())
        self._limits = self._limit_set.limits

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        limit_set, outer = self._limit_set, environ.get(TRANSACTION)
        reply = environ[TRANSACTION] = _Reply(limit_set.settings, start_response)
        transaction: Transaction = reply
        if outer is not None and outer.collecting:
            transaction = environ[TRANSACTION] = outer
            limit_set.join(outer)
        try:
            limits = limit_set.limits
            rest = limits and admit_all(limits, BLOCKING, environ, environ, transaction)
            if rest and not finish(rest):
                body = _refuse(environ, reply, transaction)
            else:
                body = self.app(environ, reply.start)
        except RateLimitExceeded as refusal:
            finish(transaction.note_raised(BLOCKING, refusal.decision))
            reply.close()
            return _refuse(environ, reply, transaction)
        except BaseException:
            reply.close(failed=True)
            raise
        if reply.collecting:
            # A generator has not run yet, and may still raise a refusal or take a permit.
            return HeldBody(_run_late(body, environ, reply, transaction), reply, body)
        return HeldBody(body, reply) if reply.holds_permits else body


class _Reply(Transaction):
    """A transaction that finishes itself as the response goes by."""

    def __init__(self, defaults: Settings, start_response: StartResponse) -> None:
        self.defaults = self.settings = defaults
        self._start_response = start_response

    def start(self, status: str, headers: list[tuple[str, str]], exc_info: Any = None) -> Any:
        self.collecting = False
        if self.tentative:
            finish(self.judge(BLOCKING, int(status[:3])))
        if self.holds_permits:
            lengths = (value for name, value in headers if name.lower() == "content-length")
            self.body_length = next((int(text) for text in lengths if text.isdecimal()), None)
        headers = self.with_headers(headers, int(status[:3]))
        if exc_info is None:
            return self._start_response(status, headers)
        return self._start_response(status, headers, exc_info)

    def close(self, *, failed: bool = False) -> None:
        self.collecting &= not failed
        has_outcome = failed and isinstance(sys.exception(), Exception)
        finish(self.finish_after(BLOCKING, 500 if has_outcome else None))


def _run_late(
    body: Iterable[bytes], environ: WSGIEnvironment, reply: _Reply, transaction: Transaction
) -> Iterator[bytes]:
    sent_nothing = True
    try:
        for chunk in body:
            sent_nothing = False
            yield chunk
    except RateLimitExceeded as refusal:
        if not sent_nothing:
            raise
        finish(transaction.note_raised(BLOCKING, refusal.decision))
        yield from _refuse(environ, reply, transaction)
    except Exception:
        reply.close(failed=True)
        raise


def _refuse(environ: WSGIEnvironment, reply: _Reply, transaction: Transaction) -> Iterable[bytes]:
    # WSGI lets a response that has been started be replaced only along with the exception.
    exc_info = None if reply.collecting else sys.exc_info()

    def start(status: str, headers: list[tuple[str, str]], _: object = None) -> Any:
        return reply.start(status, headers, exc_info)

    answer = finish(transaction.answer(BLOCKING, WSGI, environ))
    if answer.response is not None:
        body: Iterable[bytes] = answer.response(environ, start)
        return body
    text = json_body(answer.detail)
    headers = [("Content-Type", "application/json"), ("Content-Length", str(len(text)))]
    start(status_line(answer.status_code), headers)
    return [] if environ["REQUEST_METHOD"] == "HEAD" else [text]
