"""The permits that this process holds. This book is the truth, and Redis is told.

Each grant is a lease with a name of its own, so telling Redis twice does no harm. Whatever a
failed or cancelled call leaves untold goes with the next call on its key, or else from the
thread that renews the leases.
"""

from __future__ import annotations

import atexit
import os
import struct
import threading
from collections.abc import Iterable, Sequence
from itertools import count
from math import inf
from time import monotonic

from ..._base.driver import in_background
from ..._native import Call, Op, Part
from ..dispatch import revoke_here
from .settings import RedisSettings

# As in permits.lua.
_DROP, _ADD, _RENEW, _GRANT = (bytes([action]) for action in range(4))
_LEASE_BYTES = 20
#: Of each action in one script.
_MOST_RECORDS = 100
_LONGEST_TICK_SECONDS = 0.25
_RENEWALS_A_LEASE = 3


def _permits_of(lease: bytes) -> int:
    return int.from_bytes(lease[-6:], "little")


def _take_some(leases: set[bytes]) -> list[bytes]:
    return [leases.pop() for _ in range(min(len(leases), _MOST_RECORDS))] if leases else []


class _Holding:
    """This process's permits on one key."""

    def __init__(self, call: Call, part: Part) -> None:
        #: A call that asks for nothing, to carry news.
        self.call = call.replace(Op.PEEK, [part.costing(0)], 0)
        self.settings: RedisSettings = part.budget.stored.settings
        self.total = 0
        #: Each lease, and whether this host's stand-in counts it too.
        self.leases: dict[bytes, bool] = {}
        #: Leases that Redis cannot have heard of.
        self.private: set[bytes] = set()
        self.to_drop: set[bytes] = set()
        self.to_add: set[bytes] = set()
        self.to_renew: set[bytes] = set()
        #: When to drop these once more, in case the first drop overtook the script that grants.
        self.in_doubt: dict[bytes, float] = {}
        self._empty_since = 0.0

    def has_news(self) -> bool:
        return bool(self.to_drop or self.to_add or self.to_renew)

    def free_stand_in(self, permits: int) -> None:
        if permits:
            revoke_here(self.call, self.call.parts[0].costing(permits))

    def note_gone(self, lease: bytes) -> None:
        """For one that has been taken out of `leases`."""
        self.total -= _permits_of(lease)
        self.to_add.discard(lease)
        self.to_renew.discard(lease)
        if lease in self.private:
            self.private.remove(lease)
        else:
            self.to_drop.add(lease)

    def tick(self, now: float) -> None:
        self._empty_since = 0.0 if self.leases or self.in_doubt else self._empty_since or now
        if self._empty_since and now - self._empty_since > self.settings.lease:
            self.to_drop.clear()  # They have lapsed by themselves.
        for lease in [lease for lease, due in self.in_doubt.items() if due <= now]:
            del self.in_doubt[lease]
            self.to_drop.add(lease)


class Message:
    """What one script tells Redis about one key's leases."""

    def __init__(self, name: bytes, call: Call, part: Part, grant: bytes) -> None:
        self.name, self.call, self.part = name, call, part
        #: The lease that the script is to grant if it fits, if any.
        self.grant = grant
        self.drops: Sequence[bytes] = ()
        self.adds: Sequence[bytes] = ()
        self.renewals: Sequence[bytes] = ()

    def records(self) -> bytes:
        lists = ((_DROP, self.drops), (_ADD, self.adds), (_RENEW, self.renewals))
        news = b"".join([action + lease for action, leases in lists for lease in leases])
        lease_ms = struct.pack("<d", round(self.part.budget.stored.settings.lease * 1000))
        return lease_ms + news + (_GRANT + self.grant if self.grant else b"")


