"""The limiters that a `limit` callable returns."""

from collections.abc import Callable

from .._limiters.classes import Limiter, as_limiter
from .._placement.members import Placement
from .._placement.rules import as_choice

_MOST_CHOICES = 1024
#: No plan has this period, so the gate has state of its own under their name.
_GATE = "1/99 years"


class Choices:
    """Gives whatever the callable returns the identity of the limit that asked.

    The state is in the store under that name, so forgetting a limiter here loses nothing.
    """

    def __init__(self, place: Placement, annotate: Callable[[Limiter], None] | None = None) -> None:
        self._place, self._annotate = place, annotate
        self._known: dict[object, Limiter] = {}

    def in_use(self) -> list[Limiter]:
        return [*self._known.copy().values()]

    def gate(self) -> Limiter:
        """A limiter that nothing is spent on, and that keeps the pauses for every choice."""
        gate = as_limiter(_GATE, Placement())
        gate = gate._of(as_choice(gate._members, self._place._replace(former=None)))
        gate._members[0][1].annotate(is_gate=True)
        return gate

    def limiter_for(self, limit: object) -> Limiter:
        shape = limit if isinstance(limit, str) else _shape_of(as_limiter(limit, Placement()))
        limiter = self._known.get(shape)
        if limiter is None:
            limiter = as_limiter(limit, Placement())
            limiter = limiter._of(as_choice(limiter._members, self._place))
            if self._annotate:
                self._annotate(limiter)
            if len(self._known) >= _MOST_CHOICES:
                self._known.clear()
            self._known[shape] = limiter
        return limiter


def _shape_of(limiter: Limiter) -> object:
    """Equal for two limiters that would come to the same thing."""
    return tuple(
        (label, repr(it.policy), it.placement.given_name, it.placement.store, it.placement.clock)
        for label, it in limiter._members
    )
