"""One paced exchange with a server. Each HTTP client fills in the few things that differ."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from contextlib import suppress
from threading import Thread
from typing import Any, ClassVar, Generic, TypedDict, TypeVar

from .._base.driver import AWAITING, BLOCKING, Driver, finish
from .._base.log import logger
from .._base.types import Cost, Duration, Key
from .._guarding.callables import check_plain_function
from .._limiters.slow_path import change
from .._native import Call, Grant, Lane, Op, Patience, StoreUnavailable, Trip, to_nanos
from .._placement.clock import ManualClock
from .._placement.members import Placement
from .._stores.dispatch import run
from .._stores.store import Store
from .departure import TurnedBack, rest, wait
from .lanes import Lanes, Limit
from .tokens import Estimate, Meter, estimate

Request = TypeVar("Request")
Response = TypeVar("Response")

_HOST: Any = object()
_DEFAULT_PORTS = (None, 80, 443)
_BUSY_STATUSES = (429, 503)
#: After a 429 that gives no time: the first wait, its growth, and the longest.
_PAUSES = (1.0, 2, 64.0)
#: With a learnt limit, which slows the other calls, only the refused one waits.
_RESTS = (0.25, 4, 64.0)
_NO_BUDGET = 10**9


class ClientOptions(TypedDict, Generic[Request], total=False):
    """The keywords that every client takes. `Pacer` has their defaults."""

    rate: float
    capacity: int
    per: Duration
    key: Key | Callable[[Request], Key]
    cost: Cost | Callable[[Request], Cost]
    tokens: Limit
    wait: bool | Duration
    max_pause: Duration
    retries: int
    name: str | None
    store: Store | str | None
    clock: ManualClock | None


class Pacer(ABC, Generic[Request, Response]):
    driver: ClassVar[Driver]
    #: How often the wrapped client sent a request again of its own accord, if it ever does.
    hidden_resends: Callable[[Any], int] | None = None

    def __init__(
        self,
        limit: Limit | Callable[[Request], Limit],
        *,
        rate: float | None = None,
        capacity: int | None = None,
        per: Duration | None = None,
        key: Key | Callable[[Request], Key] = _HOST,
        cost: Cost | Callable[[Request], Cost] = 1,
        tokens: Limit = None,
        wait: bool | Duration = True,
        max_pause: Duration = 300,
        retries: int = 0,
        name: str | None = None,
        store: Store | str | None = None,
        clock: ManualClock | None = None,
    ) -> None:
        placement = Placement.given(name, store, clock)
        self._key = self.host_of if key is _HOST else key
        self._cost = cost
        self._patience = Patience(wait)
        self._max_pause = to_nanos("max_pause", max_pause) / 1e9
        self._retries = _checked_retries(retries)
        check_plain_function("key", key)
        check_plain_function("cost", cost)
        bucket = rate, capacity, per
        if limit is None and bucket == (None, None, None) and cost != 1:
            raise TypeError("cost needs a limit: a learnt one counts requests")
        self._lanes = Lanes(limit, bucket, tokens, placement, self._patience, self._max_pause)
        # This checks a fixed key and cost, and spends nothing.
        if not self._lanes.choose:
            fixed_key = None if callable(self._key) else self._key
            self._lanes.usual.trip(fixed_key, 1 if callable(cost) else cost, 0)
        self.limiter = self._lanes.limiter

    @staticmethod
    @abstractmethod
    def host_of(request: Request) -> str:
        """The default key, from `host_key`."""

    @abstractmethod
    def head_of(self, response: Response) -> tuple[int, Iterable[tuple[Any, Any]]]:
        """The status, and the headers as pairs."""

    @abstractmethod
    def body_of(self, request: Request) -> bytes | str | None:
        """None if it has none, or it is a stream."""

    @abstractmethod
    def can_resend(self, request: Request) -> bool:
        """Whether the body is still there to send."""

    @abstractmethod
    def send(self, request: Request, inner: Any, trip: Trip, setbacks: int) -> Any:
        """Send it, and have a trip that is stale renewed as it leaves. Async if `driver` is."""

    @abstractmethod
    async def discard(self, response: Response) -> None:
        """Close a response that the caller will not see."""

    @abstractmethod
    def hand_over(self, response: Response, grant: Grant, meter: Meter | None) -> bool:
        """Have the body feed the meter, and its end give back permits. False if it has ended."""

    def ask_for_plain_body(self, request: Request) -> None:
        """For a client that would give the meter a compressed one."""

    async def exchange(self, request: Request, inner: Any) -> Response:
        """Wait for the limit, send with `inner`, and heed the answer."""
        key = self._key(request) if callable(self._key) else self._key
        cost = self._cost(request) if callable(self._cost) else self._cost
        lanes, driver, retries, setbacks = self._lanes, self.driver, self._retries, 0
        lane = lanes.lane_for(lanes.choose(request)) if lanes.choose else lanes.usual
        counts_tokens = lanes.most_tokens is not None or lane.has_heard_of_tokens
        guess = self._estimate(request) if counts_tokens else None
        while True:
            trip = lane.trip(key, cost, sum(guess) if guess else 0)
            grant, response, is_held = trip.grant, None, True
            try:
                if (unmet := trip.begin()) is not None:
                    await wait(driver, trip, unmet, setbacks)
                sent = self.send(request, inner, trip, setbacks)
                response = await sent if driver is AWAITING else sent
                status, headers = self.head_of(response)
                advice, rests = trip.heed(status, headers), None
                meter = await self._meter(trip, guess, status) if guess else None
                if self.hidden_resends and (resends := self.hidden_resends(response)):
                    await send_changes(driver, filter(None, [trip.charge(False)] * resends))
                if advice:
                    rests = await self._follow(advice, lane, key, status, retries)
                if rests is None or trip.is_free or not self.can_resend(request):
                    is_held = grant._is_held
                    if meter or is_held:
                        is_held &= not self.hand_over(response, grant, meter)
                    answer: Response = response
                    response = None
                    return answer
            except TurnedBack:
                setbacks += 1
                continue
            except BaseException as error:
                trip.heed(0, ())
                grant._note_error(type(error))
                raise
            finally:
                try:
                    if response is not None:
                        await self.discard(response)
                finally:
                    if is_held and (call := grant._leave()):
                        await run(driver, call)
            retries -= 1
            await rest(driver, rests, lane.whole._binding().clock)

    def _estimate(self, request: Request) -> Estimate | None:
        most = self._lanes.most_tokens
        guess = estimate(self.body_of(request), _NO_BUDGET if most is None else most)
        if guess and most is not None:
            self.ask_for_plain_body(request)
        return guess

    async def _meter(self, trip: Trip, guess: Estimate, status: int) -> Meter | None:
        meter = Meter(spend, guess) if (spend := trip.charge(True)) else None
        if meter and status >= 300:  # No model has run.
            await send_changes(self.driver, meter.settle(0))
            return None
        return meter

    async def _follow(
        self,
        advice: tuple[float | None, float, list[Call]],
        lane: Lane,
        key: Key,
        status: int,
        retries: int,
    ) -> float | None:
        """Returns how long this call should rest before it is sent again, or None not to be."""
        asked, pause, calls = advice
        limiter, rests = lane.whole._leader, 0.0
        if asked is None and status == 429 and retries:
            is_learnt = limiter._policies[0].is_learnt
            first, growth, longest = _RESTS if is_learnt else _PAUSES
            asked = min(first * growth ** min(self._retries - retries, 9), longest)
            pause, rests = (0.0, asked) if is_learnt else (min(asked, self._max_pause), 0.0)
        if pause:
            logger().info("%r pauses a key for %.6g s after a %d", limiter, pause, status)
            calls.insert(0, limiter._call(Op.PAUSE, key, 1, to_nanos("seconds", pause)))
        if not await send_changes(self.driver, calls):
            return None
        # If the whole pause would not be sat out, the caller is better served by the answer.
        longest = min(self._max_pause, self._patience.timeout / 1e9)
        is_resent = retries and status in _BUSY_STATUSES and asked is not None and asked <= longest
        return rests if is_resent else None


async def send_changes(driver: Driver, calls: Iterable[Call]) -> bool:
    """False in an outage. An answer is not lost for that: the next request meets it."""
    try:
        await change(driver, calls)
    except StoreUnavailable:
        return False
    return True


def host_key(host: str, port: int | None) -> str:
    """One spelling for a host that a URL parser gave. Only an unusual port is part of it."""
    host = f"[{host.lower()}]" if ":" in host else host.removesuffix(".")
    return host if port in _DEFAULT_PORTS else f"{host}:{port}"


def leave_without_blocking(grant: Grant) -> None:
    """Give back permits from a callback or a finalizer, which must not wait for Redis."""
    if call := grant._leave():
        with suppress(RuntimeError):  # The interpreter is ending, and its leases end with it.
            Thread(target=lambda: finish(run(BLOCKING, call))).start()


def _checked_retries(retries: object) -> int:
    if isinstance(retries, bool) or not isinstance(retries, int):
        raise TypeError(f"retries must be an int, not {type(retries).__name__}")
    if retries < 0:
        raise ValueError(f"retries must be 0 or more, not {retries}")
    return retries
