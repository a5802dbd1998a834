"""One Redis process, and the connections to it that threads take turns with."""

from __future__ import annotations

import threading
from collections import deque
from concurrent.futures import Future, wait
from time import monotonic
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

from ._failures import CannotConnect
from ._link import Link, NoAnswer

if TYPE_CHECKING:
    from collections.abc import Callable

    from ._failures import Failure
    from ._scripts import Script

_MOST_LINKS = 64
_MOST_CONNECTING = 16


def in_background(name: str, work: Callable[[], object]) -> bool:
    """False if no thread can be started, as while the interpreter exits."""
    try:
        threading.Thread(target=work, name=f"tidegate-redis-{name}", daemon=True).start()
    except RuntimeError:
        return False
    return True


class Node:
    """Connects on other threads: no timeout covers a name lookup, or all of a login's steps."""

    def __init__(self, label: str, connect: Callable[[], Any]) -> None:
        self.label = label
        #: The breaker: while this is set, calls get it for an answer.
        self.outage: Failure | None = None
        #: Links from an earlier era may lead to a dead or demoted server, and are not used again.
        self.era = 0
        #: Those that Redis is believed to have.
        self.scripts: set[Script] = set()
        self.has_answered = False
        self._connect = connect
        self._idle: deque[Link] = deque()
        self._pooled: WeakSet[Link] = WeakSet()
        self._connecting = 0
        self._given_back_at = 0.0
        self._waiters: deque[Future[Link]] = deque()
        self._lock = threading.RLock()

    def is_usable(self, link: Link) -> bool:
        """For an idle link. Once a script is sent it is too late to try another."""
        return link.era == self.era and not link.readable_within(0)

    def idle_link(self) -> Link | None:
        while True:
            try:
                link = self._idle.pop()
            except IndexError:
                return None
            if self.is_usable(link):
                return link
            link.close()
            self._pooled.discard(link)

    def request_link(self) -> Future[Link]:
        """Resolves, in order of request, to a link that is new or that a caller has given back."""
        waiter: Future[Link] = Future()
        self._waiters.append(waiter)
        self._serve()
        return waiter

    def wait_for_link(self, seconds: float) -> tuple[Link, float]:
        """A link, and what is left of the seconds.

        They start again whenever Redis answers another caller: a long queue is no outage.
        """
        waiter, started = self.request_link(), monotonic()

        def left() -> float:
            return max(started, self._given_back_at) + seconds - monotonic()

        try:
            while not wait([waiter], left()).done and left() > 0:
                pass
        except BaseException:
            self.withdraw(waiter)
            raise
        if waiter.cancel():
            raise NoAnswer()
        link = waiter.result()
        return link, seconds if self._given_back_at > started else left()

    def withdraw(self, waiter: Future[Link]) -> None:
        if not waiter.cancel() and not waiter.exception():
            self.give_back(waiter.result())

    def give_back(self, link: Link) -> None:
        self._idle.append(link)
        if self._waiters:
            self._given_back_at = monotonic()
            self._serve()

    def disown(self, link: Link) -> None:
        """Stop counting a link that is closed, or that an event loop keeps."""
        self._pooled.discard(link)
        self._serve()

    def start_new_era(self) -> None:
        self.era += 1
        if link := self.idle_link():
            self.give_back(link)

    def _serve(self) -> None:
        with self._lock:
            waiters = self._waiters
            while waiters and (link := self.idle_link()):
                if waiter := self._next_waiter():
                    waiter.set_result(link)
                else:
                    self._idle.append(link)
            while waiters and waiters[0].cancelled():
                waiters.popleft()
            room = min(len(waiters), _MOST_CONNECTING, _MOST_LINKS - len(self._pooled))
            wanted = max(0, room - self._connecting)
            self._connecting += wanted
        for _ in range(wanted):
            if not in_background("connect", self._open):
                self._open()

    def _next_waiter(self) -> Future[Link] | None:
        while self._waiters:
            waiter = self._waiters.popleft()
            if waiter.set_running_or_notify_cancel():
                return waiter
        return None

    def _open(self) -> None:
        try:
            link = Link(self._connect(), self.era)
        except Exception as error:
            with self._lock:
                self._connecting -= 1
                while waiter := self._next_waiter():
                    failed = CannotConnect()
                    failed.__cause__ = error
                    waiter.set_exception(failed)
            return
        self.scripts.clear()  # It may have restarted.
        with self._lock:
            self._connecting -= 1
            self._pooled.add(link)
            # Handed over unchecked: a TLS server speaks first, which would look like a close.
            if waiter := self._next_waiter():
                waiter.set_result(link)
            else:
                self._idle.append(link)
        self._serve()
