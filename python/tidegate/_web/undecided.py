"""The requests on this host that `count_if` has charged, and may yet give back."""

from collections.abc import Mapping
from typing import Any

from .._base.types import Key
from .._limiters.classes import Concurrency, Limiter
from .._native import LIMITED, Decision, Grant, Policy
from .._placement.members import Member, Placement
from .._stores.host.store import SERVER_STORE

_MOST = 1_000_000
_RETRY_SECONDS = 1.0


class Undecided:
    def __init__(self) -> None:
        self._permits: dict[str | None, Limiter] = {}

    def mark(self, limiter: Limiter, key: Key) -> Grant:
        """To be let go once the request's outcome is known."""
        grant = self._permits_for(limiter).hold(_plain(key), timeout=0)
        grant._try()
        return grant

    def softened(self, limiter: Limiter, key: Key, refusal: Decision) -> Decision:
        """Correct logins that arrive together must not be sent away for the whole window."""
        is_soon = refusal._outcome != LIMITED or refusal.retry_after <= _RETRY_SECONDS
        if is_soon or self._permits_for(limiter).peek(_plain(key)).remaining == _MOST:
            return refusal
        return Decision(False, refusal.limit, refusal.remaining, _RETRY_SECONDS, _RETRY_SECONDS)

    def _permits_for(self, limiter: Limiter) -> Limiter:
        name = limiter._members[0][1].placement.name
        if name not in self._permits:
            place = Placement(name and f"{name}/undecided", store=SERVER_STORE)
            member = Member(Policy("concurrency", (_MOST,)), place)
            self._permits[name] = Concurrency._of([(None, member)])
        return self._permits[name]


def _plain(key: Key) -> Any:
    return tuple(key.values()) if isinstance(key, Mapping) else key
