"""Turns a limiter's scope into the tables and stores that serve it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ._compose import Mixed
from ._config import default_store
from ._native import Place, Route, Table
from ._stores import DEFAULT_MAX_KEYS, SERVER_STORE, HostStore, LocalStore, RemoteStore

if TYPE_CHECKING:
    from ._limiter import Limiter
    from ._single import Single
    from ._stores import Runner, Store
    from .testing import Sandbox

# Set by tidegate.testing.
sandbox: Sandbox | None = None
switched_off: list[object] = []


def store_of(limiter: Single) -> Store | None:
    """The store that holds a limiter's state, or None if the limiter holds it itself."""
    name, _, store, clock = limiter._scope
    if name is None:
        return None
    return store or (clock._store if clock else default_store())


def identity_of(limiter: Single) -> str:
    """What a store files a limiter under. Amounts are left out, so that they can change."""
    policy, scope = limiter._policy, limiter._scope
    # A manual clock's readings mean nothing on the system clock.
    manual = ":manual" if scope.clock else ""
    return f"{policy.kind}:{policy.period_nanos}{manual}/{scope.name}"


def bind(limiter: Limiter) -> Route:
    members = [member for _, member in limiter._members]
    places, tables = zip(*map(_place, members), strict=True)
    stores = [None if sandbox or switched_off else store_of(member) for member in members]
    remotes = {store if isinstance(store, RemoteStore) else None for store in stores}
    runner: Runner | None = remotes.pop() if len(remotes) == 1 else Mixed()
    reaches_others = [isinstance(store, HostStore | RemoteStore) for store in stores]
    if members[0] is limiter:
        tally = tables[0]
    elif all(reaches_others):
        home = stores[0] if isinstance(stores[0], HostStore) else SERVER_STORE
        tally, _ = home._table(f"all_of/{sorted(map(identity_of, members))}")
    else:
        tally = _own_table(limiter, DEFAULT_MAX_KEYS)
    clocks = (member._scope.clock for member in members if member._scope.clock)
    clock = next(clocks, sandbox.clock if sandbox else None)
    return Route(places, tally, runner, clock, any(reaches_others))


def _place(limiter: Single) -> tuple[Place, Table]:
    policy, scope = limiter._policy, limiter._scope
    clock = scope.clock or (sandbox.clock if sandbox else None)
    remote, degraded = None, False
    limiter._in_use = True
    if switched_off:
        policy, table = policy.switched_off(), Table("disabled", 1)
    elif scope.name is None:
        sized_by = scope.store if isinstance(scope.store, LocalStore) else SERVER_STORE
        table = _own_table(limiter, sized_by._max_keys)
    elif sandbox:
        namespace = scope.store._namespace if scope.store else id(scope.clock)
        table, _ = sandbox.store._table(f"{identity_of(limiter)}@{namespace}")
    elif isinstance(store := store_of(limiter), RemoteStore):
        if scope.automatic:
            store._check_automatic_name()
        remote = store._remote(identity_of(limiter), policy, clock)
        # This host's stand-in keeps the counts, and the limit itself during an outage.
        table, _ = SERVER_STORE._table(f"{identity_of(limiter)}@{store._namespace}")
    else:
        assert isinstance(store, LocalStore)
        table, degraded = store._table(identity_of(limiter))
    return Place(policy, table, clock, degraded, remote), table


def _own_table(limiter: Limiter, max_keys: int) -> Table:
    fresh = Table(type(limiter).__name__, max_keys)
    if sandbox or switched_off:
        return sandbox.own_tables.setdefault(limiter, fresh) if sandbox else fresh
    return limiter._keep_table(fresh)
