"""What one `rate_limit(...)` does to the functions it is put on."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from types import FunctionType
from typing import Any

from .._base.driver import AWAITING, BLOCKING, finish
from .._base.frames import caller
from .._base.http_errors import refusal_error
from .._base.types import Cost, Duration, Key
from .._guarding.callables import Kind, check_plain_function, kind_of
from .._guarding.misplaced import note_limited
from .._guarding.observer import Observer
from .._limiters.classes import Limiter
from .._native import Grant, Patience
from .._placement.rules import hand_to_decorator, hand_to_function
from .wrappers import ANY_PARAMETERS, Shape, parameters_of, write_wrapper


class Guard:
    # For the wrappers' source, in which each name of their own would slow every call.
    Grant, blocking, awaiting = Grant, BLOCKING, AWAITING
    finish, refusal_error = staticmethod(finish), staticmethod(refusal_error)

    def __init__(
        self,
        limiter: Limiter,
        key: str | Callable[..., Key] | None,
        cost: Cost | Callable[..., Cost],
        wait: bool | Duration,
        observer: Observer,
    ) -> None:
        if not (key is None or isinstance(key, str) or callable(key)):
            raise TypeError(
                f"key must be a parameter's name or a callable, not {type(key).__name__}"
            )
        check_plain_function("key", key)
        check_plain_function("cost", cost)
        if not callable(cost):
            limiter.hold(None, cost)  # Checks the cost, and spends nothing.
        self.limiter = limiter
        self._key = key.strip() if isinstance(key, str) else key
        self._cost = cost
        self._patience = Patience(wait)
        self._rehearsal = Patience(wait, dry_run=True)
        self.observer = observer
        self._may_sleep = wait is not False or any(it.paces for it in limiter._policies)
        if observer.dry_run:
            for _, member in limiter._members:
                member.annotate(dry_run=True)
        hand_to_decorator(limiter._members, self._key)

    def patience(self) -> Patience:
        return self._rehearsal if self.observer.rehearses(self.limiter) else self._patience

    def wrap(self, function: Any, /) -> Any:
        if isinstance(function, classmethod | staticmethod):
            return type(function)(self.wrap(function.__func__))
        if isinstance(function, type) or not callable(function):
            raise TypeError(
                f"rate_limit cannot wrap {function!r}: put it directly above a def, "
                "and below @property"
            )
        kind = kind_of(function)
        self._check_kind(function, kind)
        wrapper = write_wrapper(function, *self._plan(function, kind))
        wrapper.limiter = self.limiter
        hand_to_function(self.limiter._members, function, self._key)
        note_limited(function, caller())
        return wrapper

    def _check_kind(self, function: Callable[..., object], kind: Kind) -> None:
        if kind.is_async:
            return
        on_refusal = self.observer.on_refusal
        if on_refusal is not None and kind_of(on_refusal).is_async:
            raise TypeError(f"on_refusal cannot be async, because {function!r} is not")
        hidden = kind_of(inspect.unwrap(function)) if kind is Kind.FUNCTION else Kind.FUNCTION
        blocks_loop = hidden.is_async and self._may_sleep
        if blocks_loop or (hidden is not Kind.FUNCTION and self.limiter._holds_permits):
            harm = "waiting would block the loop" if blocks_loop else "a permit would end too soon"
            raise TypeError(
                f"another decorator hides that {function!r} runs after it returns, so {harm}: "
                "put @rate_limit below that decorator, directly above the def"
            )

    def _plan(self, function: Callable[..., object], kind: Kind) -> tuple[Shape, dict[str, object]]:
        """The wrapper's shape, and the values that its source names."""
        key_of: str | Callable[..., object] | None = self._key
        parameters = ANY_PARAMETERS
        if isinstance(function, FunctionType) and not (callable(key_of) or callable(self._cost)):
            parameters = parameters_of(function)
        key = "None" if key_of is None else "$key_of(*args, **kwargs)"
        if isinstance(key_of, str):
            if parameters is not ANY_PARAMETERS and _is_own_parameter(function, key_of):
                key = key_of
            else:
                key_of, parameters = _argument_reader(function, key_of), ANY_PARAMETERS
        cost = "$cost_of(*args, **kwargs)" if callable(self._cost) else "$cost_of"
        cost = repr(self._cost) if type(self._cost) is int else cost
        patience = "$guard.patience()" if self.observer.dry_run else "$patience"
        return Shape(kind, parameters, key, cost, patience, self.limiter._holds_permits), {
            "key_of": key_of,
            "cost_of": self._cost,
            "patience": self._patience,
            "guard": self,
            "begin": self.limiter._begin_acquire,
            "hold": self.limiter.hold,
        }


def _is_own_parameter(function: Any, name: str) -> bool:
    """Whether the function's code, and not only a function that it wraps, takes `name`."""
    return name in inspect.getargs(function.__code__).args


def _argument_reader(function: Callable[..., object], name: str) -> Callable[..., object]:
    """Finds one argument of a call, and unlike `Signature.bind` minds none of the others."""
    parameters = inspect.signature(function).parameters
    named = [p.name for p in parameters.values() if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    if name not in named:
        raise ValueError(
            f"key={name!r} is not a named parameter of {function!r}, which has "
            f"{', '.join(named) or 'none'}. For any other key, pass a callable"
        )
    parameter = parameters[name]
    position = None if parameter.kind is parameter.KEYWORD_ONLY else named.index(name)
    by_keyword = parameter.kind is not parameter.POSITIONAL_ONLY

    def read(*args: object, **kwargs: object) -> object:
        if by_keyword and name in kwargs:
            return kwargs[name]
        if position is not None and position < len(args):
            return args[position]
        if parameter.default is parameter.empty:
            raise TypeError(f"{function!r} was called without {name!r}, which is its limit's key")
        return parameter.default

    return read
