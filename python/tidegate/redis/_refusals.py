"""Recent refusals, so that a flood on one key does not reach Redis."""

from __future__ import annotations

from time import monotonic
from typing import TYPE_CHECKING

from .._native import ALLOWED, BUSY, FOREVER, Decision

if TYPE_CHECKING:
    from collections.abc import Sequence

    from .._types import Part

    Subject = tuple[bytes, bytes]

# How long a refund or reset on another host can go unnoticed.
_LONGEST_SECONDS = 0.25
_MOST_BYTES = 4 << 20
_BYTES_A_PART = 600
_STRIPES = 256

_decision = Decision._of


class _Refusal:
    """Holds no `Place`, which would keep its store and that store's connections alive."""

    __slots__ = ("call", "figures", "received_at", "until")

    def __init__(
        self, parts: Sequence[Part], longest_turn: int, decisions: list[Decision], until: float
    ) -> None:
        self.call = _signature(parts, longest_turn)
        self.until = until
        self.received_at = monotonic()
        self.figures = [
            (part[0].policy, it._outcome, it.remaining, it._retry_nanos, reset_nanos(it))
            for part, it in zip(parts, decisions, strict=True)
        ]


def _signature(parts: Sequence[Part], longest_turn: int) -> object:
    """What tells apart the calls that share a subject."""
    if len(parts) == 1:
        return parts[0][0].policy, parts[0][2], longest_turn
    return [(p.policy, p.remote.state, key, cost) for p, key, cost, _ in parts], longest_turn


def reset_nanos(decision: Decision) -> int:
    return round(decision.reset_after * 1e9)


class Refusals:
    """Answers only the very call that was refused: the same limiter, keys and costs."""

    def __init__(self) -> None:
        #: Filed under the state and key of each part that refused.
        self.recent: dict[Subject, _Refusal] = {}
        self._bytes = 0
        self._all_over_at = 0.0
        self._changed_at = [0.0] * _STRIPES

    def recall(self, parts: Sequence[Part], longest_turn: int) -> list[Decision] | None:
        for place, key, _, _ in parts:
            known = self.recent.get((place.remote.state, key))
            if known and known.call == _signature(parts, longest_turn):
                now = monotonic()
                if now >= known.until:
                    self.recent.pop((place.remote.state, key), None)
                    return None
                gone, decisions = int((now - known.received_at) * 1e9), []
                for policy, outcome, remaining, retry, reset in known.figures:
                    if 0 < retry < FOREVER:
                        retry -= gone
                    reset = reset - gone if reset > gone else 0
                    decisions.append(
                        _decision(policy, outcome, remaining, retry, reset, 0, 0, False)
                    )
                return decisions
        return None

    def remember(
        self, parts: Sequence[Part], longest_turn: int, decisions: list[Decision], sent_at: float
    ) -> None:
        """Nothing is kept on a manual clock, or about permits, which may be free at any moment."""
        subjects, seconds = [], _LONGEST_SECONDS
        for (place, key, _, _), decision in zip(parts, decisions, strict=True):
            if place.remote.clock or decision._outcome == BUSY:
                return
            if decision._outcome != ALLOWED:
                subjects.append((place.remote.state, key))
                seconds = min(seconds, decision.retry_after)
        size = sum(_BYTES_A_PART + len(part[1]) for part in parts)
        if sent_at > self._all_over_at or self._bytes + size > _MOST_BYTES:
            self.recent.clear()
            self._bytes = 0
        self._bytes += size
        self._all_over_at = sent_at + _LONGEST_SECONDS
        # Redis decided after `sent_at`, so this never outlasts `retry_after`.
        refusal = _Refusal(parts, longest_turn, decisions, sent_at + seconds)
        self.recent.update(dict.fromkeys(subjects, refusal))
        if any(self._changed_at[hash(subject) % _STRIPES] >= sent_at for subject in subjects):
            refusal.until = 0

    def forget(self, parts: Sequence[Part]) -> None:
        """For a spend, which makes a remembered refusal's figures wrong."""
        for place, key, _, _ in parts:
            if known := self.recent.pop((place.remote.state, key), None):
                known.until = 0

    def overrule(self, parts: Sequence[Part]) -> None:
        """For a change that may end a refusal, even one whose reply is still on its way."""
        now = monotonic()
        for place, key, _, _ in parts:
            self._changed_at[hash((place.remote.state, key)) % _STRIPES] = now
        self.forget(parts)
