"""Rate limits for Django: middleware set up from settings, and a decorator for views."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import wraps
from typing import Any, TypeVar, Unpack, cast

from asgiref.sync import iscoroutinefunction, markcoroutinefunction
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.utils.module_loading import import_string

from ._base.driver import AWAITING, BLOCKING, Driver, finish
from ._base.errors import RateLimitExceeded
from ._base.frames import caller
from ._base.http_errors import refusal_in
from ._guarding.misplaced import note_limited
from ._placement.names import fixed_site, site_of_web_limit
from ._stores.migrations import names_1
from ._web.controls import Attachable
from ._web.django_requests import (
    DJANGO,
    add_headers,
    close_after_error,
    close_spends,
    open_transaction_of,
    refusal_response,
)
from ._web.keys import client_ip
from ._web.leftovers import warn_of_leftovers
from ._web.limit import Limit
from ._web.limit_set import LimitSet, Rule, admit_all
from ._web.options import DEFAULT_SETTINGS, WebOptions, as_list, refuse_iterator
from ._web.shed_middleware import watched_path
from ._web.shedding import BODY, HEADERS, STATUS, Shedding, ShedOptions
from ._web.transaction import TRANSACTION, Transaction

__all__ = [
    "LoadShedMiddleware",
    "RateLimit",
    "RateLimitMiddleware",
    "Rule",
    "client_ip",
    "rate_limit",
]

View = TypeVar("View", bound="Callable[..., Any]")

_IMPORTABLE = ("limit", "priority", "key", "cost", "count_if", "on_refusal", "response")
_AUTHENTICATION = "django.contrib.auth.middleware.AuthenticationMiddleware"


class RateLimitMiddleware:
    """Takes its limit, `rules` and other options from the dict `settings.TIDEGATE`.

    With or without a limit of its own, it puts the headers of the limits within it on every
    response, and answers a `RateLimitExceeded` from a view with 429.
    """

    sync_capable = async_capable = True

    def __init__(self, get_response: Callable[[HttpRequest], Any]) -> None:
        self.get_response = get_response
        self._is_async = iscoroutinefunction(get_response)
        if self._is_async:
            markcoroutinefunction(self)
        warn_of_leftovers(dir(settings), "django_ratelimit")
        try:
            options = _from_settings(getattr(settings, "TIDEGATE", {}))
            rules = options.pop("rules", ())
            rules = [rules] if isinstance(rules, Mapping) else as_list(rules)
            rules = [
                _from_settings(rule.options if isinstance(rule, Rule) else rule) for rule in rules
            ]
            self._check_order([options, *rules])
            module = getattr(settings, "SETTINGS_MODULE", None) or "settings"
            site = fixed_site(f"{module}:TIDEGATE", names_1.at("django.settings", "TIDEGATE"))
            self._limit_set = LimitSet(options, rules, DJANGO, site)
        except (TypeError, ValueError, ImportError) as error:
            raise ImproperlyConfigured(f"settings.TIDEGATE: {error}") from error

    def __call__(self, request: HttpRequest) -> Any:
        limit_set, driver = self._limit_set, AWAITING if self._is_async else BLOCKING
        if outer := open_transaction_of(request):
            limit_set.join(outer)
        serving = _serve(
            driver,
            limit_set.limits,
            limit_set.settings,
            request,
            self.get_response,
            (request,),
            {},
        )
        return serving if self._is_async else finish(serving)

    def process_exception(self, request: HttpRequest, error: Exception) -> Any:
        refusal = refusal_in(error)
        if refusal is None:
            return None
        transaction = request.META[TRANSACTION]
        finish(transaction.note_raised(BLOCKING, refusal.decision))
        return finish(refusal_response(BLOCKING, request, transaction))

    def _check_order(self, limits: list[dict[str, Any]]) -> None:
        if any(str(limit.get("key")).strip().lower() in DJANGO.named_keys for limit in limits):
            own = f"{type(self).__module__}.{type(self).__qualname__}"
            order = list(settings.MIDDLEWARE)
            if own in order and _AUTHENTICATION in order[order.index(own) :]:
                raise ValueError(f'key "user" needs {own} after AuthenticationMiddleware')


class LoadShedMiddleware:
    """Keeps an overloaded server at useful work. Its options are `settings.TIDEGATE_OVERLOAD`."""

    sync_capable = async_capable = True

    def __init__(
        self, get_response: Callable[[HttpRequest], Any], **options: Unpack[ShedOptions]
    ) -> None:
        self.get_response = get_response
        self._is_async = iscoroutinefunction(get_response)
        if self._is_async:
            markcoroutinefunction(self)
        try:
            given = _from_settings(getattr(settings, "TIDEGATE_OVERLOAD", {}))
            self._shedding = Shedding(DJANGO, **{**given, **options})
        except (TypeError, ValueError, ImportError) as error:
            raise ImproperlyConfigured(f"settings.TIDEGATE_OVERLOAD: {error}") from error

    def __call__(self, request: HttpRequest) -> Any:
        return self._serve(request) if self._is_async else finish(self._serve(request))

    async def _serve(self, request: HttpRequest) -> Any:
        # Under ASGI, Django has read the body by now.
        path = request.path_info if hasattr(request, "scope") else watched_path(request.META)
        visit, status = self._shedding.admit(request.META, request, path), 0
        if visit is not None and visit.is_excess:
            await self._shedding.report(request)
            if visit.is_refused:
                refusal: Any = HttpResponse(BODY, status=STATUS, headers=dict(HEADERS))
                # Otherwise each is logged as an error, and mailed to the admins.
                refusal._has_been_logged = True
                return refusal
        try:
            response = self.get_response(request)
            response = await response if self._is_async else response
            status = response.status_code
            return response
        finally:
            if visit is not None:
                visit.end(status)


def _from_settings(given: object) -> dict[str, Any]:
    """Names may be in capitals, and callables may be dotted paths, as is usual in settings."""
    if not isinstance(given, Mapping):
        raise TypeError(f'expected a dict such as {{"limit": "100/minute"}}, not {given!r}')
    options = {str(name).strip().lower(): value for name, value in given.items()}
    refuse_iterator("exempt", options.get("exempt"))
    for name in options.keys() & _IMPORTABLE:
        options[name] = _imported(options[name])
    if "exempt" in options:
        options["exempt"] = [_imported(item) for item in as_list(options["exempt"])]
    return options


def _imported(value: object) -> object:
    parts = value.strip().split(".") if isinstance(value, str) else []
    is_dotted = len(parts) > 1 and all(part.isidentifier() for part in parts)
    return import_string(".".join(parts)) if is_dotted else value


class RateLimit(Attachable):
    """What `rate_limit` returns. One is one budget, however many views it is put on."""

    def __call__(self, view: View) -> View:
        target: Any = view
        note_limited(view, caller())
        if isinstance(view, type):
            target.dispatch = self._wrap(target.dispatch)
            return view
        return cast("View", self._wrap(view))

    def _wrap(self, view: Any) -> Any:
        limits = [self._limit]
        self._limit.check_view(view)
        # `method_decorator` hands over a partial of the bound method.
        owner = getattr(getattr(view, "func", None), "__self__", None)
        is_class_based = owner is not None or hasattr(view, "view_class")

        def serve(driver: Driver, args: Any, kwargs: Any) -> Any:
            is_method = not _is_request(args[0])
            request = args[is_method]
            # A function view runs for any method, so a free preflight would be a way round.
            preflights_free = is_class_based or is_method
            return _serve(
                driver, limits, DEFAULT_SETTINGS, request, view, args, kwargs, preflights_free
            )

        async def limited_async(*args: Any, **kwargs: Any) -> Any:
            return await serve(AWAITING, args, kwargs)

        def limited(*args: Any, **kwargs: Any) -> Any:
            # An async class's `dispatch` is a plain function that returns a coroutine.
            if is_dispatch and getattr(owner or args[0], "view_is_async", False):
                return serve(AWAITING, args, kwargs)
            return finish(serve(BLOCKING, args, kwargs))

        is_dispatch = getattr(view, "__name__", None) == "dispatch"
        return wraps(view)(limited_async if iscoroutinefunction(view) else limited)


def rate_limit(limit: Any = None, **options: Unpack[WebOptions]) -> RateLimit:
    """Limit a view: a sync or async function, a class, or one of a class's methods."""
    if settings.configured:
        warn_of_leftovers(dir(settings), "django_ratelimit")
    return RateLimit(
        Limit(_from_settings({"limit": limit, **options}), DJANGO, site_of_web_limit())
    )


