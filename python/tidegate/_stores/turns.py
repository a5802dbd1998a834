"""A waiter's standing among the hosts that share a remote store."""

from .._native import real_nanos


class Turn:
    """Made when a waiter comes first on its host. The store lets it claim a key that refuses it."""

    def __init__(self, priority: int) -> None:
        self.priority = priority
        self.since = real_nanos()
        #: How often the store has taken a claim of this waiter's as a new one.
        self.claims = 0
        #: Set once the store could not take the claim along with the call.
        self.is_set_aside = False

    @property
    def was_overtaken(self) -> bool:
        """Whether a claim has lapsed or been displaced, so that it must be renewed more often."""
        return self.claims > 1
