"""The static type of a `@rate_limit` wrapper. Only type checkers import this."""

from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, Protocol, Self, TypeVar, overload

from ._limiter import Limiter

P = ParamSpec("P")
Bound = ParamSpec("Bound")
R = TypeVar("R")
R_co = TypeVar("R_co", covariant=True)
Owner = TypeVar("Owner")


class Limited(Protocol[P, R_co]):
    """A function with a `limiter`.

    Checkers do not say whether it is a class, instance or static method, so `__get__` tells
    them apart by the first parameter.
    """

    __name__: str
    __qualname__: str

    @property
    def limiter(self) -> Limiter: ...

    @property
    def __wrapped__(self) -> Callable[P, R_co]: ...

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R_co: ...

    @overload
    def __get__(
        self: "Limited[Concatenate[type[Owner], Bound], R]",
        instance: Owner | None,
        owner: type[Owner],
        /,
    ) -> "Limited[Bound, R]": ...

    @overload
    def __get__(self, instance: None, owner: type, /) -> Self: ...

    @overload
    def __get__(
        self: "Limited[Concatenate[Owner, Bound], R]",
        instance: Owner,
        owner: type | None = None,
        /,
    ) -> "Limited[Bound, R]": ...

    @overload
    def __get__(self, instance: Any, owner: type | None = None, /) -> Self: ...


class Decorator(Protocol):
    def __call__(self, function: Callable[P, R], /) -> Limited[P, R]: ...
