"""A limiter with one policy, and the scope that places its state."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Self

from ._binding import store_of
from ._config import admit_automatic_name
from ._limiter import Limiter
from ._native import Core, rebind_all
from ._scope import Scope, settle_server
from ._stores import SERVER_STORE, MemoryStore

if TYPE_CHECKING:
    from collections.abc import Sequence

    from ._native import Policy

PRIVATE = Scope()


class Single(Limiter):
    __slots__ = ("_arguments", "_in_use", "_policy", "_scope")

    _arguments: tuple[object, ...]
    #: Whether a call, on it or on an AllOf that has it, has looked up its state.
    _in_use: bool
    _policy: Policy
    _scope: Scope

    @staticmethod
    def _policy_of(*arguments: Any) -> Policy:
        raise NotImplementedError

    @classmethod
    def _build(cls, arguments: tuple[object, ...], scope: Scope) -> Self:
        """Make one in exactly this scope, wherever the caller stands."""
        policy = cls._policy_of(*arguments)
        self = Core.__new__(cls, ((None, policy),))
        self._arguments, self._policy, self._scope = arguments, policy, PRIVATE
        self._in_use = False
        if scope != PRIVATE:
            self._move(scope)
        return self

    def _move(self, scope: Scope) -> None:
        if scope.name is not None and not scope.confined:
            settle_server()
            if scope.automatic:
                admit_automatic_name(scope.store)
        self._scope = scope
        if self._in_use:
            rebind_all()  # An AllOf may be bound to the state that this member has left.

    @property
    def _members(self) -> Sequence[tuple[str | None, Single]]:
        return ((None, self),)

    @property
    def _policy_text(self) -> str:
        return repr(self._policy)

    def _copy_as(self, name: str, *, automatic: bool, scope: Scope | None = None) -> Self:
        own, fallback = self._scope, scope or PRIVATE
        store, clock = own.store or fallback.store, own.clock or fallback.clock
        return self._build(self._arguments, Scope(name, automatic, store, clock))

    def __repr__(self) -> str:
        store = store_of(self)
        if store is None:
            return f"<{self._policy_text}, private>"
        where = "this server's workers" if store is SERVER_STORE else repr(store)
        return f"<{self._policy_text}, shared as {self._scope.name!r} by {where}>"

    def __reduce__(self) -> tuple[Any, ...]:
        store = store_of(self)
        if store is None or isinstance(store, MemoryStore):
            raise TypeError(
                f"cannot pickle {self!r}: a copy would be a second budget. "
                "Declare it at module level, or give it a name and a store that processes share"
            )
        # Another process may not have called `configure` as this one has.
        scope = self._scope if store is SERVER_STORE else self._scope._replace(store=store)
        return type(self)._build, (self._arguments, scope)
