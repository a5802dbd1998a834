"""Turns a limiter's members into the tables and stores that serve it."""

from typing import TYPE_CHECKING, Any, cast
from weakref import WeakKeyDictionary

from .._native import Binding, Budget, Owner, Policy, Table
from .._stores.host.store import SERVER_STORE, HostStore
from .._stores.notes import marks_of
from .._stores.store import Filing, LocalStore, MemoryStore, Store, learning_in
from .members import Member, Members
from .settings import PROCESS

if TYPE_CHECKING:
    from .._stores.remote import RemoteStore

_THIS_PROCESS = MemoryStore()
_tallies: WeakKeyDictionary[object, Owner] = WeakKeyDictionary()


def bind(members: Members, all_of: object | None) -> Binding:
    """`all_of` is the limiter that calls are counted under, if not the first member."""
    sandbox = PROCESS.sandbox
    budgets, tables, stores = zip(*(_budget(member) for _, member in members), strict=True)
    reaches_others = [not isinstance(store, MemoryStore) for store in stores]
    members = [it for it in members if not it[1].notes.follows]
    if all_of is None:
        tally = tables[0]
    elif all(reaches_others) and all(member.placement.name for _, member in members):
        home = stores[0] if isinstance(stores[0], LocalStore) else SERVER_STORE
        tally, _ = home._table(Filing(f"all_of/{sorted(it.identity for _, it in members)}"))
    else:
        owner = _tallies.setdefault(all_of, Owner())
        tally = _own_table(owner, _stand_in() or _THIS_PROCESS, Filing(f"own/{owner.identity}"))[0]
    clocks = (member.placement.clock for _, member in members if member.placement.clock)
    return Binding(
        budgets, tally, next(clocks, sandbox.clock if sandbox else None), any(reaches_others)
    )


def _budget(member: Member) -> tuple[Budget, Table, Store]:
    """A limiter that was used before it got its name takes its usage along."""
    budget, table, store = _look_up(member)
    if not PROCESS.switched_off:
        if member.budget and member.filed_as != member.identity:
            member.budget.hand_keys_to(budget)
        member.budget, member.filed_as = budget, member.identity
    return budget, table, store


def _look_up(member: Member) -> tuple[Budget, Table, Store]:
    policy, placement, sandbox = member.policy, member.placement, PROCESS.sandbox
    clock = placement.clock or (sandbox.clock if sandbox else None)
    notes = member.notes._replace(is_automatic=placement.automatic)
    listed_as = None if notes.follows else placement.name
    filing = Filing(member.identity, listed_as, policy, clock is not None, notes, member.routes)

    def budget_on(table: Table, url: str = "", **more: Any) -> Budget:
        if notes.follows and not _stand_in():  # It is switched with the limit that it goes with.
            url = getattr(placement.home, "_url", "")
        marks = marks_of(placement.name, policy, url) if placement.name else None
        if notes.adapts_from and policy.holds_permits:
            name = placement.name or filing.identity
            more["learning"] = learning_in(table.pool, name, notes, filing.is_manual)
        return Budget(policy, table, clock, marks=marks, is_by_route=notes.per_route, **more)

    if memory := _stand_in():
        namespace = placement.store._namespace if placement.store else id(placement.clock)
        table, _ = memory._table(filing.at(namespace))
        policy = Policy("off", (policy.limit,)) if PROCESS.switched_off else policy
        return budget_on(table), table, memory
    store, former = member.home, member.former_identity
    if store and not isinstance(store, LocalStore):
        remote = cast("RemoteStore", store)
        stand_ins = remote._stand_ins or SERVER_STORE
        if policy.holds_permits and not remote._leasing(filing):
            store = stand_ins
    if policy.must_last and isinstance(store, HostStore) and not clock:
        raise ValueError(
            f"the quota {placement.name!r} would be forgotten by a new container, as it is in "
            'memory. Give it a file, store="sqlite:///quotas.db", or Redis, store="redis://…"'
        )
    if store is None:
        store, table = _private_table(member, filing)
        budget = budget_on(table)
    elif not isinstance(store, LocalStore):
        store = remote
        placement.checked()
        # This host's stand-in keeps the counts, and the limit itself during an outage.
        stand_in = filing.at(store._namespace)._replace(notes=notes._replace(store=store._url))
        table, _ = stand_ins._table(stand_in)
        stored, leasing = store._stored(filing, table, former), store._leasing(filing)
        if policy.must_last:
            owed, _ = stand_ins._table(stand_in.at("owed")._replace(name=None))
            stored.owed = Budget(policy, owed, clock)
        stock = None
        if store._prepays and policy.can_prepay and not clock:
            stock, _ = stand_ins._table(Filing(stand_in.at("stock").identity))
        budget = budget_on(
            table, store._url, store=store, stored=stored, leasing=leasing, stock=stock
        )
        stand_ins._migrate(former and f"{former}@{store._namespace}", budget, filing)
    else:
        table, degraded = store._table(filing)
        budget = budget_on(table, degraded=degraded)
        store._migrate(former, budget, filing)
    return budget, table, store


def list_route(members: Members, method: str, route: str) -> list[Table]:
    """Tell operators of a route that is counted apart, for as long as the tables are kept.

    A remote store hears of it with the host's figures.
    """
    tables = []
    for _, member in members:
        name, store = member.placement.name, _stand_in() or member.placement.home
        if isinstance(store, LocalStore):
            notes = member.notes._replace(route=f"{method} {route}")
            filing = Filing(f"route/{notes.route}/{name}", name, member.policy, notes=notes)
            tables.append(store._table(filing)[0])
    return tables


def _stand_in() -> MemoryStore | None:
    """The memory that takes the place of every store, in a test."""
    if PROCESS.switched_off:
        return MemoryStore()
    return PROCESS.sandbox.store if PROCESS.sandbox else None


def _private_table(member: Member, filing: Filing) -> tuple[LocalStore, Table]:
    """In the server's segment, where a forked child that inherits the object finds it."""
    own = member.placement
    store = own.store or (own.clock._store if own.clock else SERVER_STORE)
    assert isinstance(store, LocalStore)
    if not member.is_alone:
        table, member.is_alone = _own_table(member.owner, store, filing)
        if not member.is_alone:
            return store, table
    return _THIS_PROCESS, _own_table(member.owner, _THIS_PROCESS, filing)[0]


def _own_table(owner: Owner, store: LocalStore, filing: Filing) -> tuple[Table, bool]:
    table, degraded = store._table(filing)
    if not (degraded or PROCESS.sandbox or PROCESS.switched_off):
        owner.keep(table)
    return table, degraded
