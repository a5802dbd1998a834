"""The limiters that a client's requests spend on."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .._guarding.arguments import declared_limiter
from .._guarding.callables import check_plain_function
from .._guarding.choices import Choices
from .._limiters.classes import AllOf, Followed, Limiter, as_limiter
from .._native import FOREVER, Lane, Patience, Policy
from .._placement.members import Member, Members, Placement
from .._placement.rules import hand_to_client
from .._stores.notes import Notes

#: What a `limit` callable returns, and what `limit` may be in its place. None is to learn it.
Limit = Limiter | str | None

_MOST_LANES = 1024


class Lanes:
    def __init__(
        self,
        limit: Limit | Callable[[Any], Limit],
        bucket: tuple[Any, Any, Any],
        tokens: Limit,
        placement: Placement,
        patience: Patience,
        longest_pause: float,
    ) -> None:
        self.choose: Callable[[Any], Limit] | None = None
        if callable(limit) and not isinstance(limit, Limiter):
            check_plain_function("limit", limit)
            if bucket != (None, None, None):
                raise TypeError("give either a limit or rate= and capacity=, not both")
            self.choose, limit = limit, None
        if limit is None and bucket == (None, None, None):
            learnt = Member(Policy("learnt_limit", (True,)), placement)
            self.given = Limiter._of([(None, learnt)])
        else:
            self.given = declared_limiter(limit, *bucket, placement)
        self._tokens = _token_members(tokens, self.given)
        hand_to_client([*self.given._members, *self._tokens], placement)
        #: The least of the budgets of tokens, if there are any.
        self.most_tokens = min((it.policy.limit for _, it in self._tokens), default=None)
        self._patience, self._longest_pause = patience, longest_pause
        self._open()

    def _open(self) -> None:
        self._choices = Choices(self.given._members[0][1].placement._replace(former=None))
        self._chosen: dict[Limiter, Lane] = {}
        self.usual = self._lane_of(self.given)
        self.limiter: Limiter = self.usual.whole._leader

    def lane_for(self, limit: Limit) -> Lane:
        if limit is None:
            return self.usual
        limiter = self._choices.limiter_for(limit)
        if (lane := self._chosen.get(limiter)) is None:
            if len(self._chosen) >= _MOST_LANES:
                self._chosen.clear()
            lane = self._chosen[limiter] = self._lane_of(limiter)
        return lane

    def _lane_of(self, given: Limiter) -> Lane:
        first, shown = given._members[0][1], [*given._members, *self._tokens]
        is_learnt = first.policy.is_learnt
        followed = ["requests"] * (not is_learnt) + ["tokens"] * (is_learnt or bool(self._tokens))
        place, told = first.placement._replace(former=None), Policy("learnt_limit", (False,))
        followers = [(None, Member(told, place, Notes(follows=it))) for it in followed]
        whole = Followed._of([*shown, *followers])
        whole._leader = AllOf._of(shown) if self._tokens else given
        counts_tokens = [False] * len(given._members) + [True] * len(self._tokens)
        counts_tokens += [it == "tokens" for it in followed]
        patience = self._patience.for_client(FOREVER)
        return Lane(given, whole, counts_tokens, patience, self._longest_pause)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | dict.fromkeys(("_choices", "_chosen", "usual", "limiter"))

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._open()


def _token_members(tokens: object, beside: Limiter) -> Members:
    """A rate lives where the limit on requests does."""
    if tokens is None:
        return []
    if not isinstance(tokens, Limiter | str):
        raise TypeError(f'tokens must be a Limiter or a rate like "30000/minute", not {tokens!r}')
    own = beside._members[0][1].placement
    name = own.name and f"{own.name}/tokens"
    limiter = as_limiter(tokens, own._replace(name=name, former=None))
    if not all(policy.can_refund for policy in limiter._policies):
        raise TypeError(f"tokens needs a limit that can give back an estimate, not {limiter!r}")
    return [("tokens", member) for _, member in limiter._members]
