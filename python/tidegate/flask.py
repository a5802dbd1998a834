"""Rate limits for Flask: on the app, on blueprints and on views."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable, Mapping
from functools import wraps
from typing import Any, TypeVar, Unpack, cast

from flask import Blueprint, Flask, current_app, request

from . import wsgi
from ._base.driver import BLOCKING, finish
from ._base.errors import RateLimitExceeded
from ._base.frames import caller
from ._guarding.callables import kind_of
from ._guarding.misplaced import check_views, note_limited, watched_apps
from ._placement.names import site_of_web_limit
from ._web.controls import Attachable, Controls
from ._web.frameworks import Wsgi
from ._web.keys import client_ip
from ._web.leftovers import warn_of_leftovers
from ._web.limit import Limit
from ._web.limit_set import LimitSet, Rule, admit_all
from ._web.options import WebOptions, checked_names
from ._web.transaction import TRANSACTION, Transaction

__all__ = ["RateLimit", "RateLimiter", "Rule", "client_ip"]

Target = TypeVar("Target", bound="Callable[..., Any] | Blueprint")

_EXEMPT = "_tidegate_exempt"
_current_request: Callable[[], Any] = cast("Any", request)._get_current_object


class _Flask(Wsgi):
    knows_route = True

    def route(self, request: Any) -> str:
        rule = request.url_rule
        return "" if rule is None else f"{rule.subdomain or rule.host or ''}{rule.rule}"

    def parameter(self, request: Any, name: str) -> object:
        return None if request.url_rule is None else request.view_args[name]

    def query_value(self, values: list[str]) -> str:
        return values[0]


_FLASK = _Flask()


class RateLimiter(Controls):
    """The extension. Its own limit and rules, if it has any, cover the whole app.

    Callables among the options are given the request, or nothing if they take nothing.
    """

    def __init__(
        self,
        limit: Any = None,
        *,
        app: Flask | None = None,
        rules: Iterable[Rule | Mapping[str, Any]] = (),
        **options: Unpack[WebOptions],
    ) -> None:
        if isinstance(limit, Flask):
            raise TypeError("the first argument is the limit: write RateLimiter(app=app)")
        self._limit_set = LimitSet({"limit": limit, **options}, rules, _FLASK, site_of_web_limit())
        self._limits = self._limit_set.limits
        self._has_exemptions = False
        if app is not None:
            self.init_app(app)

    def init_app(self, app: Flask) -> None:
        """The app-wide limits run after the `before_request` functions registered so far."""
        extensions = app.extensions.setdefault("tidegate", [])
        if self in extensions:
            return
        check_views(app.view_functions.values())
        warn_of_leftovers(app.config, "flask_limiter")
        middleware = wsgi.RateLimitMiddleware(app.wsgi_app)
        middleware._limit_set.take_settings_of(self._limit_set)
        app.wsgi_app = middleware  # type: ignore[method-assign]
        if self._limit_set.limits:
            app.before_request(self._admit)
        if not extensions:
            _watch_views(app)
            _answer_refusals(app)
        extensions.append(self)

    def limit(self, limit: Any = None, **options: Unpack[WebOptions]) -> RateLimit:
        """A limit to put on views or blueprints. One is one budget, wherever it is put."""
        given = self._limit_set.inherited(checked_names({"limit": limit, **options}), targeted=True)
        return RateLimit(Limit(given, _FLASK, site_of_web_limit()))

    def exempt(self, target: Target) -> Target:
        """Free a view or a blueprint from the app-wide limits, and a view from its blueprint's."""
        setattr(target, _EXEMPT, True)
        self._has_exemptions = True
        return target

    def _admit(self) -> Any:
        current = _current_request()
        if current.endpoint == "static":
            return None
        if self._has_exemptions:
            blueprints = map(current_app.blueprints.get, current.blueprints)
            if _view_is_exempt(current) or any(hasattr(one, _EXEMPT) for one in blueprints):
                return None
        return _turn_away(self._limit_set.limits, current)


class RateLimit(Attachable):
    """What `RateLimiter.limit` returns: a decorator for views, and for blueprints."""

    def __call__(self, target: Target) -> Target:
        if isinstance(target, Blueprint):
            target.before_request(self._admit_to_blueprint)
            return target
        view: Any = target
        if isinstance(target, type):
            note_limited(target, caller())
            # Flask applies these to the function that `as_view` makes.
            view.decorators = [*view.decorators, self]
            return target
        if not callable(view):
            raise TypeError(f"a limit goes on a view or a Blueprint, not {view!r}")
        self._limit.check_view(view)
        note_limited(view, caller())
        limits, is_async = [self._limit], kind_of(view).is_async

        @wraps(view)
        def limited(*args: Any, **kwargs: Any) -> Any:
            refusal = _turn_away(limits, _current_request())
            if refusal is not None:
                return refusal
            return (current_app.ensure_sync(view) if is_async else view)(*args, **kwargs)

        return cast("Target", limited)

    def _admit_to_blueprint(self) -> Any:
        current = _current_request()
        return None if _view_is_exempt(current) else _turn_away([self._limit], current)


def _view_is_exempt(current: Any) -> bool:
    view = current_app.view_functions.get(current.endpoint)
    return hasattr(view, _EXEMPT) or hasattr(getattr(view, "view_class", None), _EXEMPT)


def _turn_away(limits: list[Limit], current: Any) -> Any:
    """None if the request may go on. A refusal is raised, for error handlers, or is a response."""
    environ = current.environ
    transaction = environ.get(TRANSACTION)
    if transaction is None:
        transaction = _transaction_by_hand(environ)
    if not (rest := admit_all(limits, BLOCKING, environ, current, transaction)) or finish(rest):
        return None
    answer = finish(transaction.answer(BLOCKING, _FLASK, current))
    if answer.response is None:
        raise transaction.error(answer)
    return answer.response


def _transaction_by_hand(environ: dict[str, Any]) -> Transaction:
    """For a view that is called in `test_request_context`, where no response goes out."""
    if "tidegate" not in current_app.extensions:
        raise RuntimeError("this app's rate limits are not set up: call limiter.init_app(app)")
    transaction = environ[TRANSACTION] = Transaction(
        current_app.extensions["tidegate"][0]._limit_set.settings
    )
    weakref.finalize(_current_request(), lambda: finish(transaction.release(BLOCKING)))
    return transaction


def _answer_refusals(app: Flask) -> None:
    """Turn any `RateLimitExceeded` into the HTTP error that the app's handlers know as 429."""
    handle = app.handle_user_exception

    def handle_user_exception(error: Exception) -> Any:
        current = _current_request()
        transaction = current.environ.get(TRANSACTION)
        if (
            transaction
            and isinstance(error, RateLimitExceeded)
            and error.decision is not transaction.latest
        ):
            finish(transaction.note_raised(BLOCKING, error.decision))
            answer = finish(transaction.answer(BLOCKING, _FLASK, current))
            return handle(transaction.error(answer)) if answer.response is None else answer.response
        return handle(error)

    app.handle_user_exception = handle_user_exception  # type: ignore[method-assign,assignment]


def _watch_views(app: Flask) -> None:
    """Find a limit written above its route decorator, whenever the view or the limit comes."""
    watched_apps.add(app)
    add_url_rule = app.add_url_rule

    @wraps(add_url_rule)
    def add_checked(
        rule: str, endpoint: Any = None, view_func: Any = None, *a: Any, **k: Any
    ) -> None:
        check_views([view_func])
        add_url_rule(rule, endpoint, view_func, *a, **k)

    app.add_url_rule = add_checked  # type: ignore[method-assign]
