"""What one `rate_limit(...)` does to the functions it is put on."""

from __future__ import annotations

import inspect
from types import FunctionType
from typing import TYPE_CHECKING, Any

from ._arguments import check_plain_function
from ._io import AWAITING, BLOCKING, finish
from ._scope import caller, name_for_function, next_name
from ._web.errors import refusal_error
from ._web.misplaced import note_limited
from ._wrappers import ANY_PARAMETERS, Kind, Shape, kind_of, parameters_of, write_wrapper

if TYPE_CHECKING:
    from collections.abc import Callable

    from ._io import Io
    from ._limiter import Limiter
    from ._native import Decision, Grant
    from ._observe import Observer
    from ._types import Cost, Duration, Key


class Guard:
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
            limiter._hold(None, cost, wait)  # Checks the cost, and spends nothing.
        self._limiter = limiter
        self._key = key.strip() if isinstance(key, str) else key
        self._cost = cost
        self._wait = wait
        self._observer = observer
        self._may_sleep = wait is not False or limiter._paces
        self._only_asks = not (self._may_sleep or observer.dry_run)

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
        wrapper.limiter = self._limiter
        self._share(function)
        note_limited(function, caller())
        return wrapper

    def _check_kind(self, function: Callable[..., object], kind: Kind) -> None:
        if kind.is_async:
            return
        on_refusal = self._observer.on_refusal
        if on_refusal is not None and kind_of(on_refusal).is_async:
            raise TypeError(f"on_refusal cannot be async, because {function!r} is not")
        hidden = kind_of(inspect.unwrap(function)) if kind is Kind.FUNCTION else Kind.FUNCTION
        blocks_loop = hidden.is_async and self._may_sleep
        if blocks_loop or (hidden is not Kind.FUNCTION and self._limiter._holds_permits):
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
        return Shape(kind, parameters, key, cost, self._limiter._holds_permits), {
            "key_of": key_of,
            "cost_of": self._cost,
            "wait": self._wait,
            "refusal_error": refusal_error,
            "acquire_here": self._limiter._acquire_here,
            "hold": self._limiter._hold,
            "admit": self._admit_async if kind.is_async else self._admit,
            "fill": self._fill_async if kind.is_async else self._fill,
        }

    def _share(self, function: object) -> None:
        frame = caller()
        for _, member in self._limiter._members:
            # Moving one that is in use would forget what it has spent and who holds its permits.
            if not member._in_use:
                member._share(lambda policy: name_for_function(frame, function, policy))
                if member._scope.store:
                    member._share(lambda policy: next_name(frame, policy))

    # A wrapper calls these when a call cannot pass on the spot, with nothing spent or counted yet.
    # They return the decision that it must raise, if any: each frame in a traceback takes time.

    def _admit(self, key: Key, cost: Cost) -> Decision | None:
        if self._only_asks:
            if decision := self._limiter.hit(key, cost):
                return None
        elif (full := self._full_queue(key, cost)) is None:
            return self._fill(self._limiter._hold(key, cost, self._wait), key)
        else:
            decision = full
        if rest := self._observer.report(self._limiter, key, decision):
            finish(rest)
        return decision

    async def _admit_async(self, key: Key, cost: Cost) -> Decision | None:
        if self._only_asks:
            if decision := await self._limiter.hit_async(key, cost):
                return None
        elif (full := self._full_queue(key, cost)) is None:
            return await self._fill_async(self._limiter._hold(key, cost, self._wait), key)
        else:
            decision = full
        if rest := self._observer.report(self._limiter, key, decision):
            await rest
        return decision

    def _full_queue(self, key: Key, cost: Cost) -> Decision | None:
        """A leaky bucket's refusal, counted, if a quick look on this host finds one."""
        if self._wait is not False or self._observer.dry_run:
            return None
        route = self._limiter._route()
        if route.runner is not None or (decision := self._limiter.peek(key, cost)):
            return None
        return route.conclude([decision])

    def _fill(self, grant: Grant, key: Key) -> Decision | None:
        return finish(self._fill_async(grant, key, BLOCKING))

    async def _fill_async(self, grant: Grant, key: Key, io: Io = AWAITING) -> Decision | None:
        decision = await self._observer.enter(io, grant, self._limiter, key)
        return None if decision or self._observer.dry_run else decision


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
