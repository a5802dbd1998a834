"""A throttle class for Django REST framework."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from inspect import unwrap
from math import ceil, isfinite
from typing import Any, ClassVar, Unpack

from django.core.signals import request_started
from rest_framework.exceptions import APIException, Throttled
from rest_framework.throttling import BaseThrottle

from ._base.driver import BLOCKING, finish
from ._base.lazy import load
from ._limiters.calls import Usage
from ._limiters.classes import Limiter
from ._placement.names import site_of_web_limit
from ._stores.migrations import names_1
from ._web.controls import Attachable, Controls
from ._web.django_requests import (
    DJANGO,
    add_headers,
    close_after_error,
    close_spends,
    open_transaction_of,
)
from ._web.keys import client_ip
from ._web.limit import Limit
from ._web.limit_set import admit_all
from ._web.options import DEFAULT_SETTINGS, WebOptions
from ._web.transaction import TRANSACTION, Answer, Transaction

__all__ = ["RateLimitThrottle", "client_ip"]


class RateLimitThrottle(BaseThrottle):
    """Subclass it with the options: `class Burst(RateLimitThrottle, limit="60/min", key="user")`.

    One class is one budget, and a subclass that gives no options shares it.
    """

    #: None if the limit is chosen for each request.
    limiter: ClassVar[Limiter | None]
    _limit: ClassVar[Limit]
    settle: ClassVar[Callable[..., None]]
    usage: ClassVar[Callable[..., list[Usage]]]
    pause: ClassVar[Callable[..., None]]
    unpause: ClassVar[Callable[..., None]]
    reset: ClassVar[Callable[..., None]]
    _retry_after: float | None = None

    def __init_subclass__(cls, limit: Any = None, **options: Unpack[WebOptions]) -> None:
        super().__init_subclass__()
        declared = limit is not None or bool(options)
        if "rate" in vars(cls) or "limit" in vars(cls) or not (declared or hasattr(cls, "_limit")):
            raise TypeError(_advice(cls.__name__))
        if declared:
            site = site_of_web_limit()._replace(former=names_1.at(cls.__module__, cls.__qualname__))
            cls._limit = Limit({"limit": limit, **options}, DJANGO, site)
            cls.limiter = cls._limit.limiter
            controls = Attachable(cls._limit)
            for name in vars(Controls):
                if not name.startswith("_"):
                    setattr(cls, name, staticmethod(getattr(controls, name)))
            if cls._limit.count_if:
                request_started.connect(_count_failed_logins)

    def __init__(self) -> None:
        if type(self) is RateLimitThrottle:
            raise TypeError(_advice("Burst"))

    def allow_request(self, request: Any, view: Any) -> bool:
        transaction = open_transaction_of(request)
        if transaction is None:
            transaction = request.META[TRANSACTION] = Transaction(DEFAULT_SETTINGS)
            _finish_with(view, transaction)
        if transaction.tightest is not None and not transaction.tightest:
            return False  # REST framework asks every throttle, even after one has refused.
        rest = admit_all([self._limit], BLOCKING, request.META, request, transaction)
        if not rest or finish(rest):
            return True
        assert transaction.latest is not None
        wait = transaction.latest.retry_after
        self._retry_after = ceil(wait) if isfinite(wait) else None
        if transaction.settings.replace_refusal:
            _refuse_with(view, finish(transaction.answer(BLOCKING, DJANGO, request)))
        return False

    def wait(self) -> float | None:
        return self._retry_after


def _count_failed_logins(**_: object) -> None:
    """REST framework asks no throttle once authentication has failed, so ask those that count that.

    Not done at once, because its views may be in mid-import when a throttle is declared.
    """
    if not request_started.disconnect(_count_failed_logins):
        return
    views = load("rest_framework.views").APIView
    authenticate = unwrap(views.perform_authentication)

    @wraps(authenticate)
    def perform_authentication(view: Any, request: Any) -> None:
        try:
            authenticate(view, request)
        except APIException:
            for throttle in view.get_throttles():
                counts = isinstance(throttle, RateLimitThrottle) and throttle._limit.count_if
                if counts and not throttle.allow_request(request, view):
                    view.throttled(request, throttle.wait())
            raise

    views.perform_authentication = perform_authentication


def _advice(name: str) -> str:
    return f'give the limit in the class line: class {name}(RateLimitThrottle, limit="60/minute")'


def _refuse_with(view: Any, answer: Answer) -> None:
    if answer.response is not None:
        view.handle_exception = lambda _: answer.response
        return
    error = Throttled()
    error.status_code, error.detail = answer.status_code, {"detail": answer.detail}
    raise error


def _finish_with(view: Any, transaction: Transaction) -> None:
    """With no middleware the view finishes the transaction. Each request has its own view."""
    finalize, escape = view.finalize_response, view.raise_uncaught_exception

    def finalize_response(*args: Any, **kwargs: Any) -> Any:
        response = finalize(*args, **kwargs)
        finish(close_spends(BLOCKING, transaction, response))
        add_headers(transaction, response)
        return response

    def raise_uncaught_exception(error: Exception) -> None:
        finish(close_after_error(BLOCKING, transaction, error))
        escape(error)

    view.finalize_response = finalize_response
    view.raise_uncaught_exception = raise_uncaught_exception
