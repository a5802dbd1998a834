"""What the limits on one request have decided and spent, until its response is over."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, cast

from .._base.driver import Driver
from .._base.http_errors import HttpRefusal, refusal_error
from .._base.types import Key
from .._limiters.classes import Limiter
from .._limiters.slow_path import change
from .._native import Decision, Grant, Policy, note_decision
from .frameworks import Framework
from .options import Settings

#: Where a request's transaction is kept in its scope or environ.
TRANSACTION = "tidegate.transaction"


class Answer(NamedTuple):
    """How a refusal is answered: with `response` if there is one, or else with JSON."""

    status_code: int
    detail: Any
    response: Any


#: A limit, and the grant, limiter and key with which it charged a request.
Spend = tuple[Any, Grant, Limiter, Key]


class Tentative(NamedTuple):
    """A spend that counts only if the response's status passes `count_if`."""

    grant: Grant
    limiter: Limiter
    key: Key
    count_if: Callable[[int], object]
    style: str | None
    #: Tells other requests, for as long as it is held, that this spend may come back.
    undecided: Grant


class Transaction:
    """The outermost layer opens it, the layers within add to it, and the opener finishes it.

    To finish is to `judge` once the status is known, add the headers, and `release` at the end
    of the body.
    """

    #: Whether an opener is still waiting for the response.
    collecting = True
    #: The decision that the headers report, and their style.
    tightest: Decision | None = None
    style: str | None = None
    #: What the latest limit that applied decided.
    latest: Decision | None = None
    spends: tuple[Spend, ...] = ()
    #: Every policy that IETF headers are to list.
    policies: tuple[Policy, ...] | None = None
    tentative: tuple[Tentative, ...] = ()
    holds_permits = False
    #: Whether permits are held until the app returns, so that they cover its background tasks.
    holds_past_body = False
    #: The response's Content-Length, where permits are held and the opener knows it.
    body_length: int | None = None

    def __init__(self, defaults: Settings) -> None:
        #: The middleware's settings, and those of the latest limit.
        self.defaults = self.settings = defaults

    async def note_raised(self, driver: Driver, decision: Decision) -> None:
        """Record a refusal that a view raised, unless it came from one of these limits."""
        if decision is not self.latest:
            self.latest, self.settings = decision, self.defaults
            note_decision(self, decision, self.defaults.headers)
            if self.collecting:
                await self.undo(driver)

    def spend_of(self, limit: object) -> Spend | None:
        return next((spend for spend in self.spends if spend[0] is limit), None)

    async def has_gone(self, scope: Any) -> bool:
        """Whether the opener knows that the client has hung up."""
        return False

    def with_headers(self, theirs: Iterable[Any], status: int, raw: bool = False) -> list[Any]:
        """A response's header pairs with one set of figures. `raw` pairs are bytes."""
        pairs = [*theirs]
        if self.tightest is not None:
            self.tightest._add_headers(pairs, status, self.style, raw, self.policies)
        return pairs

    async def answer(self, driver: Driver, framework: Framework, request: Any) -> Answer:
        """The answer to the latest limit's refusal."""
        settings, detail = self.settings, self.settings.detail
        if settings.response is not None:
            response = await framework.call(driver, settings.response, request, self.latest)
            if response is None:
                raise TypeError("a rate limit's response callable returned None, not a response")
            return Answer(settings.status_code, None, response)
        if callable(detail):
            detail = await framework.call(driver, detail, request, self.latest)
        return Answer(settings.status_code, detail, None)

    def error(self, answer: Answer) -> HttpRefusal:
        """An answer as the exception that a framework's own handlers render."""
        assert self.latest is not None
        error = cast("HttpRefusal", refusal_error(self.latest))
        error.status_code = error.code = answer.status_code
        error.detail = error.description = answer.detail
        error.headers = dict(self.with_headers((), answer.status_code))
        return error

    async def judge(self, driver: Driver, status: int) -> None:
        """Give back what does not count, now that the outcome is known."""
        tentative, self.tentative = self.tentative, ()
        for grant, limiter, key, count_if, style, undecided in tentative:
            decision = grant.decision
            try:
                if not count_if(status):
                    await change(driver, grant._undoing())
                    decision = await limiter._peek(driver, key, 0)
            finally:
                await _let_go(driver, [undecided])
            if decision:
                note_decision(self, decision, style)

    async def undo(self, driver: Driver) -> None:
        """Give back what a request was charged, because it is not being served after all."""
        undone = [grant for limit, grant, _, _ in self.spends if not limit.counts_refused]
        undecided = [it.undecided for it in self.tentative if it.grant in undone]
        self.tentative = tuple(it for it in self.tentative if it.grant not in undone)
        try:
            for grant in undone:
                await change(driver, grant._undoing())
        finally:
            await _let_go(driver, [*undone, *undecided])

    async def release(self, driver: Driver) -> None:
        """Give back any permits. Safe to repeat. A spend with no known outcome stays counted."""
        self.holds_permits = False
        undecided = (it.undecided for it in self.tentative)
        await _let_go(driver, [*(spend[1] for spend in self.spends), *undecided])

    async def finish_after(self, driver: Driver, status: int | None) -> None:
        """For a response with no body still to come, or with None for none at all."""
        try:
            if status is not None:
                await self.judge(driver, status)
        finally:
            await self.release(driver)


async def _let_go(driver: Driver, grants: Sequence[Grant]) -> None:
    if grants:
        try:
            await change(driver, [grants[-1]._leave()])
        finally:
            await _let_go(driver, grants[:-1])