def _is_request(value: object) -> bool:
    return hasattr(value, "META")  # REST framework's is not an HttpRequest.


async def _serve(
    driver: Driver,
    limits: list[Limit],
    defaults: Any,
    request: Any,
    view: Any,
    args: Any,
    kwargs: Any,
    preflights_free: bool = True,
) -> Any:
    """Call `view` if the request is admitted, and finish the transaction if no outer layer will."""
    outer = open_transaction_of(request)
    transaction = request.META[TRANSACTION] = outer or Transaction(defaults)
    try:
        try:
            rest = admit_all(
                limits, driver, request.META, request, transaction, None, preflights_free
            )
            if not rest or await rest:
                response = view(*args, **kwargs)
                if driver is AWAITING:
                    response = await response
            else:
                response = await refusal_response(driver, request, transaction)
        except RateLimitExceeded as refusal:
            if outer:
                raise
            await transaction.note_raised(driver, refusal.decision)
            response = await refusal_response(driver, request, transaction)
    except BaseException as error:
        if not outer:
            await close_after_error(driver, transaction, error)
        raise
    if not outer and not isinstance(response, HttpResponseBase):
        # Django Ninja has yet to make a response of a value, or of a status and a value.
        transaction.collecting = False
        status = (
            response[0] if isinstance(response, tuple) else getattr(response, "status_code", 200)
        )
        await transaction.finish_after(driver, status)
    elif not outer:
        if transaction.tentative or transaction.holds_permits:
            await close_spends(driver, transaction, response)
        add_headers(transaction, response)
    return response
