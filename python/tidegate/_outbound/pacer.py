"""One paced exchange with a server. Each HTTP client fills in the few things that differ."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter
from contextlib import suppress
from threading import Thread
from time import monotonic, time
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypedDict, TypeVar

from .._arguments import check_plain_function, checked_wait, declared_limiter
from .._errors import StoreUnavailable
from .._grants import give_back, leave
from .._io import AWAITING
from .._log import logger
from .._native import Op, run_local, to_nanos
from .._scope import Scope, caller, name_of_place
from .._waiting import Waiter
from .arrival import Arrivals
from .hints import BUSY_STATUSES, may_be_spent, requested_pause

if TYPE_CHECKING:
    from collections.abc import Callable, Collection

    from .._clock import ManualClock
    from .._io import Io
    from .._limiter import Limiter
    from .._native import Grant
    from .._stores import Store
    from .._types import Cost, Duration, Key

Request = TypeVar("Request")
Response = TypeVar("Response")

_HOST: Any = object()
_DEFAULT_PORTS = (None, 80, 443)


class Options(TypedDict, Generic[Request], total=False):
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
    io: ClassVar[Io]
    #: "0" in the type of the client's headers.
    zero: ClassVar[Any] = b"0"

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
        scope = Scope.given(name, store, clock)
        limiter = declared_limiter(limit, rate, capacity, per, scope)
        self._key = self.host_of if key is _HOST else key
        self._cost = cost
        self._wait = checked_wait(wait)
        self._max_pause = to_nanos("max_pause", max_pause) / 1e9
        self._retries = _checked_retries(retries)
        check_plain_function("key", key)
        check_plain_function("cost", cost)
        # This checks a fixed key and cost, and spends nothing.
        limiter.hold(None if callable(self._key) else self._key, 1 if callable(cost) else cost)
        self.limiter = _shared_by_place(limiter, scope)
        self._holds_permits = limiter._holds_permits
        self._arrivals = Arrivals(self.limiter)

    def __getstate__(self) -> dict[str, Any]:
        # A requests.Session pickles. Its allowances belong to this process.
        return {**self.__dict__, "_arrivals": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, _arrivals=Arrivals(state["limiter"]))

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
        """Wait for the limit, send, and heed the answer. `send` is async if `io` is."""
        key = self._key(request) if callable(self._key) else self._key
        cost = self._cost(request) if callable(self._cost) else self._cost
        io, retries = self.io, self._retries
        while True:
            grant = self.limiter._hold(key, cost, self._wait)
            if not grant._try():
                await Waiter(grant, io).wait()
            owes_permits, response = self._holds_permits, None
            try:
                sent_at = monotonic()
                response = await send(request) if io is AWAITING else send(request)
                pause = await self._heed(response, grant, key, monotonic() - sent_at)
                if not (retries and self._resends(request, response, grant, pause)):
                    owes_permits = owes_permits and not self.hand_over(grant, response)
                    answer: Response = response
                    response = None
                    return answer
            finally:
                try:
                    if response is not None:
                        await self.discard(response)
                finally:
                    if owes_permits and (unfinished := grant._leave()):
                        await give_back(io, *unfinished)
            retries -= 1

    async def _heed(
        self, response: Response, grant: Grant, key: Key, seconds: float
    ) -> float | None:
        """Bring the limiter in line with an answer. Returns the pause that it asks for."""
        status, headers = self.head_of(response)
        pause = None
        try:
            if status in BUSY_STATUSES or may_be_spent(headers, self.zero):
                pause = requested_pause(status, headers, time())
                if pause and self._max_pause:
                    await self._pause(key, min(pause, self._max_pause), status)
            if resends := self.hidden_resends(response):
                await self._charge_again(grant, resends)
            if self._arrivals.allowances:
                route, spends = self._arrivals.spends_to_move(grant, seconds)
                if route.runner is None:  # As `io.run`, without two coroutines on every request.
                    run_local(Op.CHARGE, spends, 0)
                    run_local(Op.REVOKE, spends, 0)
                else:
                    await self.io.run(route.runner, Op.CHARGE, spends)
                    await self.io.run(route.runner, Op.REVOKE, spends)
        except StoreUnavailable:
            return None  # The answer is not lost for this. The next request meets the outage.
        return pause

    async def _pause(self, key: Key, seconds: float, status: int) -> None:
        logger().info("%r pauses a key for %.6g s after a %d", self.limiter, seconds, status)
        await self.limiter._change(self.io, Op.PAUSE, key, 1, to_nanos("seconds", seconds))

    async def _charge_again(self, grant: Grant, times: int) -> None:
        route, parts, _, _ = grant._request()
        parts = [part for part in parts if part[0].policy.kind != "concurrency"]
        for _ in range(times):
            await self.io.run(route.runner, Op.CHARGE, parts)

    def _resends(
        self, request: Request, response: Response, grant: Grant, pause: float | None
    ) -> bool:
        """If the whole pause would not be sat out, the caller is better served by the answer."""
        if pause is None or self.head_of(response)[0] not in BUSY_STATUSES:
            return False
        longest = self._max_pause
        if not any(cost for _, _, cost, _ in grant._request()[1]):
            longest = 0  # What costs nothing passes a pause.
        elif self._wait is not True:
            longest = min(longest, to_nanos("wait", self._wait or 0) / 1e9)
        return pause <= longest and self.can_resend(request)


def host_key(host: str, port: int | None) -> str:
    """One spelling for a host that a URL parser gave. Only an unusual port is part of it."""
    host = f"[{host.lower()}]" if ":" in host else host.removesuffix(".")
    return host if port in _DEFAULT_PORTS else f"{host}:{port}"


def leave_without_blocking(grant: Grant) -> None:
    """Give back permits from a callback or a finalizer, which must not wait for Redis."""
    if unfinished := grant._leave():
        with suppress(RuntimeError):  # The interpreter is ending, and its leases end with it.
            Thread(target=leave, args=unfinished).start()


def _checked_retries(retries: object) -> int:
    if isinstance(retries, bool) or not isinstance(retries, int):
        raise TypeError(f"retries must be an int, not {type(retries).__name__}")
    if retries < 0:
        raise ValueError(f"retries must be 0 or more, not {retries}")
    return retries


def _shared_by_place(limiter: Limiter, scope: Scope) -> Limiter:
    """Clients built at one place in the code keep one budget, however often that code runs."""
    frame, seen = caller(), Counter[str]()
    if scope.store and not scope.name:
        return limiter._copy_as(name_of_place(frame, limiter._policy_text), automatic=True)

    def name_for(policy: str) -> str:
        seen[policy] += 1  # An AllOf's members may have the same policy.
        return name_of_place(frame, policy + "'" * (seen[policy] - 1))

    for _, member in limiter._members:
        if not member._in_use:  # Moving it would forget what it has spent.
            member._share(name_for)
    return limiter
