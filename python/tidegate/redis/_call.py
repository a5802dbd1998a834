"""One script's worth of a call: the command that it sends and the decisions that come back."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .._native import FOREVER, Op, run_local
from ._limits import VERDICT
from ._scripts import Command, bulk, script_for

if TYPE_CHECKING:
    from collections.abc import Sequence

    from .._native import Decision
    from .._types import Part
    from ._leases import Ledger, Message
    from ._limits import StoredLimit

_PEEK, _TAKE, _REVOKE = Op.PEEK, Op.TAKE, Op.REVOKE


class Call(Command):
    """`conclude` or `abandon` must follow, once."""

    __slots__ = ("_ledger", "_messages", "nanos", "op", "parts")

    def __init__(
        self, ledger: Ledger, op: Op, parts: Sequence[Part], nanos: int, renew: bool = False
    ) -> None:
        self.op, self.parts, self.nanos = op, parts, nanos
        self.reply, self.sent_at = None, 0.0
        self._messages: list[Message] | None = None
        place, key, cost, _ = parts[0]
        first: StoredLimit = place.remote
        name = self.name = first.name_of(key)
        if cost == 1 and nanos == FOREVER and len(parts) == 1 and op == _TAKE and first.take_one:
            self.script, self.tail = (
                first.script,
                b"$%d\r\n%b\r\n%b" % (len(name), name, first.take_one),
            )
            return
        self._ledger = ledger
        names, terms, algorithms, messages = [], [], [], []
        for part in parts:
            place, key, cost, receipt = part
            limit: StoredLimit = place.remote
            name, leases = limit.name_of(key), b""
            if limit.holds_permits:
                messages.append(ledger.write(name, part, cost if op == _TAKE else 0, renew=renew))
                leases = messages[-1].records()
            names.append(bulk(name))
            terms.append(limit.terms(op, cost, receipt if op == _REVOKE else nanos, leases))
            algorithms.append(limit.algorithm)
        self.script, self.tail = script_for(*algorithms), b"".join(names + terms)
        self._messages = messages

    @property
    def can_be_withdrawn(self) -> bool:  # type: ignore[override]
        return self.op in (_TAKE, _PEEK)

    def conclude(self, use_stand_in: bool) -> list[Decision]:
        """Read the reply. With `use_stand_in`, permits are counted on this host as well."""
        parts, reply = self.parts, self.reply
        if self._messages is None:
            return [parts[0][0].remote.decision(reply, 0, 0)]
        decisions = []
        for index, part in enumerate(parts):
            limit: StoredLimit = part[0].remote
            holder = self._ledger.holder if limit.holds_permits else 0
            decisions.append(limit.decision(reply, index * VERDICT.size, holder))
        for message in self._messages:
            granted = bool(message.grant) and all(decisions)
            stands_in = granted and use_stand_in and all(run_local(_TAKE, [message.part], 0))
            lost = reply[len(parts) * VERDICT.size :]
            self._ledger.delivered(message, granted=granted, stands_in=stands_in, lost=lost)
        return decisions

    def abandon(self, *, cancelled: bool = False) -> None:
        """Nobody will read the reply. A cancelled call's command may yet be sent."""
        for message in self._messages or ():
            self._ledger.undelivered(message, maybe_sent=cancelled or self.sent_at > 0)
            if cancelled:
                self._ledger.hurry()
