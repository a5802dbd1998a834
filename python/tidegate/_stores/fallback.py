"""Decisions made without their store, by the `on_error` policy."""

from .._native import FOREVER, Call, Decision, Part
from .breaker import LONGEST_PROBE_SECONDS
from .keeper import ensure_keeper

_RETRY_NANOS = int(LONGEST_PROBE_SECONDS * 1e9)
# A store's receipt is a time within 500 years of the epoch. The stand-in's receipts count down
# from FOREVER in the room above that, so that a spend goes back to the side that it came from.
_LAST_STORE_RECEIPT = 5 * 36_525 * 86_400 * 10**9


def stand_in_receipt(part: Part) -> int | None:
    """The receipt that this host's stand-in gave for a spend, or None if the store gave it."""
    is_local = part.receipt > _LAST_STORE_RECEIPT and not part.budget.policy.holds_permits
    return FOREVER - part.receipt if is_local else None


def decide_without_store(on_error: str, call: Call) -> list[Decision]:
    is_local = on_error == "local"
    decisions = (
        call.run_here() if is_local else call.decide_by_rule(on_error == "allow", _RETRY_NANOS)
    )
    ensure_keeper()
    return [
        decision._as_degraded(
            decision._receipt
            if part.budget.policy.holds_permits
            else max(FOREVER - decision._receipt, _LAST_STORE_RECEIPT + 1)
        )
        for part, decision in zip(call.parts, decisions, strict=True)
    ]
