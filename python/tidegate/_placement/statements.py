"""What the statement that a frame is running says about the limit in it."""

from __future__ import annotations

import ast
import dis
import linecache
import warnings
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from types import CodeType, FrameType
from typing import NamedTuple

from .words import target_text

_VERBS = {"get", "post", "put", "patch", "delete", "head", "options"}
_ROUTERS = {*_VERBS, "route", "api_route", "websocket"}
_PATH_KEYWORDS = ("path", "paths", "prefix", "url_prefix")
_DJANGO_ROUTES = ("path", "re_path")
#: Words that would be in nearly every name, and so say nothing.
_COMMON = {"app", "router", "self", "cls", "dependencies", "limit", "transport", "middleware"}
_COMMON |= {"routes", "rules", "route_handlers", "urlpatterns"}
_Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef


class Statement(NamedTuple):
    #: Outermost first: a route, a function or a variable, then the keys and keywords within.
    words: tuple[str, ...]
    #: Whether it gives something a name, as opposed to only running, like `main()`.
    binds: bool
    #: Whether it is under `if __name__ == "__main__"`.
    is_guarded: bool = False
    #: How many earlier calls in its function look the same.
    twins: int = 0
    #: Whether it is at a decorator that has a route's decorator below it.
    is_above_a_route: bool = False


def statement_of(frame: FrameType) -> Statement:
    return _statement(frame.f_code, frame.f_code.co_filename, frame.f_lasti)


