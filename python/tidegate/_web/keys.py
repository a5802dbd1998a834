"""The keys that a limit can name: "ip", "header:x-api-key", "query:token" or a route parameter."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any
from urllib.parse import parse_qs

from .._base.types import Key
from .._limiters.classes import Limiter
from .._placement.settings import PROCESS
from .frameworks import ASGI, WSGI, Framework
from .options import DEFAULT_SETTINGS, KNOWN_METHODS, Settings, settings_in
from .transaction import TRANSACTION

#: Called with the framework, the scope or environ, the request and the settings.
KeyReader = Callable[["Framework", Any, Any, Settings], "Key"]


def client_ip(
    request: Any,
    *,
    trusted_proxies: int | str | Iterable[str] | None = None,
    ipv6_prefix: int | None = None,
) -> str:
    """The client's address as limits count it: an IPv4 address, an IPv6 network or "unknown".

    Takes any framework's request, an ASGI scope or a WSGI environ. WebOptions left out are those of
    the request's latest limit or middleware, then those of `configure()`.
    """
    data = request
    if not isinstance(request, dict):
        data = getattr(request, "META", None) or getattr(request, "scope", None) or request.environ
    settings = data[TRANSACTION].settings if TRANSACTION in data else DEFAULT_SETTINGS
    if trusted_proxies is not None or ipv6_prefix is not None:
        given = {"trusted_proxies": trusted_proxies, "ipv6_prefix": ipv6_prefix}
        settings = replace(settings, **settings_in(given))
    return read_address(ASGI if "headers" in data else WSGI, data, request, settings)


def read_address(framework: Framework, data: Any, request: Any, settings: Settings) -> str:
    peer, forwarded = framework.origin(data)
    proxies = settings.trusted_proxies or PROCESS.proxies
    return proxies.client_key(settings.ipv6_prefix, peer, forwarded)


def key_reader(key: object, framework: Framework) -> KeyReader:
    """The reader for a `key` that is not a callable."""
    if key is None:
        return lambda *_: None
    if not isinstance(key, str):
        raise TypeError(f"key must be a name, a callable of the request or None, not {key!r}")
    source, colon, name = (part.strip() for part in key.partition(":"))
    if source.lower() == "ip" and not colon:
        return read_address
    if source.lower() == "header" and re.fullmatch(r"[\w-]+", name, re.ASCII):
        header = name.lower().replace("_", "-")
        return _or_address(lambda data: framework.header(data, header))
    if source.lower() == "query" and name:
        return _or_address(lambda data: _query_parameter(framework, data, name))
    if framework.knows_route and parameter_named(key):
        return lambda _, __, request, ___: _route_parameter(framework, request, source)
    names = ["ip", *framework.named_keys, "header:NAME", "query:NAME"]
    parameter = "a route parameter's name, " if framework.knows_route else ""
    raise ValueError(
        f"key={key!r} means nothing here. It can be {', '.join(map(repr, names))}, {parameter}"
        "a callable of the request, or None for one budget for everybody"
    )


def parameter_named(key: object) -> str | None:
    name = key.strip() if isinstance(key, str) else ""
    return name if name.isidentifier() and name.lower() != "ip" else None


def unknown_parameter(name: str, route: str) -> LookupError:
    return LookupError(
        f"key={name!r} is not a parameter of {route!r}. For any other key, pass a callable"
    )


def _or_address(read: Callable[[Any], str | None]) -> KeyReader:
    """The fallback is a tuple, so that no value a client sends can spend another's budget."""
    return lambda framework, data, request, settings: (
        read(data) or ("ip", read_address(framework, data, request, settings))
    )


def _query_parameter(framework: Framework, data: Any, name: str) -> str | None:
    values = parse_qs(framework.query(data), keep_blank_values=True).get(name)
    return framework.query_value(values) if values else None


def _route_parameter(framework: Framework, request: Any, name: str) -> Key:
    try:
        value = framework.parameter(request, name)
    except KeyError:
        raise unknown_parameter(name, framework.route(request)) from None
    return None if value is None else str(value)


def within_route(limiter: Limiter, key: Key, method: str, route: str) -> Key:
    """The key for `per_route`. Made-up methods share one budget, as HEAD shares GET's."""
    method = "GET" if method == "HEAD" else method if method in KNOWN_METHODS else "OTHER"
    if not isinstance(key, Mapping):
        return method, route, key
    labels = {*key, *(label for label, _ in limiter._members if label)}
    return {label: (method, route, key.get(label)) for label in labels}
