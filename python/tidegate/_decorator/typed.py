"""The static types of `@rate_limit` wrappers.

Checkers tell a decorator nothing of the class around a function, so methods and class methods
are known by the name of their first parameter.
"""

from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, Protocol, Self, TypeVar, overload

from .._limiters.classes import Limiter

P = ParamSpec("P")
Bound = ParamSpec("Bound")
R = TypeVar("R")
R_co = TypeVar("R_co", covariant=True)
Instance = TypeVar("Instance")


class _Wrapper(Protocol):
    __name__: str
    __qualname__: str

    @property
    def limiter(self) -> Limiter: ...


class Limited(_Wrapper, Protocol[P, R_co]):
    """A function, a static method, or a method that is bound."""

    @property
    def __wrapped__(self) -> Callable[P, R_co]: ...

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R_co: ...

    @overload
    def __get__(self, instance: None, owner: type, /) -> Self: ...

    # A method whose first parameter is positional-only or has another name. mypy takes a static
    # method for one too, so the result can be called either way.
    @overload
    def __get__(
        self: "Limited[Concatenate[Instance, Bound], R]",
        instance: Instance,
        owner: type | None = None,
        /,
    ) -> "LimitedMethod[Bound, R]": ...

    @overload
    def __get__(self, instance: object, owner: type | None = None, /) -> Self: ...


class LimitedMethod(_Wrapper, Protocol[P, R_co]):
    """The instance is left untyped, so that one such method can override another."""

    @property
    def __wrapped__(self) -> Callable[..., R_co]: ...

    @overload
    def __call__(self, instance: Any, /, *args: P.args, **kwargs: P.kwargs) -> R_co: ...

    # A function of `(*args: Any, **kwargs: Any)` passes for a method too.
    @overload
    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R_co: ...

    @overload
    def __get__(self, instance: None, owner: type, /) -> Self: ...

    @overload
    def __get__(self, instance: object, owner: type | None = None, /) -> Limited[P, R_co]: ...


class LimitedClassMethod(_Wrapper, Protocol[P, R_co]):
    def __call__(self, cls: Any, /, *args: P.args, **kwargs: P.kwargs) -> R_co: ...

    def __get__(self, instance: object, owner: type | None = None, /) -> Limited[P, R_co]: ...


class _Method(Protocol[P, R_co]):
    def __call__(_, /, self: Any, *args: P.args, **kwargs: P.kwargs) -> R_co: ...


class _ClassMethod(Protocol[P, R_co]):
    def __call__(_, /, cls: Any, *args: P.args, **kwargs: P.kwargs) -> R_co: ...


class Decorator(Protocol):
    @overload
    def __call__(self, function: _Method[P, R], /) -> LimitedMethod[P, R]: ...

    @overload
    def __call__(self, function: _ClassMethod[P, R], /) -> LimitedClassMethod[P, R]: ...

    @overload
    def __call__(self, function: Callable[P, R], /) -> Limited[P, R]: ...
