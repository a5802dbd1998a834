"""The keys that a limit can name: "ip", "header:x-api-key", "query:token" or a route parameter."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any
from urllib.parse import parse_qs

from .._base.types import Key
from .._limiters.classes import Limiter
from .._placement.known_keys import one_spelling
from .._placement.proxies import header_name
from .frameworks import ASGI, WSGI, Framework
from .options import DEFAULT_SETTINGS, Settings, settings_in
from .transaction import TRANSACTION

#: Called with the framework, the scope or environ, the request and the settings.
KeyReader = Callable[["Framework", Any, Any, Settings], "Key"]


def client_ip(
    request: Any,
    *,
    trusted_proxies: int | str | Iterable[str] | None = None,
    client_ip_header: str | None = None,
    ipv6_prefix: int | None = None,
) -> str:
    """The client's address as limits count it: an IPv4 address, an IPv6 network or "unknown".

    Takes any framework's request, an ASGI scope or a WSGI environ. Options left out are those of
    the request's latest limit or middleware, then those of `configure()`.
    """
    data = data_of(request)
    settings = data[TRANSACTION].settings if TRANSACTION in data else DEFAULT_SETTINGS
    if (trusted_proxies, client_ip_header, ipv6_prefix) != (None, None, None):
        given = {"trusted_proxies": trusted_proxies, "client_ip_header": client_ip_header}
        settings = replace(settings, **settings_in({**given, "ipv6_prefix": ipv6_prefix}))
    return (ASGI if "headers" in data else WSGI).reader.address(data, settings)


def data_of(request: Any) -> Any:
    """A request's scope or environ. None for anything that is not a request."""
    if isinstance(request, dict):
        return request
    found = (getattr(request, name, None) for name in ("META", "scope", "environ"))
    return next(filter(None, found), None)


def keyed_by(option: object) -> str:
    """What `Notes` calls a `key` option."""
    if option is None or option is client_ip:
        return "ip" if option else "none"
    if not isinstance(option, str):
        return "callable"
    source = "".join(option.lower().split())
    if source == "ip" or source.startswith(("header:", "query:")):
        return (
            source
            if source == "ip"
            else "authorization"
            if source.endswith("authorization")
            else "header"
        )
    return "parameter"


def key_source(key: object, framework: Framework) -> str | KeyReader | None:
    """For a `key` that is not a callable: a source that a `Checkpoint` reads, or else a reader."""
    if key is None:
        return None
    if not isinstance(key, str):
        raise TypeError(f"key must be a name, a callable of the request or None, not {key!r}")
    source, colon, name = (part.strip() for part in key.partition(":"))
    if source.lower() == "ip" and not colon:
        return ""
    if source.lower() == "header" and re.fullmatch(r"[\w-]+", name, re.ASCII):
        if (header := header_name(name)).endswith("authorization"):
            return _or_address(lambda data: one_spelling(framework.reader.header(data, header)))
        return header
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
    """Falls back as `Checkpoint.key` does."""
    return lambda framework, data, request, settings: (
        read(data) or ("ip", framework.reader.address(data, settings))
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
    """The key for `per_route`."""
    if not isinstance(key, Mapping):
        return method, route, key
    labels = {*key, *(label for label, _ in limiter._members if label)}
    return {label: (method, route, key.get(label)) for label in labels}