@lru_cache(maxsize=4096)
def _statement(code: CodeType, file: str, offset: int) -> Statement:
    line, end_line, column, end_column = next(islice(code.co_positions(), offset // 2, None))
    linecache.checkcache(file)
    path = [tree] if (tree := _parsed("".join(linecache.getlines(file)))) else []
    if line and end_line:
        start, end = (line, column or 0), (end_line, end_column or 0)
        while path and (inner := _child_around(path[-1], start, end)):
            path.append(inner)
    if len(path) < 2 or column is None:
        return _from_bytecode(code, offset)
    words, binds = _words(path)
    guards = (it.test for it in path if isinstance(it, ast.If))
    is_guarded = any("__name__" in ast.unparse(test) for test in guards)
    return Statement(words, binds, is_guarded, _twins(path, words), _is_above_a_route(path))


def _from_bytecode(code: CodeType, offset: int) -> Statement:
    """With no source, as at a prompt: the variable or function that is stored next."""
    for step in dis.get_instructions(code):
        if step.offset > offset and step.opname.startswith(("STORE_", "POP_TOP", "RETURN_")):
            name = step.argval[0] if isinstance(step.argval, tuple) else step.argval
            binds = step.opname.startswith("STORE_")
            return Statement((name,) if binds and isinstance(name, str) else (), binds)
    return Statement((), False)


@lru_cache(maxsize=4)
def _parsed(source: str) -> ast.AST | None:
    try:
        with warnings.catch_warnings(action="ignore"):  # The import has given them already.
            return ast.parse(source)
    except SyntaxError:  # The file is not what was imported.
        return None


def _child_around(node: ast.AST, start: tuple[int, int], end: tuple[int, int]) -> ast.AST | None:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.expr | ast.stmt | ast.keyword):
            # A definition's own position leaves out its decorators.
            decorators = getattr(child, "decorator_list", None)
            first = (decorators[0].lineno, 0) if decorators else (child.lineno, child.col_offset)
            if first <= start and end <= (child.end_lineno or 0, child.end_col_offset or 0):
                return child
        elif _child_around(child, start, end):
            return child
    return None


def _words(path: list[ast.AST]) -> tuple[tuple[str, ...], bool]:
    depth = max(at for at, node in enumerate(path) if isinstance(node, ast.stmt))
    statement, within = path[depth], path[depth + 1 :]
    words = [*_words_within(within)]
    has_route = any(map(_route, within))
    if isinstance(statement, _Definition):
        routes = filter(None, map(_route, reversed(statement.decorator_list)))
        subject = "" if has_route else next(routes, statement.name)
    elif isinstance(statement, ast.Assign):
        subject = _text(statement.targets[0])
    elif isinstance(statement, ast.AnnAssign | ast.AugAssign):
        subject = _text(statement.target)
    elif isinstance(statement, ast.Expr) and not has_route:
        return tuple(filter(None, [_text(statement.value), *words])), False
    else:
        items = [it.optional_vars for it in within if isinstance(it, ast.withitem)]
        return tuple(filter(None, [*map(_text, items), *words])), False
    is_noise = has_route and subject in _COMMON
    return tuple(filter(None, ["" if is_noise else subject, *words])), True


def _words_within(nodes: list[ast.AST]) -> Iterator[str]:
    for node, inner in zip(nodes, [*nodes[1:], None], strict=False):
        yield _route(node)
        if isinstance(node, ast.keyword) and node.arg and node.arg not in _COMMON:
            yield node.arg
        elif isinstance(node, ast.Dict) and inner in node.values:
            yield _text(node.keys[node.values.index(inner)])


def _route(node: ast.AST) -> str:
    """Such as "POST /login", if the node is a call that names a path."""
    if not isinstance(node, ast.Call):
        return ""
    receiver, _, callee = _text(node.func).rpartition(".")
    given = {it.arg: it.value for it in node.keywords}
    places = [*node.args[:1], *map(given.get, _PATH_KEYWORDS)]
    paths = [
        text if text.startswith("/") else f"/{text}"
        for place in places
        for text in _strings(place)
        if text.startswith("/") or callee in _DJANGO_ROUTES or (callee in _VERBS and not text)
    ]
    methods = [callee] if callee in _VERBS else _strings(given.get("methods"))
    route = target_text(methods, paths) if paths else ""
    return f"{route} on {receiver}" if route and receiver and receiver not in _COMMON else route


def _strings(node: ast.AST | None) -> list[str]:
    items = node.elts if isinstance(node, ast.List | ast.Tuple | ast.Set) else [node]
    return [it.value for it in items if isinstance(it, ast.Constant) and isinstance(it.value, str)]


def _text(node: ast.AST | None) -> str:
    """The names in an expression, with none of the amounts that it passes."""
    match node:
        case ast.Name():
            return node.id
        case ast.Attribute():
            owner = _text(node.value)
            return node.attr if owner in ("", "self", "cls") else f"{owner}.{node.attr}"
        case ast.Subscript():
            return f"{_text(node.value)}.{_text(node.slice)}"
        case ast.Constant():
            return str(node.value)
        case ast.Tuple():
            return ",".join(map(_text, node.elts))
        case ast.Await():
            return _text(node.value)
        case ast.Call():
            names = [_text(it) for it in node.args if isinstance(it, ast.Name | ast.Attribute)]
            callee = "" if isinstance(node.func, ast.Call) else _text(node.func)
            return f"{callee}({','.join(names)})" if callee and names else callee or ",".join(names)
    return ""


def _is_above_a_route(path: list[ast.AST]) -> bool:
    decorators = getattr(path[-2], "decorator_list", [])
    below = decorators[decorators.index(path[-1]) + 1 :] if path[-1] in decorators else []
    # A bare `@get("/x")` is as likely to be an HTTP client's.
    return any(
        _route(it) and _text(it.func).rpartition(".")[2] in _ROUTERS and "." in _text(it.func)
        for it in below
    )


def _twins(path: list[ast.AST], words: tuple[str, ...]) -> int:
    """Counted in the source, because workers may reach a function's branches in any order."""
    call = path[-1]
    depth = max(at for at, node in enumerate(path) if isinstance(node, ast.stmt))
    functions = [it for it in path[:depth] if isinstance(it, _Definition)]
    if not functions or not isinstance(call, ast.Call):
        return 0
    return sum(
        isinstance(other := each[-1], ast.Call)
        and (other.lineno, other.col_offset) < (call.lineno, call.col_offset)
        and _text(other.func) == _text(call.func)
        and _words(each)[0] == words
        for each in _paths_under([functions[-1]])
    )


def _paths_under(path: list[ast.AST]) -> Iterator[list[ast.AST]]:
    yield path
    for child in ast.iter_child_nodes(path[-1]):
        yield from _paths_under([*path, child])
