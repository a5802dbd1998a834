"""Turns a limiter's members into the tables and stores that serve it."""

from weakref import WeakKeyDictionary

from .._native import Binding, Budget, Policy, Table
from .._stores.host.store import SERVER_STORE
from .._stores.remote import RemoteStore
from .._stores.store import LocalStore, MemoryStore, Store
from .members import Member, Members
from .settings import PROCESS

_own_tables: WeakKeyDictionary[object, Table] = WeakKeyDictionary()


def bind(members: Members, all_of: object | None) -> Binding:
    """`all_of` is the limiter, if it has counts apart from its members'."""
    sandbox = PROCESS.sandbox
    budgets, tables, stores = zip(*(_budget(member) for _, member in members), strict=True)
    reaches_others = [not isinstance(store, MemoryStore | None) for store in stores]
    if all_of is None:
        tally = tables[0]
    elif all(reaches_others):
        home = stores[0] if isinstance(stores[0], LocalStore) else SERVER_STORE
        tally, _ = home._table(f"all_of/{sorted(member.identity for _, member in members)}")
    else:
        tally = _own_table(all_of, "AllOf", 1)
    clocks = (member.placement.clock for _, member in members if member.placement.clock)
    return Binding(
        budgets, tally, next(clocks, sandbox.clock if sandbox else None), any(reaches_others)
    )


def _budget(member: Member) -> tuple[Budget, Table, Store | None]:
    policy, placement, sandbox = member.policy, member.placement, PROCESS.sandbox
    clock = placement.clock or (sandbox.clock if sandbox else None)
    store, degraded = None, False
    member.in_use = True
    if PROCESS.switched_off:
        policy, table = Policy("off", (policy.limit,)), Table("disabled", 1)
    elif placement.name is None:
        sized_by = placement.store if isinstance(placement.store, LocalStore) else SERVER_STORE
        table = _own_table(member, "a private limit", sized_by._max_keys)
    elif sandbox:
        namespace = placement.store._namespace if placement.store else id(placement.clock)
        table, _ = sandbox.store._table(f"{member.identity}@{namespace}")
    elif isinstance(store := placement.home, RemoteStore):
        placement.checked()
        # This host's stand-in keeps the counts, and the limit itself during an outage.
        table, _ = SERVER_STORE._table(f"{member.identity}@{store._namespace}")
        stored = store._stored(member.identity)
        return Budget(policy, table, clock, False, store, stored), table, store
    else:
        assert isinstance(store, LocalStore)
        table, degraded = store._table(member.identity)
    return Budget(policy, table, clock, degraded), table, store


def _own_table(owner: object, label: str, max_keys: int) -> Table:
    kept = PROCESS.sandbox.own_tables if PROCESS.sandbox else _own_tables
    fresh = Table(label, max_keys)
    return fresh if PROCESS.switched_off else kept.setdefault(owner, fresh)
