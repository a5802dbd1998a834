"""What a refused call raises."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .._native import Decision


class RateLimitExceeded(Exception):
    """A call was refused. `decision` has the figures."""

    __module__ = "tidegate"

    if TYPE_CHECKING:

        def __init__(self, decision: Decision, /) -> None: ...

    else:
        # The built-in one is quicker, and naming it passes over that of a framework's error type.
        __init__ = Exception.__init__

    @property
    def decision(self) -> Decision:
        decision: Decision = self.args[0]
        return decision

    @property
    def retry_after(self) -> float:
        """Seconds until the same call can pass; infinite if it never can."""
        return self.decision.retry_after

    def __str__(self) -> str:
        if self.retry_after == float("inf"):
            return f"rate limit exceeded: this cost can never fit a limit of {self.decision.limit}"
        return f"rate limit exceeded: retry after {self.retry_after:.6g} s"

    def __reduce__(self) -> tuple[type[RateLimitExceeded], tuple[Decision]]:
        return RateLimitExceeded, (self.decision,)
