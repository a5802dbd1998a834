"""Rate limits for Flask: on the app, on blueprints and on views."""

from __future__ import annotations

import weakref
from functools import wraps
from typing import TYPE_CHECKING, Any, TypeVar, Unpack, cast

from flask import Blueprint, Flask, current_app, request

from . import wsgi
from ._errors import RateLimitExceeded
from ._io import BLOCKING, finish
from ._scope import caller
from ._web.frameworks import Wsgi
from ._web.gate import Gate
from ._web.identity import namer_here
from ._web.keys import client_ip
from ._web.ledger import LEDGER, Ledger
from ._web.limit import Limit
from ._web.misplaced import check_views, note_limited, watched_apps
from ._web.options import Options, Rule, checked_names
from ._wrappers import kind_of

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Mapping

    from ._limiter import Limiter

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


class RateLimiter:
    """The extension. Its own limit and rules, if it has any, cover the whole app.

    Callables among the options are given the request, or nothing if they take nothing.
    """

    def __init__(
        self,
        limit: Any = None,
        *,
        app: Flask | None = None,
        rules: Iterable[Rule | Mapping[str, Any]] = (),
        **options: Unpack[Options],
    ) -> None:
        if isinstance(limit, Flask):
            raise TypeError("the first argument is the limit: write RateLimiter(app=app)")
        self._gate = Gate({"limit": limit, **options}, rules, _FLASK, namer_here())
        self._has_exemptions = False
        if app is not None:
            self.init_app(app)

    def init_app(self, app: Flask) -> None:
        """The app-wide limits run after the `before_request` functions registered so far."""
        extensions = app.extensions.setdefault("tidegate", [])
        if self in extensions:
            return
        check_views(app.view_functions.values())
        middleware = wsgi.RateLimitMiddleware(app.wsgi_app)
        middleware._gate = self._gate.without_limits()
        app.wsgi_app = middleware  # type: ignore[method-assign]
        if self._gate.limits:
            app.before_request(self._admit)
        if not extensions:
            _watch_views(app)
            _answer_refusals(app)
        extensions.append(self)

    def limit(self, limit: Any = None, **options: Unpack[Options]) -> RateLimit:
        """A limit to put on views or blueprints. One is one budget, wherever it is put."""
        given = self._gate.inherited(checked_names({"limit": limit, **options}), targeted=True)
        return RateLimit(Limit(given, _FLASK, namer_here()))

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
        return _turn_away(self._gate.admit, current)


class RateLimit:
    """What `RateLimiter.limit` returns: a decorator for views, and for blueprints."""

    def __init__(self, limit: Limit) -> None:
        self._limit = limit

    @property
    def limiter(self) -> Limiter | None:
        """None if the limit is chosen for each request."""
        return self._limit.limiter

    def __call__(self, target: Target) -> Target:
        if isinstance(target, Blueprint):
            target.before_request(self._admit_to_blueprint)
            return target
        view: Any = target
        if isinstance(target, type):
            # Flask applies these to the function that `as_view` makes.
            view.decorators = [*view.decorators, self]
            return target
        if not callable(view):
            raise TypeError(f"a limit goes on a view or a Blueprint, not {view!r}")
        self._limit.check_view(view)
        note_limited(view, caller())
        admit, is_async = self._limit.admit, kind_of(view).is_async

        @wraps(view)
        def limited(*args: Any, **kwargs: Any) -> Any:
            refusal = _turn_away(admit, _current_request())
            if refusal is not None:
                return refusal
            return (current_app.ensure_sync(view) if is_async else view)(*args, **kwargs)

        return cast("Target", limited)

    def _admit_to_blueprint(self) -> Any:
        current = _current_request()
        return None if _view_is_exempt(current) else _turn_away(self._limit.admit, current)


def _view_is_exempt(current: Any) -> bool:
    view = current_app.view_functions.get(current.endpoint)
    return hasattr(view, _EXEMPT) or hasattr(getattr(view, "view_class", None), _EXEMPT)


def _turn_away(admit: Callable[..., Any], current: Any) -> Any:
    """None if the request may go on. A refusal is raised, for error handlers, or is a response."""
    environ = current.environ
    ledger = environ.get(LEDGER)
    if ledger is None:
        ledger = _ledger_by_hand(environ)
    if finish(admit(BLOCKING, environ, current, ledger)):
        return None
    answer = finish(ledger.answer(BLOCKING, _FLASK, current))
    if answer.response is None:
        raise ledger.error(answer)
    return answer.response


def _ledger_by_hand(environ: dict[str, Any]) -> Ledger:
    """For a view that is called in `test_request_context`, where no response goes out."""
    if "tidegate" not in current_app.extensions:
        raise RuntimeError("this app's rate limits are not set up: call limiter.init_app(app)")
    ledger = environ[LEDGER] = Ledger(current_app.extensions["tidegate"][0]._gate.settings)
    weakref.finalize(_current_request(), lambda: finish(ledger.release(BLOCKING)))
    return ledger


def _answer_refusals(app: Flask) -> None:
    """Turn any `RateLimitExceeded` into the HTTP error that the app's handlers know as 429."""
    handle = app.handle_user_exception

    def handle_user_exception(error: Exception) -> Any:
        current = _current_request()
        ledger = current.environ.get(LEDGER)
        if ledger and isinstance(error, RateLimitExceeded) and error.decision is not ledger.latest:
            ledger.note_raised(error.decision)
            answer = finish(ledger.answer(BLOCKING, _FLASK, current))
            return handle(ledger.error(answer)) if answer.response is None else answer.response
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
