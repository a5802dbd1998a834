"""One Redis process, and the connections to it that threads take turns with."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, wait
from functools import partial
from time import monotonic
from weakref import WeakSet

from ..._base.driver import in_background
from ..breaker import Breaker
from .connections import Connection, NoAnswer
from .failures import CannotConnect
from .scripts import Script

_MOST_CONNECTIONS = 64
_MOST_CONNECTING = 16


class _Attempt:
    """One at connecting. It is held weakly, so one that an interrupt drops stops counting."""


class Node:
    """Connects on other threads: no timeout covers a name lookup, or all of a login's steps."""

    def __init__(self, breaker: Breaker, connect: Callable[[], Connection]) -> None:
        self.breaker = breaker
        #: A connection from an earlier era may lead to a dead or demoted server, so it is dropped.
        self.era = 0
        #: Those that Redis is believed to have.
        self.scripts: set[Script] = set()
        self._connect = connect
        self._idle: deque[Connection] = deque()
        self._pooled: WeakSet[Connection] = WeakSet()
        self._connecting: WeakSet[_Attempt] = WeakSet()
        self._given_back_at = 0.0
        self._waiters: deque[Future[Connection]] = deque()
        self._lock = threading.RLock()

    def is_usable(self, connection: Connection) -> bool:
        """For an idle connection. Once a script is sent it is too late to try another."""
        return connection.era == self.era and not connection.is_closed()

    def idle_connection(self) -> Connection | None:
        while True:
            try:
                connection = self._idle.pop()
            except IndexError:
                return None
            if self.is_usable(connection):
                return connection
            connection.close()
            self._pooled.discard(connection)

    def request_connection(self) -> Future[Connection]:
        """Resolves, in order of request, to a connection that is new or has been given back."""
        waiter: Future[Connection] = Future()
        self._waiters.append(waiter)
        self._serve()
        return waiter

    def wait_for_connection(self, seconds: float) -> tuple[Connection, float]:
        """A connection, and what is left of the seconds.

        They start again whenever Redis answers another caller: a long queue is no outage.
        """
        waiter, started = self.request_connection(), monotonic()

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
        connection = waiter.result()
        return connection, seconds if self._given_back_at > started else left()

    def withdraw(self, waiter: Future[Connection]) -> None:
        if not waiter.cancel() and not waiter.exception():
            self.give_back(waiter.result())

    def give_back(self, connection: Connection) -> None:
        self._idle.append(connection)
        if self._waiters:
            self._given_back_at = monotonic()
            self._serve()

    def disown(self, connection: Connection) -> None:
        """Stop counting a connection that is closed, or that an event loop keeps."""
        self._pooled.discard(connection)
        self._serve()

    def start_new_era(self) -> None:
        self.era += 1
        if connection := self.idle_connection():
            self.give_back(connection)

    def _serve(self) -> None:
        with self._lock:
            waiters = self._waiters
            while waiters and (connection := self.idle_connection()):
                if waiter := self._next_waiter():
                    waiter.set_result(connection)
                else:
                    self._idle.append(connection)
            while waiters and waiters[0].cancelled():
                waiters.popleft()
            room = min(len(waiters), _MOST_CONNECTING, _MOST_CONNECTIONS - len(self._pooled))
            attempts = [_Attempt() for _ in range(room - len(self._connecting))]
            self._connecting.update(attempts)
        try:
            while attempts:
                if not in_background("connect", partial(self._open, attempts[-1])):
                    self._open(attempts[-1])
                attempts.pop()
        finally:
            self._connecting.difference_update(attempts)

    def _next_waiter(self) -> Future[Connection] | None:
        while self._waiters:
            waiter = self._waiters.popleft()
            if waiter.set_running_or_notify_cancel():
                return waiter
        return None

    def _open(self, attempt: _Attempt) -> None:
        try:
            connection = self._connect()
            connection.era = self.era
        except Exception as error:
            with self._lock:
                self._connecting.discard(attempt)
                while waiter := self._next_waiter():
                    failed = CannotConnect()
                    failed.__cause__ = error
                    waiter.set_exception(failed)
            return
        self.scripts.clear()  # It may have restarted.
        with self._lock:
            self._connecting.discard(attempt)
            self._pooled.add(connection)
            # Handed over unchecked: a TLS server speaks first, which would look like a close.
            if waiter := self._next_waiter():
                waiter.set_result(connection)
            else:
                self._idle.append(connection)
        self._serve()
