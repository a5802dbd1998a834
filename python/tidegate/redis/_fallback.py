"""Decisions made without Redis, by the `on_error` policy."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .._native import ALLOWED, BUSY, FINAL, FOREVER, Decision, Op, run_local
from ._breaker import LONGEST_PROBE_SECONDS
from ._refusals import reset_nanos

if TYPE_CHECKING:
    from collections.abc import Sequence

    from .._types import Part
    from ._leases import Ledger

_RETRY_NANOS = int(LONGEST_PROBE_SECONDS * 1e9)
# A receipt from Redis is a time within 500 years of the epoch. The stand-in's receipts count down
# from FOREVER in the room above that, so that a spend goes back to the side that it came from.
_LAST_REDIS_RECEIPT = 5 * 36_525 * 86_400 * 10**9


def stand_in_receipt(receipt: int) -> int | None:
    """The receipt that this host's stand-in gave, or None if it is one from Redis."""
    return FOREVER - receipt if receipt > _LAST_REDIS_RECEIPT else None


def decide(
    on_error: str, ledger: Ledger, op: Op, parts: Sequence[Part], nanos: int
) -> list[Decision]:
    local = on_error == "local"
    decisions = run_local(op, parts, nanos) if local else [_by_rule(on_error, p) for p in parts]
    if op != Op.TAKE or not all(decisions):
        return [decision._as_degraded() for decision in decisions]
    granted = []
    for part, decision in zip(parts, decisions, strict=True):
        place, key, cost, _ = part
        receipt = max(FOREVER - decision._receipt, _LAST_REDIS_RECEIPT + 1)
        if place.remote.holds_permits:
            receipt = ledger.holder
            if cost:
                ledger.add_private(place.remote.name_of(key), part, stands_in=local)
        figures = decision.remaining, 0, reset_nanos(decision), decision._delay_nanos
        granted.append(Decision._of(place.policy, ALLOWED, *figures, receipt, True))
    return granted


def _by_rule(on_error: str, part: Part) -> Decision:
    """What holds for any state still holds: cost 0 passes, and a cost over the limit never does."""
    policy, cost = part[0].policy, part[2]
    if cost > policy.limit:
        return Decision._of(policy, FINAL, 0, FOREVER, 0, 0, 0, True)
    if on_error == "allow" or cost == 0:
        return Decision._of(policy, ALLOWED, policy.limit - cost, 0, 0, 0, 0, True)
    return Decision._of(policy, BUSY, 0, _RETRY_NANOS, _RETRY_NANOS, 0, 0, True)
