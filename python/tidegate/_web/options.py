"""The options that every web limit takes, and the settings that limits inherit."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, TypedDict

from .._base.http_errors import DEFAULT_DETAIL, json_body
from .._base.lazy import load
from .._base.types import Duration
from .._guarding.callables import check_plain_function
from .._guarding.observer import Refusal
from .._native import Proxies
from .._placement.clock import ManualClock
from .._placement.proxies import header_name, parse_proxies
from .._stores.store import Store
from .spellings import as_typed


class WebOptions(TypedDict, total=False):
    """docs/web.md describes each. Those typed `Any` may also be callables or `Depends(...)`."""

    rate: float
    capacity: int
    per: Duration
    key: Any
    cost: Any
    wait: bool | Duration
    name: str | None
    store: Store | str | None
    clock: ManualClock | None
    exempt: Any
    paths: str | Iterable[str]
    methods: str | Iterable[str]
    per_route: bool | Literal["path"]
    per_message: bool
    count_if: int | Iterable[int] | Callable[[int], object]
    count_refused: bool
    on_refusal: Callable[[Refusal], object] | None
    dry_run: bool
    headers: bool | Literal["x-ratelimit", "ietf"]
    status_code: int
    detail: Any
    response: Callable[..., Any] | None
    trusted_proxies: int | str | Iterable[str] | None
    client_ip_header: str | None
    ipv4_prefix: int
    ipv6_prefix: int


OPTION_NAMES = frozenset({"limit", *WebOptions.__annotations__})


def checked_names(options: Mapping[str, Any]) -> dict[str, Any]:
    for name in options.keys() - OPTION_NAMES:
        close = load("difflib").get_close_matches(name, OPTION_NAMES, 1, 0.5)
        advice = f"Did you mean {close[0]!r}?" if close else f"There are {sorted(OPTION_NAMES)}"
        raise TypeError(f"a rate limit has no option {name!r}. {advice}")
    for name, value in options.items():
        refuse_iterator(name, value)
    return {name: as_typed(name, value) for name, value in options.items()}


def refuse_iterator(option: str, value: object) -> None:
    """Frameworks may build a middleware twice, and the second would find the iterator empty."""
    if isinstance(value, Iterator):
        raise TypeError(f"{option} must be a list, not an iterator")


@dataclass(frozen=True, slots=True)
class Settings:
    """What a middleware sets for every limit under it, and any of them can override."""

    #: A style that `Decision.headers` knows, or None for no figures.
    headers: str | None = "x-ratelimit"
    status_code: int = 429
    detail: Any = DEFAULT_DETAIL
    response: Callable[..., Any] | None = None
    trusted_proxies: Proxies | None = None
    client_ip_header: str | None = None
    ipv4_prefix: int = 32
    ipv6_prefix: int = 56

    @property
    def replace_refusal(self) -> bool:
        return (self.status_code, self.detail, self.response) != (429, DEFAULT_DETAIL, None)


DEFAULT_SETTINGS = Settings()


def settings_in(options: Mapping[str, Any]) -> dict[str, Any]:
    """The fields of `Settings` that `options` give, checked."""
    return {
        name: check(options[name])
        for name, check in _SETTING_CHECKS.items()
        if options.get(name) is not None
    }


def _header_style(value: object) -> str | None:
    if isinstance(value, bool):
        return "x-ratelimit" if value else None
    style = str(value).strip().lower()
    if style not in ("x-ratelimit", "ietf"):
        raise ValueError(f'headers must be True, False or "ietf", not {value!r}')
    return style


def _status_code(value: object) -> int:
    if not isinstance(value, int) or not 400 <= value <= 599:
        raise ValueError(f"status_code must be an error status, from 400 to 599, not {value!r}")
    return int(value)


def _prefix(option: str, longest: int, value: object) -> int:
    if isinstance(value, bool) or not isinstance(value, int):
        raise TypeError(f"{option} must be an int, not {type(value).__name__}")
    if not 1 <= value <= longest:
        raise ValueError(f"{option} must be from 1 to {longest}, not {value}")
    return value


def _detail(value: object) -> object:
    if callable(value):
        return checked_callback("detail", value, "request", "decision")
    try:
        json_body(value)
    except (TypeError, ValueError) as error:
        raise TypeError(f"detail must be a JSON value or a callable: {error}") from None
    return value


_SETTING_CHECKS: dict[str, Callable[[Any], object]] = {
    "headers": _header_style,
    "status_code": _status_code,
    "detail": _detail,
    "response": lambda value: checked_callback("response", value, "request", "decision"),
    "trusted_proxies": parse_proxies,
    "client_ip_header": header_name,
    "ipv4_prefix": partial(_prefix, "ipv4_prefix", 32),
    "ipv6_prefix": partial(_prefix, "ipv6_prefix", 128),
}


def checked_callback(option: str, callback: Any, *arguments: str) -> Callable[..., Any]:
    """A callable of exactly `arguments`. One that takes none, as is usual in Flask, will do."""
    wanted = f"{option} must be a callable of ({', '.join(arguments)})"
    if not callable(callback):
        raise TypeError(f"{wanted}, not {callback!r}")
    checked: Callable[..., Any] = callback
    try:
        signature = inspect.signature(checked)
    except ValueError:
        return checked  # Some built-ins, `attrgetter` for one, do not say.
    if not signature.parameters:
        return lambda *_: checked()
    if any(_is_dependency(parameter) for parameter in signature.parameters.values()):
        raise TypeError(f"{wanted}. This one has dependencies: pass {option}=Depends(...)")
    try:
        signature.bind(*arguments)
    except TypeError:
        raise TypeError(f"{wanted}, but {callback!r} takes {signature}") from None
    return checked


def _is_dependency(parameter: inspect.Parameter) -> bool:
    marks = (parameter.default, *getattr(parameter.annotation, "__metadata__", ()))
    return any(type(mark).__module__ == "fastapi.params" for mark in marks)


def checked_flag(option: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise TypeError(f"{option} must be True or False, not {value!r}")
    return value


def as_list(value: Any) -> list[Any]:
    """An option that takes one value or several."""
    if value is None:
        return []
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def method_names(value: object) -> frozenset[str] | None:
    """GET brings HEAD with it, because frameworks answer both with the same view."""
    if value is None:
        return None
    words = " ".join(map(str, as_list(value))).replace(",", " ").upper().split()
    if not words or not set(words) <= KNOWN_METHODS:
        raise ValueError(f"methods must be some of {sorted(KNOWN_METHODS)}, not {value!r}")
    return frozenset([*words, "HEAD"] if "GET" in words else words)


_CORE_METHODS = "GET HEAD POST PUT PATCH DELETE OPTIONS TRACE CONNECT QUERY"
_WEBDAV_METHODS = "COPY LOCK MKCOL MOVE PROPFIND PROPPATCH REPORT SEARCH UNLOCK"
KNOWN_METHODS = frozenset(f"{_CORE_METHODS} {_WEBDAV_METHODS}".split())


def status_test(value: Any) -> Callable[[int], object] | None:
    """`count_if` as a callable of the response's status code."""
    if value is None:
        return None
    if callable(value):
        check_plain_function("count_if", value)
        return checked_callback("count_if", value, "status_code")
    codes = as_list(value)
    if not codes or not all(isinstance(code, int) and 100 <= code <= 599 for code in codes):
        raise ValueError(f"count_if must be status codes or a callable of one, not {value!r}")
    return frozenset(codes).__contains__
