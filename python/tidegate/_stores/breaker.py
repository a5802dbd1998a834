"""Keeps calls away from a server that has failed, until a probe in the background succeeds."""

from collections.abc import Callable
from typing import NamedTuple

from .._base.driver import in_background
from .._base.lazy import load
from .._base.log import logger

_FIRST_PROBE_SECONDS = 0.05
LONGEST_PROBE_SECONDS = 1.0
#: Each value of `on_error`, and what it means.
OUTAGE_POLICIES = {
    "local": "each host enforces its limits alone",
    "allow": "every call is allowed",
    "deny": "every call is refused",
    "raise": "every call raises StoreUnavailable",
}


class Failure(NamedTuple):
    """Why a store gave no answer. The reason holds no password and no key."""

    reason: str
    #: False for a mistake in the set-up, which is raised whatever `on_error` says.
    is_outage: bool
    #: Whether the store may have carried out the call all the same.
    maybe_ran: bool = False


class Breaker:
    def __init__(self, label: str, on_error: str, on_recovery: Callable[[], None]) -> None:
        #: While this is set, calls get it for an answer.
        self.outage: Failure | None = None
        self.has_answered = False
        self._label = label
        self._meanwhile = OUTAGE_POLICIES[on_error]
        self._on_recovery = on_recovery
        self._lock = load("threading").RLock()
        self._closed = load("threading").Event()

    def trip(self, failure: Failure, probe: Callable[[], object]) -> None:
        """`probe` tries a write, and returns a `Failure` unless that works."""
        with self._lock:
            if self.outage or self._closed.is_set():
                return
            self.outage = failure
        hint = "" if self.has_answered else " It has not answered this process yet: check the URL."
        message = "%s is unavailable (%s). Until it is back, %s.%s"
        logger().error(message, self._label, failure.reason, self._meanwhile, hint)
        if not in_background("probe", lambda: self._watch(probe)):
            self.outage = None

    def close(self) -> None:
        self._closed.set()

    def _watch(self, probe: Callable[[], object]) -> None:
        pause = _FIRST_PROBE_SECONDS
        while not self._closed.wait(pause):
            reply = probe()
            if isinstance(reply, Failure) and reply.is_outage:
                pause = min(2 * pause, LONGEST_PROBE_SECONDS)
                continue
            # If it came back with another password, say, calls must now raise that.
            logger().warning("%s answers again.", self._label)
            self.outage = None
            self._on_recovery()
            return
