"""What the limits on one request have decided and spent, until its response is over."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, AnyStr, NamedTuple, cast

from .._grants import give_back
from .._io import AWAITING
from .errors import refusal_error

if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from .._io import Io
    from .._limiter import Limiter
    from .._native import Decision, Grant
    from .._types import Key
    from .errors import HttpRefusal
    from .frameworks import Framework
    from .options import Settings

#: Where a request's ledger is kept in its scope or environ.
LEDGER = "tidegate.ledger"

_FIGURES = (
    "x-ratelimit-limit",
    "x-ratelimit-remaining",
    "x-ratelimit-reset",
    "ratelimit",
    "ratelimit-policy",
)
# Each header that a limit sends, and whether it is one of the figures.
TEXT_NAMES = {**dict.fromkeys(_FIGURES, True), "retry-after": False}
RAW_NAMES = {name.encode(): is_figure for name, is_figure in TEXT_NAMES.items()}


class Spend(NamedTuple):
    """A grant that may yet be given back, or that holds permits."""

    grant: Grant
    limiter: Limiter
    key: Key
    count_if: Callable[[int], object] | None
    style: str


class Answer(NamedTuple):
    """How a refusal is answered: with `response` if there is one, or else with JSON."""

    status_code: int
    detail: Any
    response: Any


class Ledger:
    """The outermost layer opens it, the layers within add to it, and the opener finishes it.

    To finish is to `settle` once the status is known, add the headers, and `release` at the end
    of the body.
    """

    #: Whether an opener is still waiting for the response.
    collecting = True
    #: The decision that the headers report, and their style.
    tightest: Decision | None = None
    style: Any = ""
    #: What the latest limit decided. None if it did not apply.
    latest: Decision | None = None
    spends: tuple[Spend, ...] = ()
    released = False
    #: The response's Content-Length, where permits are held and the opener knows it.
    body_length: int | None = None

    def __init__(self, defaults: Settings) -> None:
        #: The middleware's settings, and those of the latest limit.
        self.defaults = self.settings = defaults

    def note(self, decision: Decision, style: str) -> None:
        """A limit that sends no headers is only heard when it refuses."""
        if not style and decision.allowed:
            return
        if self.tightest is None or _tightness(decision) > _tightness(self.tightest):
            self.tightest, self.style = decision, style

    def note_raised(self, decision: Decision) -> None:
        """Record a refusal that a view raised, unless it came from a limit of this ledger."""
        if decision is not self.latest:
            self.latest, self.settings = decision, self.defaults
            self.note(decision, self.defaults.headers)

    def headers(self) -> dict[str, str]:
        if self.tightest is None:
            return {}
        if self.style:
            return self.tightest.headers(self.style)
        retry_after = self.tightest.headers().get("Retry-After")
        return {"Retry-After": retry_after} if retry_after else {}

    def raw_headers(self) -> list[tuple[bytes, bytes]]:
        if self.tightest is not None and self.style:
            return self.tightest._raw_headers(self.style)
        return [(name.lower().encode(), value.encode()) for name, value in self.headers().items()]

    def merge(
        self,
        status: int,
        theirs: list[tuple[AnyStr, AnyStr]],
        ours: list[tuple[AnyStr, AnyStr]],
        names: dict[AnyStr, bool],
    ) -> list[tuple[AnyStr, AnyStr]]:
        """A response's headers with one set of figures. Its own `Retry-After` stands."""
        for name, _ in theirs:
            if name.lower() in names:
                break
        else:
            return theirs + ours
        present = {name.lower() for name, _ in theirs} & names.keys()
        figures = {name for name in present if names[name]}
        if figures and status == 429 and self.tightest:
            return theirs  # Some other limit refused, so it is the tightest.
        kept = [header for header in theirs if header[0].lower() not in figures]
        return kept + [header for header in ours if header[0].lower() not in present - figures]

    async def answer(self, io: Io, framework: Framework, request: Any) -> Answer:
        """The answer to the latest limit's refusal."""
        settings, detail = self.settings, self.settings.detail
        if settings.response is not None:
            response = await framework.call(io, settings.response, request, self.latest)
            if response is None:
                raise TypeError("a rate limit's response callable returned None, not a response")
            return Answer(settings.status_code, None, response)
        if callable(detail):
            detail = await framework.call(io, detail, request, self.latest)
        return Answer(settings.status_code, detail, None)

    def error(self, answer: Answer) -> HttpRefusal:
        """An answer as the exception that a framework's own handlers render."""
        assert self.latest is not None
        error = cast("HttpRefusal", refusal_error(self.latest))
        error.status_code = error.code = answer.status_code
        error.detail = error.description = answer.detail
        error.headers = self.headers()
        return error

    async def settle(self, io: Io, status: int) -> None:
        """Give back what does not count, now that the outcome is known."""
        undecided = [spend for spend in self.spends if spend.count_if]
        self.spends = tuple(spend._replace(count_if=None) for spend in self.spends)
        for spend in undecided:
            decision = spend.grant.decision
            if spend.count_if and not spend.count_if(status):
                await _undo(io, spend)
                decision = await spend.limiter._peek(io, spend.key, 0)
            if decision:
                self.note(decision, spend.style)

    async def undo_since(self, io: Io, count: int) -> None:
        """Give back every spend but the first `count`, because the request was refused."""
        undone = self.spends[count:]
        for spend in undone:
            await _undo(io, spend)
        self.spends = self.spends[:count]
        await _let_go(io, undone)

    @property
    def holds_permits(self) -> bool:
        return any(spend.limiter._holds_permits for spend in self.spends)

    async def release(self, io: Io) -> None:
        """Give back any permits. Safe to repeat. A spend with no known outcome stays counted."""
        self.released = True
        await _let_go(io, self.spends)


def can_give_back(limiter: Limiter) -> bool:
    return any(not (member._holds_permits or member._paces) for _, member in limiter._members)


def _tightness(decision: Decision) -> tuple[bool, float, int, float]:
    return not decision, decision.retry_after, -decision.remaining, decision.reset_after


async def _undo(io: Io, spend: Spend) -> None:
    if not can_give_back(spend.limiter):
        return
    if io is AWAITING:
        await spend.grant.settle_async(0)
    else:
        spend.grant.settle(0)


async def _let_go(io: Io, spends: Sequence[Spend]) -> None:
    if not spends:
        return
    try:
        if unfinished := spends[-1].grant._leave():
            await give_back(io, *unfinished)
    finally:
        await _let_go(io, spends[:-1])
