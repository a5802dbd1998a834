"""What `LoadShedMiddleware` does under any framework."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from time import monotonic
from typing import Any, TypedDict

from .._base.log import logger
from .._base.types import Duration
from .._guarding.callables import check_plain_function
from .._guarding.observer import Observer, Refusal
from .._limiters.classes import Concurrency
from .._native import Decision, Paths, Policy, Shedder, Visit, to_nanos
from .._placement.members import Member, Placement
from .._stores.host.store import SERVER_STORE
from .frameworks import Framework
from .internals.servers import asgi_socket, requests_without_a_thread, wsgi_socket
from .options import DEFAULT_SETTINGS, as_list
from .queues import Listeners, LoopLag, proxy_wait, socket_wait
from .selection import selection_of

NAME = "overload"
STATUS = 503
BODY = b'{"detail":"Service Unavailable"}'
HEADERS = [
    ("Content-Type", "application/json"),
    ("Content-Length", str(len(BODY))),
    ("Retry-After", "1"),
]
_LONGEST_STANDS_SECONDS = 0.05
_REFUSAL = Decision(False, 0, 0, 1.0, 1.0)
_BLIND = (
    "LoadShedMiddleware cannot see this server's queue, and so guards only against queues inside "
    "the app. Bind the server to TCP, or have a proxy on this host send X-Request-Start and name "
    "it in trusted_proxies"
)


class ShedOptions(TypedDict, total=False):
    max_delay: Duration | None
    priority: Callable[[Any], int] | Mapping[str, int] | None
    exempt: Iterable[Any]
    dry_run: bool
    on_refusal: Callable[[Refusal], object] | None


class Shedding:
    def __init__(
        self,
        framework: Framework,
        *,
        max_delay: Duration | None = None,
        priority: Callable[[Any], int] | Mapping[str, int] | None = None,
        exempt: Iterable[Any] = (),
        dry_run: bool = False,
        on_refusal: Callable[[Refusal], object] | None = None,
    ) -> None:
        seconds = None if max_delay is None else to_nanos("max_delay", max_delay) / 1e9
        if seconds is not None and seconds < 0.01:
            raise ValueError(f"max_delay must be at least 0.01 seconds, not {max_delay}")
        self._framework, self._observer = framework, Observer(on_refusal, dry_run)
        self._priority_of, self._priorities = _checked_priority(priority)
        self._exemptions = [it for it in as_list(exempt) if callable(it)]
        fixed = [it for it in as_list(exempt) if not callable(it)]
        self._selection = selection_of(None, None, fixed) if fixed else None
        for name, callback in (
            ("priority", priority),
            *(("exempt", it) for it in self._exemptions),
        ):
            check_plain_function(name, callback)
        member = Member(Policy("concurrency", (0,)), Placement(NAME, store=SERVER_STORE))
        member.annotate(sheds=True, dry_run=dry_run)
        self._limiter = Concurrency._of([(None, member)])
        self._shedder = Shedder(self._limiter, seconds, dry_run)
        self._listeners: Listeners | None = None
        self._lag, self._pid = LoopLag(), 0
        #: The longest wait of late, and until when it stands for the listener's.
        self._longest = 0.0, 0.0

    def admit(self, data: Any, request: Any, path: str | None, *callables: Any) -> Visit | None:
        """None if it is exempt. `path` is None if its time in the app is not to be watched."""
        if (self._selection or self._exemptions) and self._is_exempt(data, request):
            return None
        priority = self._priority(data, request) if self._priority_of or self._priorities else 0
        is_due = self._shedder.wants_wait() or (self._listeners and self._listeners.had_queue)
        waits = self._waits(data, callables) if is_due else None
        visit = self._shedder.admit(path, priority, waits)
        if waits and self._listeners and self._listeners.had_queue and not visit.is_refused:
            self._listeners.note_served()
        return visit

    async def report(self, request: Any) -> None:
        """For a visit that is in excess."""
        public = self._framework.public(request)
        if rest := self._observer.report(self._limiter, None, _REFUSAL, public):
            await rest

    def _is_exempt(self, data: Any, request: Any) -> bool:
        framework = self._framework
        return bool(
            self._selection and not self._selection.covers(framework, data, DEFAULT_SETTINGS)
        ) or any(exempts(framework.public(request)) for exempts in self._exemptions)

    def _priority(self, data: Any, request: Any) -> int:
        if self._priority_of:
            return self._priority_of(self._framework.public(request))
        assert self._priorities
        paths, levels = self._priorities
        return levels.get(paths.find(self._framework.path(data)) or "", 0)

    def _waits(self, data: Any, callables: tuple[Any, ...]) -> tuple[float, float]:
        """The request's own, and that of any connections which it has overtaken."""
        is_asgi = "wsgi.version" not in data  # Django's META has only part of it under ASGI.
        own = socket_wait(asgi_socket(*callables) if is_asgi else wsgi_socket(data))
        framework = self._framework
        # Each byte of a body starts the kernel's time again, so a slow upload would seem on time.
        has_body = framework.reader.header(data, "content-length") not in (None, "", "0") or bool(
            framework.reader.header(data, "transfer-encoding")
        )
        if own is not None and not is_asgi and not has_body:
            return own, 0.0
        told = proxy_wait(
            framework.reader.peer(data), framework.reader.header(data, "x-request-start")
        )
        accepted = None if is_asgi else requests_without_a_thread(data)
        if self._listeners is None or self._pid != os.getpid():
            self._listeners, self._pid = Listeners(), os.getpid()
            # A worker that takes one request at a time leaves the rest on the listener.
            is_blind = data.get("wsgi.multithread", True) or not self._listeners.exist
            if (own, told, accepted) == (None, None, None) and not is_asgi and is_blind:
                logger().warning(_BLIND)
        port = (data.get("server") or [0, 0])[1] if "type" in data else data.get("SERVER_PORT")
        waiting = self._listeners.wait(port, accepted or 0)
        if own is not None and not has_body:
            # uvloop accepts one connection a turn, so kept ones can be on time while others starve.
            if own > self._longest[0] or monotonic() > self._longest[1]:
                self._longest = own, monotonic() + _LONGEST_STANDS_SECONDS
            return own, max(waiting, self._longest[0] * self._listeners.had_queue)
        lag = self._lag.wait() if is_asgi else 0.0
        return max(waiting + lag, told or 0.0, own or 0.0), 0.0


def _checked_priority(
    priority: object,
) -> tuple[Callable[[Any], int] | None, tuple[Paths, dict[str, int]] | None]:
    if priority is None or callable(priority):
        return priority, None
    if not isinstance(priority, Mapping) or not all(type(it) is int for it in priority.values()):
        raise TypeError(
            f'priority must be a callable, or paths and ints like {{"/pay": 1}}, not {priority!r}'
        )
    levels = {str(path).strip(): level for path, level in priority.items()}
    # The most particular pattern comes first.
    patterns = sorted(levels, key=lambda it: (it.endswith("*"), -len(it)))
    return None, (Paths("priority", patterns), levels)
