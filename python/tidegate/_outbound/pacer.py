"""One paced exchange with a server. Each HTTP client fills in the few things that differ."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from contextlib import suppress
from threading import Thread
from time import monotonic, time
from typing import Any, ClassVar, Generic, TypedDict, TypeVar

from .._base.driver import AWAITING, BLOCKING, Driver, finish
from .._base.log import logger
from .._base.types import Cost, Duration, Key
from .._guarding.arguments import declared_limiter
from .._guarding.callables import check_plain_function
from .._limiters.classes import Limiter
from .._limiters.slow_path import change, enter
from .._native import Arrivals, Grant, Op, Patience, StoreUnavailable, may_be_spent, to_nanos
from .._placement.clock import ManualClock
from .._placement.members import Placement
from .._placement.rules import hand_to_client
from .._stores.dispatch import run
from .._stores.store import Store
from .hints import BUSY_STATUSES, REFUSING_STATUSES, requested_pause

Request = TypeVar("Request")
Response = TypeVar("Response")

_HOST: Any = object()
_DEFAULT_PORTS = (None, 80, 443)
#: Of the pause, from a second, after a 429 that gives no time.
_MOST_DOUBLINGS = 6


class ClientOptions(TypedDict, Generic[Request], total=False):
    """The keywords that every client takes. `Pacer` has their defaults."""

    rate: float
    capacity: int
    per: Duration
    key: Key | Callable[[Request], Key]
    cost: Cost | Callable[[Request], Cost]
    wait: bool | Duration
    max_pause: Duration
    retries: int
    name: str | None
    store: Store | str | None
    clock: ManualClock | None


class Pacer(ABC, Generic[Request, Response]):
    driver: ClassVar[Driver]

    def __init__(
        self,
        limit: Limiter | str | None,
        *,
        rate: float | None = None,
        capacity: int | None = None,
        per: Duration | None = None,
        key: Key | Callable[[Request], Key] = _HOST,
        cost: Cost | Callable[[Request], Cost] = 1,
        wait: bool | Duration = True,
        max_pause: Duration = 300,
        retries: int = 0,
        name: str | None = None,
        store: Store | str | None = None,
        clock: ManualClock | None = None,
    ) -> None:
        placement = Placement.given(name, store, clock)
        limiter = declared_limiter(limit, rate, capacity, per, placement)
        self._key = self.host_of if key is _HOST else key
        self._cost = cost
        self._patience = Patience(wait)
        self._max_pause = to_nanos("max_pause", max_pause) / 1e9
        self._retries = _checked_retries(retries)
        check_plain_function("key", key)
        check_plain_function("cost", cost)
        # This checks a fixed key and cost, and spends nothing.
        limiter.hold(None if callable(self._key) else self._key, 1 if callable(cost) else cost)
        hand_to_client(limiter._members, placement)
        self.limiter = limiter
        self._holds_permits = limiter._holds_permits
        self._arrivals = Arrivals()

    @staticmethod
    @abstractmethod
    def host_of(request: Request) -> str:
        """The default key, from `host_key`."""

    @abstractmethod
    def head_of(self, response: Response) -> tuple[int, Collection[tuple[Any, Any]]]:
        """The status, and the headers as pairs."""

    @abstractmethod
    def can_resend(self, request: Request) -> bool:
        """Whether the body is still there to send."""

    @abstractmethod
    async def discard(self, response: Response) -> None:
        """Close a response that the caller will not see."""

    @abstractmethod
    def hand_over(self, grant: Grant, response: Response) -> bool:
        """Have the end of the body give back the permits. False if it has already ended."""

    def hidden_resends(self, response: Response) -> int:
        """How often the wrapped client sent the request again of its own accord."""
        return 0

    async def exchange(self, request: Request, send: Callable[[Request], Any]) -> Response:
        """Wait for the limit, send, and heed the answer. `send` is async if `driver` is."""
        key = self._key(request) if callable(self._key) else self._key
        cost = self._cost(request) if callable(self._cost) else self._cost
        driver, retries = self.driver, self._retries
        while True:
            grant = self.limiter.hold(key, cost, timeout=self._patience)
            if (unmet := grant._try()) is not None:
                await enter(driver, unmet)
            owes_permits, response = self._holds_permits, None
            try:
                sent_at = monotonic()
                response = await send(request) if driver is AWAITING else send(request)
                pause = await self._heed(response, grant, key, monotonic() - sent_at, retries)
                if not (retries and self._resends(request, response, grant, pause)):
                    owes_permits = owes_permits and not self.hand_over(grant, response)
                    answer: Response = response
                    response = None
                    return answer
            except Exception as error:
                grant._note_error(type(error))
                raise
            finally:
                try:
                    if response is not None:
                        await self.discard(response)
                finally:
                    if owes_permits and (call := grant._leave()):
                        await run(driver, call)
            retries -= 1

    async def _heed(
        self, response: Response, grant: Grant, key: Key, seconds: float, retries_left: int
    ) -> float | None:
        """Bring the limiter in line with an answer. Returns the pause that it asks for."""
        status, headers = self.head_of(response)
        pause = None
        try:
            if status in REFUSING_STATUSES or may_be_spent(headers):
                pause = requested_pause(status, headers, time())
                if pause is None and status == 429 and retries_left:
                    pause = 2.0 ** min(self._retries - retries_left, _MOST_DOUBLINGS)
                if pause and self._max_pause:
                    await self._pause(key, min(pause, self._max_pause), status)
            if resends := self.hidden_resends(response):
                await self._charge_again(grant, resends)
            await change(self.driver, self._arrivals.calls_to_move(grant, seconds))
        except StoreUnavailable:
            return None  # The answer is not lost for this. The next request meets the outage.
        return pause

    async def _pause(self, key: Key, seconds: float, status: int) -> None:
        logger().info("%r pauses a key for %.6g s after a %d", self.limiter, seconds, status)
        await run(self.driver, self.limiter._call(Op.PAUSE, key, 1, to_nanos("seconds", seconds)))

    async def _charge_again(self, grant: Grant, times: int) -> None:
        call = grant._call()
        parts = [part for part in call.parts if not part.budget.policy.holds_permits]
        await change(self.driver, [call.replace(Op.CHARGE, parts)] * times)

    def _resends(
        self, request: Request, response: Response, grant: Grant, pause: float | None
    ) -> bool:
        """If the whole pause would not be sat out, the caller is better served by the answer."""
        if pause is None or self.head_of(response)[0] not in BUSY_STATUSES:
            return False
        is_free = not any(part.cost for part in grant._call().parts)  # That would pass a pause.
        longest = 0 if is_free else min(self._max_pause, self._patience.timeout / 1e9)
        return pause <= longest and self.can_resend(request)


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
