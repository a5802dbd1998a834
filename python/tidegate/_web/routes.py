"""The routes of Starlette and FastAPI apps, on either side of FastAPI 0.137's router change."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

from .internals.fastapi import matched_route


class Branch(NamedTuple):
    """A route, or a mount with the app that it leads to."""

    #: The templates of the mounts above it, and of itself.
    prefix: str
    path: str
    hosts: str
    route: Any
    mounted: Any


def own_routes(app: Any) -> Iterator[Any]:
    """An app's routes with the prefixes and dependencies of `include_router` applied."""
    flatten = getattr(sys.modules.get("fastapi.routing"), "iter_route_contexts", iter)
    routes: Iterator[Any] = flatten(app.routes)
    return routes


def routed_app(app: Any) -> Any:
    """The Starlette app or router inside any middleware, or None if there is none."""
    routing = sys.modules.get("starlette.routing")
    seen = set()
    while routing and app is not None and id(app) not in seen:
        if isinstance(getattr(app, "router", app), routing.Router):
            return app
        seen.add(id(app))
        app = getattr(app, "app", None)
    return None


def walk(app: Any, prefix: str = "", hosts: str = "") -> Iterator[Branch]:
    """Every route and mount at or under `app`, in the order that routing tries them."""
    for route in own_routes(app):
        path = getattr(route, "path", None) or ""
        host = getattr(route, "host", "")
        is_leaf = getattr(route, "endpoint", None) is not None
        mounted = None if is_leaf else routed_app(getattr(route, "app", None))
        yield Branch(prefix, path, hosts + host, route, mounted)
        if mounted is not None:
            yield from walk(mounted, prefix + path, hosts + host)


def place_of(scope: Any) -> str:
    """Where the app that `scope` has reached is mounted. The same whichever way a request came."""
    root = routed_app(scope.get("router"))
    branches = walk(root) if root else ()
    places = (it.hosts + it.prefix + it.path for it in branches if it.mounted is scope.get("app"))
    return next(places, "")


def route_template(scope: Any) -> str:
    """The whole template of the route that matched."""
    route = matched_route(scope)
    root_path = scope.get("root_path", "")
    mounted_at: str = root_path[len(scope.get("app_root_path", root_path)) :]
    if mounted_at and scope.get("path_params"):
        # Starlette keeps a mount's prefix as it was requested, with its parameters filled in.
        mounts = _mounts_of(scope["router"])
        mounted_at = next((text for regex, text in mounts if regex.match(mounted_at)), "")
    return f"{mounted_at}{route.path}"


def _mounts_of(router: Any) -> list[tuple[Any, str]]:
    compile_path = sys.modules["starlette.routing"].compile_path
    if not hasattr(router, "_tidegate_mounts"):
        templates = [
            branch.prefix + branch.path for branch in walk(router) if branch.mounted and branch.path
        ]
        router._tidegate_mounts = [(compile_path(text)[0], text) for text in templates]
    mounts: list[tuple[Any, str]] = router._tidegate_mounts
    return mounts
