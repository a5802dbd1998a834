"""Keeps calls away from a node that has failed, until a probe in the background succeeds."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING

from .._log import logger
from ._failures import Failure
from ._node import in_background

if TYPE_CHECKING:
    from collections.abc import Callable

    from ._node import Node

_FIRST_PROBE_SECONDS = 0.05
LONGEST_PROBE_SECONDS = 1.0
_MEANWHILE = {
    "local": "each host enforces its limits alone",
    "allow": "every call is allowed",
    "deny": "every call is refused",
    "raise": "every call raises StoreUnavailable",
}


class Breaker:
    def __init__(
        self, on_error: str, probe: Callable[[bytes], object], on_recovery: Callable[[], None]
    ) -> None:
        """`probe` tries a write beside a key, and returns its reply."""
        self._meanwhile = _MEANWHILE[on_error]
        self._probe = probe
        self._on_recovery = on_recovery
        self._lock = threading.RLock()
        self._closed = threading.Event()

    def trip(self, node: Node, era: int, failure: Failure, name: bytes) -> None:
        """Open, unless the failure of a call on that key is from an era that is already over."""
        with self._lock:
            if node.outage or node.era != era or self._closed.is_set():
                return
            node.outage = failure
        node.start_new_era()
        hint = "" if node.has_answered else " It has not answered this process yet: check the URL."
        logger().error(
            "Redis at %s is unavailable (%s). Until it is back, %s.%s",
            node.label,
            failure.reason,
            self._meanwhile,
            hint,
        )
        if not in_background("probe", lambda: self._watch(node, name)):
            node.outage = None

    def close(self) -> None:
        self._closed.set()

    def _watch(self, node: Node, name: bytes) -> None:
        pause = _FIRST_PROBE_SECONDS
        while not self._closed.wait(pause):
            reply = self._probe(name)
            if isinstance(reply, Failure) and reply.is_outage:
                pause = min(2 * pause, LONGEST_PROBE_SECONDS)
                continue
            # If it came back with another password, say, calls must now raise that.
            logger().warning("Redis at %s answers again.", node.label)
            node.outage = None
            self._on_recovery()
            return
