"""Makes a ceiling hold where the server counts it: at a request's arrival.

One request can be slower on its way than the one that takes its place a window later, and the
server then sees both in one window. It has seen a request by the time it answers, so the spend
is moved to that moment. The time between is lost, so slow answers are moved only as far as an
allowance reaches.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .._limiter import Limiter
    from .._native import Grant, Policy, Route
    from .._types import Part

#: The share of a ceiling that may be given up in the long run.
_SHARE = 0.02
#: The share of one window's budget that can be saved up, for first requests and slow spells.
_RESERVE = 0.25
#: An answer that takes longer says little about when the request arrived.
_SLOWEST_SECONDS = 1.0


class Arrivals:
    """The allowance of one client. Threads may race on it: that only blurs the share."""

    def __init__(self, limiter: Limiter) -> None:
        policies = (member._policy for _, member in limiter._members)
        #: For each ceiling, the allowance in unit-windows.
        self.allowances: dict[Policy, float] = {
            policy: policy.limit * _RESERVE for policy in policies if policy.kind == "sliding_log"
        }

    def spends_to_move(self, grant: Grant, seconds: float) -> tuple[Route, list[Part]]:
        """The parts to charge anew and then revoke, for an answer that took `seconds`."""
        route, spends, _ = grant._settlement(0)
        moved: list[Part] = []
        if route.clock:  # `seconds` is real time, which a manual clock does not follow.
            return route, moved
        for spend in spends:
            policy = spend[0].policy
            if (allowance := self.allowances.get(policy)) is None:
                continue
            lost = seconds * 1e9 / policy.period_nanos
            allowance += _SHARE * spend[2]
            if seconds < _SLOWEST_SECONDS and lost < 1 and lost * spend[2] <= allowance:
                allowance -= lost * spend[2]
                moved.append(spend)
            self.allowances[policy] = min(allowance, policy.limit * _RESERVE)
        return route, moved