class LeaseBook:
    """For one Redis, in one process. Keys go by their names in Redis."""

    def __init__(self) -> None:
        self._pid = os.getpid()
        self._mark = os.urandom(8)
        #: The receipt for permits. A forked child has another, and so cannot give these back.
        self.holder = int.from_bytes(self._mark) | 1
        self._serials = count()
        self._holdings: dict[bytes, _Holding] = {}
        self._unsettled: set[bytes] = set()
        # Re-entrant, because collecting garbage can end a generator that holds a permit.
        self.lock = threading.RLock()
        self._urgent = threading.Event()
        self._shortest_lease = inf
        self._renewed_at = monotonic()
        self._has_keeper = False

    def held(self, name: bytes) -> int:
        holding = self._holdings.get(name)
        return holding.total if holding else 0

    def add_private(self, name: bytes, call: Call, part: Part) -> None:
        """Record permits granted in an outage. Redis hears of them when it is back."""
        with self.lock:
            holding = self._holding(name, call, part)
            self._add_private(holding, part.cost, holding.settings.on_error == "local")

    def give_back(self, name: bytes, permits: int) -> None:
        """Up to that many, the newest first."""
        standing_in = 0
        with self.lock:
            holding = self._holdings.get(name)
            while holding and holding.leases and permits > 0:
                self._unsettled.add(name)
                lease, stands_in = holding.leases.popitem()
                holding.note_gone(lease)
                kept = max(0, _permits_of(lease) - permits)
                if kept:
                    self._add_private(holding, kept, stands_in)
                permits -= _permits_of(lease)
                standing_in += stands_in * (_permits_of(lease) - kept)
        if holding:
            holding.free_stand_in(standing_in)

    def write(self, name: bytes, call: Call, part: Part, *, renew: bool = False) -> Message:
        """Take on a key's news. `delivered` or `undelivered` must follow."""
        with self.lock:
            grant = self._new_lease(part.cost) if call.takes and part.cost else b""
            message = Message(name, call, part, grant)
            if holding := self._holdings.get(name):
                # Adds go first if there are too many, so that Redis never counts too few.
                message.adds = _take_some(holding.to_add)
                message.drops = () if holding.to_add else _take_some(holding.to_drop)
                message.renewals = _take_some(holding.to_renew) if renew else ()
                if not renew:
                    self._discard_if_empty(name, holding)
                    if holding.to_drop:
                        self.hurry()
        return message

    def delivered(self, message: Message, *, granted: bool, lost: bytes) -> None:
        """`lost` is the leases that a reset has taken away."""
        granted = granted and bool(message.grant)
        if not (granted or message.adds or message.renewals):
            return
        # Counted on this host as well, so that they carry over into an outage.
        stands_in = granted and message.part.budget.stored.settings.on_error == "local"
        stands_in = stands_in and all(message.call.replace(parts=[message.part]).run_here())
        standing_in = 0
        with self.lock:
            holding = self._holding(message.name, message.call, message.part)
            if granted:
                holding.leases[message.grant] = stands_in
                holding.total += _permits_of(message.grant)
            self._note_sent(holding, [*message.adds, *message.renewals])
            for start in range(0, len(lost), _LEASE_BYTES):
                if (lease := lost[start : start + _LEASE_BYTES]) in holding.leases:
                    standing_in += holding.leases.pop(lease) * _permits_of(lease)
                    holding.note_gone(lease)
        holding.free_stand_in(standing_in)

    def undelivered(self, message: Message, *, maybe_sent: bool) -> None:
        if not (message.drops or message.adds or message.renewals or maybe_sent):
            return
        with self.lock:
            holding = self._holding(message.name, message.call, message.part)
            holding.to_drop.update(message.drops)
            holding.to_add.update(holding.leases.keys() & message.adds)
            holding.to_renew.update(holding.leases.keys() & message.renewals)
            if maybe_sent:
                self._note_sent(holding, [*message.adds, *message.renewals])
            if maybe_sent and message.grant:
                holding.to_drop.add(message.grant)
                holding.in_doubt[message.grant] = monotonic() + holding.settings.timeout

    def hurry(self) -> None:
        """Have the news sent now rather than at the next tick."""
        self._urgent.set()

    def renew_all(self) -> None:
        """After an outage, in which Redis may have lost them."""
        self._renewed_at = -inf
        self.hurry()

    def _new_lease(self, permits: int) -> bytes:
        return self._mark + next(self._serials).to_bytes(6) + permits.to_bytes(6, "little")

    def _add_private(self, holding: _Holding, permits: int, stands_in: bool) -> None:
        lease = self._new_lease(permits)
        holding.leases[lease] = stands_in
        holding.total += permits
        holding.private.add(lease)
        holding.to_add.add(lease)

    def _note_sent(self, holding: _Holding, leases: Iterable[bytes]) -> None:
        for lease in leases:
            holding.private.discard(lease)
            if lease not in holding.leases:
                # It was given back meanwhile, and the script may have brought it to life again.
                holding.to_drop.add(lease)
                self.hurry()

    def _holding(self, name: bytes, call: Call, part: Part) -> _Holding:
        self._unsettled.add(name)
        if holding := self._holdings.get(name):
            return holding
        holding = self._holdings[name] = _Holding(call, part)
        if holding.settings.lease < self._shortest_lease:
            self._shortest_lease = holding.settings.lease
            self.hurry()
        if not self._has_keeper:
            self._has_keeper, self._renewed_at = True, monotonic()
            atexit.register(self._give_back_all)
            self._has_keeper = in_background("leases", self._keep)
        return holding

    def _discard_if_empty(self, name: bytes, holding: _Holding) -> None:
        if not (holding.leases or holding.to_drop or holding.in_doubt):
            self._holdings.pop(name, None)
            self._unsettled.discard(name)

    def _keep(self) -> None:
        while True:
            self._urgent.wait(min(_LONGEST_TICK_SECONDS, self._shortest_lease / 10))
            self._urgent.clear()
            if os.getpid() != self._pid:
                return  # Under gevent this is a greenlet, which a fork copies.
            with self.lock:
                if not self._holdings:
                    self._has_keeper = False
                    self._unsettled.clear()
                    atexit.unregister(self._give_back_all)
                    return
                holdings = self._with_news(monotonic())
            self._tell(holdings, at_exit=False)

    def _with_news(self, now: float) -> list[_Holding]:
        """Between renewals, this looks only at the keys that have had something happen."""
        if now - self._renewed_at >= self._shortest_lease / _RENEWALS_A_LEASE:
            self._renewed_at = now
            for name, holding in self._holdings.copy().items():
                holding.to_renew = holding.leases.keys() - holding.private - holding.to_add
                self._unsettled.add(name)
        names, self._unsettled, found = self._unsettled, set(), []
        for name in names:
            if name not in self._holdings:
                continue
            holding = self._holdings[name]
            holding.tick(now)
            self._discard_if_empty(name, holding)
            if holding.has_news() or holding.in_doubt:
                self._unsettled.add(name)
                found.append(holding)
        return found

    def _give_back_all(self) -> None:
        """Spares other processes the wait for the leases to lapse."""
        if os.getpid() != self._pid:
            return
        with self.lock:
            holdings = list(self._holdings.values())
            for holding in holdings:
                # They stay in the book, for exit handlers that have yet to release them.
                holding.to_drop.update(holding.leases)
                holding.to_add.clear()
                holding.to_renew.clear()
        self._tell(holdings, at_exit=True)

    def _tell(self, holdings: list[_Holding], *, at_exit: bool) -> None:
        for store in {holding.call.store for holding in holdings}:
            left = [holding for holding in holdings if holding.call.store is store]
            while left := [holding for holding in left if holding.has_news()]:
                told = store._backend().tell([holding.call for holding in left], quietly=at_exit)
                left = [holding for holding, done in zip(left, told, strict=True) if done]
