"""FastAPI does not publish the route that matched, or the tree of its dependencies."""

import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

_SOURCES = {
    "path_params": "path_params",
    "query_params": "query_params",
    "header_params": "headers",
    "cookie_params": "cookies",
}


def matched_route(scope: Any) -> Any:
    """With the prefixes and dependencies of `include_router` applied."""
    context = scope.get("fastapi", {}).get("effective_route_context")
    if context is None or context.original_route is not scope["route"]:
        return scope["route"]
    return context.starlette_route or context


def dependencies_of(route: Any) -> list[object]:
    return [dependant.call for dependant in _dependants(getattr(route, "dependant", None))]


def parameters_of_route(route: Any) -> dict[str, Callable[[Any], object]]:
    """For each parameter, what parses it from a request as the endpoint will have it."""
    return {
        field.name: partial(_parsed, field, source)
        for dependant in reversed([*_dependants(getattr(route, "dependant", None))])
        for group, source in _SOURCES.items()
        for field in getattr(dependant, group)
    }


def _parsed(field: Any, source: str, request: Any) -> object:
    parse = sys.modules["fastapi.dependencies.utils"].request_params_to_args
    return parse([field], getattr(request, source))[0].get(field.name)


def _dependants(dependant: Any) -> Iterator[Any]:
    if dependant is not None:
        yield dependant
        for inner in dependant.dependencies:
            yield from _dependants(inner)
