"""Writes the decorator's wrapper as source text, as `dataclasses` writes `__init__`.

A wrapper with the function's own parameters packs no `*args` and reads its key from a local.
Only parameter names and a whole cost enter the text. In it,
`$x` stands for a name that no parameter can have.
"""

from __future__ import annotations

import inspect
import sys
from collections.abc import AsyncGenerator, Awaitable, Mapping
from functools import lru_cache, update_wrapper
from textwrap import indent
from types import CellType, CodeType, FunctionType
from typing import Any, NamedTuple

from .._base.driver import AWAITING
from .._guarding.callables import Kind
from .._stores.dispatch import run


class Parameters(NamedTuple):
    """A parameter list as text, and the arguments that pass it on."""

    names: tuple[str, ...]
    declared: str
    passed: str


ANY_PARAMETERS = Parameters(("args", "kwargs"), "*args, **kwargs", "*args, **kwargs")


def parameters_of(function: FunctionType) -> Parameters:
    """What the code really takes, whatever `__signature__` and `__wrapped__` claim."""
    code = function.__code__
    spec = inspect.getargs(code)
    positional, by_keyword = spec.args[: code.co_argcount], spec.args[code.co_argcount :]
    star = [f"*{spec.varargs}"] if spec.varargs else []
    double_star = [f"**{spec.varkw}"] if spec.varkw else []
    declared = [*positional, *(star or ["*"] * bool(by_keyword)), *by_keyword, *double_star]
    if code.co_posonlyargcount:
        declared.insert(code.co_posonlyargcount, "/")
    passed = [*positional, *star, *(f"{name}={name}" for name in by_keyword), *double_star]
    names = filter(None, (*spec.args, spec.varargs, spec.varkw))
    return Parameters(tuple(names), ", ".join(declared), ", ".join(passed))


# A refusal is raised in the wrapper itself, because each frame in a traceback takes time.
_UNMET = """\
if ($unmet := {attempt}) is not None:
    if $unmet.__class__ is $guard.Grant:
        $unmet = {drive}($guard.observer.wait($guard.{driver}, $guard.limiter, $unmet))
    if $unmet is not None:
        if $rest := $guard.observer.report($guard.limiter, {key}, $unmet):
            {drive}($rest)
        if not ($unmet or $guard.observer.dry_run and $guard.observer.rehearses($guard.limiter)):
            raise $guard.refusal_error($unmet)
{run}
"""
_HOLD = """\
$grant = $hold({key}, {cost}, timeout={patience})
try:
{body}except $BaseException as $failure:
    $grant._note_error($failure.__class__)
    raise
finally:
    {leave}
"""
_RUN = {
    Kind.FUNCTION: "return $function({passed})",
    Kind.COROUTINE: "return await $function({passed})",
    Kind.GENERATOR: "return (yield from $function({passed}))",
    # There is no `yield from` for these. `aclose` arrives as GeneratorExit and is thrown on.
    Kind.ASYNC_GENERATOR: """\
$inner = $function({passed})
$step = $first_step($inner)
while True:
    try:
        $item = await $step
    except $StopAsyncIteration:
        return
    try:
        $step = $inner.asend((yield $item))
    except $BaseException as $error:
        $step = $inner.athrow($error)""",
}


def _first_step(inner: AsyncGenerator[object, None]) -> Awaitable[object]:
    """Start `inner` unseen by the loop, which would close it and its wrapper at the same time."""
    hooks = sys.get_asyncgen_hooks()
    sys.set_asyncgen_hooks(firstiter=None, finalizer=lambda _: None)
    try:
        return inner.asend(None)
    finally:
        sys.set_asyncgen_hooks(*hooks)


_HELPERS = {
    "first_step": _first_step,
    "AWAITING": AWAITING,
    "run": run,
    "BaseException": BaseException,
    "StopAsyncIteration": StopAsyncIteration,
}


class Shape(NamedTuple):
    """All that a wrapper's code depends on. `key`, `cost` and `patience` are expressions."""

    kind: Kind
    parameters: Parameters
    key: str
    cost: str
    patience: str
    holds_permits: bool


def write_wrapper(function: Any, shape: Shape, values: Mapping[str, object]) -> Any:
    """A function of that shape that passes for `function`. `values` gives each `$name`."""
    values = {**_HELPERS, **values, "function": function}
    code, prefix = _compile(shape, tuple(values))
    closure = tuple(CellType(values[name.removeprefix(prefix)]) for name in code.co_freevars)
    name = getattr(function, "__name__", type(function).__name__)
    code = code.replace(co_name=name, co_qualname=getattr(function, "__qualname__", name))
    # Frameworks look up postponed annotations in the globals of the function they are handed.
    namespace = getattr(inspect.unwrap(function), "__globals__", globals())
    wrapper = FunctionType(code, namespace, closure=closure)
    if shape.parameters is not ANY_PARAMETERS:
        wrapper.__defaults__, wrapper.__kwdefaults__ = (
            function.__defaults__,
            function.__kwdefaults__,
        )
    # A copy of an object's attributes would go stale.
    copied = ("__dict__",) if inspect.isfunction(function) else ()
    return update_wrapper(wrapper, function, updated=copied)


@lru_cache(maxsize=512)
def _compile(shape: Shape, free_names: tuple[str, ...]) -> tuple[CodeType, str]:
    prefix = "_limit_"
    while any(name.startswith(prefix) for name in shape.parameters.names):
        prefix += "_"
    source = f"def outer(${', $'.join(free_names)}):\n{indent(_source(shape), '    ')}"
    code = compile(source.replace("$", prefix), "<tidegate.rate_limit>", "exec")
    for _ in ("outer", "wrapper"):
        code = next(constant for constant in code.co_consts if isinstance(constant, CodeType))
    return code, prefix


def _source(shape: Shape) -> str:
    is_async = shape.kind.is_async
    lines, arguments = [], {}
    for name, expression in (("key", shape.key), ("cost", shape.cost)):
        arguments[name] = expression
        if expression.endswith(")"):  # A call, which must run once.
            lines.append(f"${name} = {expression}\n")
            arguments[name] = f"${name}"
    key, cost = arguments.values()
    body = _UNMET.format(
        attempt="$grant._try()"
        if shape.holds_permits
        else f"$begin({key}, {cost}, {shape.patience})",
        key=key,
        drive="await " if is_async else "$guard.finish",
        driver="awaiting" if is_async else "blocking",
        run=_RUN[shape.kind].format(passed=shape.parameters.passed),
    )
    if shape.holds_permits:
        leave = "if $rest := $grant._leave(): await $run($AWAITING, $rest)"
        leave = leave if is_async else "$grant.__exit__(None, None, None)"
        body = _HOLD.format(
            **arguments, patience=shape.patience, body=indent(body, "    "), leave=leave
        )
    header = f"{'async ' * is_async}def wrapper({shape.parameters.declared}):\n"
    return header + indent("".join(lines) + body, "    ")
