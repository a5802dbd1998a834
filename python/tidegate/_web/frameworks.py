"""How the shared core reads a request.

`data` is the ASGI scope or the WSGI environ. `request` is what the framework calls a request,
which is what users' callbacks are given.
"""

from __future__ import annotations

import sys
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any, ClassVar

from .._base.driver import AWAITING, Driver
from .._base.lazy import load
from .._base.types import Key
from .._native import Reader
from .._placement.settings import PROCESS


class Framework:
    #: For a request's method, headers and client.
    reader: Reader
    #: Whether a limit runs after routing, so that the route and its parameters are known.
    knows_route = False
    #: Whether every request is served on an event loop.
    always_async = False
    #: Keys that can be asked for by name, as callables of the request.
    named_keys: ClassVar[Mapping[str, Callable[[Any], Key]]] = {}

    def path(self, data: Any) -> str:
        """The path as routes see it: decoded, and without the prefix the app is mounted at."""
        raise NotImplementedError

    def query(self, data: Any) -> str:
        raise NotImplementedError

    def spellings(self, data: Any) -> Iterable[str]:
        """Its path, and then the same route's others, such as with no language prefix."""
        return (self.path(data),)

    def route(self, request: Any) -> str:
        """The template of the matched route, prefixes included."""
        raise NotImplementedError

    def parameter(self, request: Any, name: str) -> object:
        """A parameter of the route as the view gets it. Raises `KeyError` if there is none."""
        raise NotImplementedError

    def query_value(self, values: list[str]) -> str:
        """Of a query parameter's values, the one that the app would read."""
        return values[-1]

    def provides(self, value: object) -> bool:
        """Whether this is an option's value that the framework works out for each request."""
        return False

    async def has_gone(self, data: Any, request: Any, transaction: Any) -> bool:
        """Whether the client is known to have hung up."""
        return False

    def public(self, request: Any) -> Any:
        """The request as callbacks get it."""
        return request

    def is_preflight(self, data: Any) -> bool:
        """Whether an OPTIONS request is one that a browser sends to ask about CORS."""
        return bool(
            self.reader.header(data, "origin")
            and self.reader.header(data, "access-control-request-method")
            and self.reader.header(data, "content-length") in (None, "", "0")
            and not self.reader.header(data, "transfer-encoding")
        )

    async def call(
        self, driver: Driver, callback: Callable[..., Any], request: Any, *more: object
    ) -> Any:
        result = callback(self.public(request), *more)
        if not hasattr(result, "__await__"):
            return result
        if driver is AWAITING:
            return await result
        return load("asyncio").run(awaited(result))


async def awaited(result: Awaitable[Any]) -> Any:
    return await result


class Asgi(Framework):
    reader = Reader(True, PROCESS)
    always_async = True

    async def has_gone(self, data: Any, request: Any, transaction: Any) -> bool:
        return data["type"] == "http" and bool(await transaction.has_gone(data))

    def path(self, data: Any) -> str:
        path: str = data["path"]
        root = data.get("root_path")
        return path[len(root) :] if root and (path + "/").startswith(root + "/") else path

    def query(self, data: Any) -> str:
        return str(data.get("query_string", b""), "latin-1")

    def spellings(self, data: Any) -> Iterable[str]:
        """Django takes its FORCE_SCRIPT_NAME off the path."""
        settings = getattr(sys.modules.get("django.conf"), "settings", None)
        prefix = settings is not None and settings.configured and settings.FORCE_SCRIPT_NAME
        path = self.path(data)
        return (path, data["path"].removeprefix(prefix.rstrip("/"))) if prefix else (path,)


class Litestar(Asgi):
    """Its middleware runs after routing, which has taken a mount's prefix off the path."""

    def path(self, data: Any) -> str:
        if not getattr(handler := data.get("route_handler"), "is_mount", False):
            return super().path(data)
        above = (layer.path for layer in handler.ownership_layers[:-1])
        return "/".join([*above, min(handler.paths), data["path"]])


class Wsgi(Framework):
    reader = Reader(False, PROCESS)

    def path(self, data: Any) -> str:
        path: str = data.get("PATH_INFO", "")
        return path if path.isascii() else path.encode("latin-1").decode(errors="replace")

    def query(self, data: Any) -> str:
        query: str = data.get("QUERY_STRING", "")
        return query


ASGI = Asgi()
LITESTAR = Litestar()
WSGI = Wsgi()
