"""One Redis process, and the connections to it that threads take turns with."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable
from functools import partial
from weakref import WeakSet

from ..._base.driver import BLOCKING, finish, in_background
from ..._native import Signal
from ..breaker import Breaker
from .connections import Connection, NoAnswer
from .failures import CannotConnect
from .scripts import Script
from .stopwatch import Stopwatch

_MOST_CONNECTIONS = 64
_MOST_CONNECTING = 16


class _Attempt:
    """One at connecting. It is held weakly, so one that an interrupt drops stops counting."""


class Request:
    """For a connection. Unlike a `Future` it has no lock that an interrupt could leave held."""

    def __init__(self) -> None:
        self.settled = Signal()
        self._outcomes: list[Connection | Exception | None] = []

    def settle(self, outcome: Connection | Exception | None) -> bool:
        """None withdraws it. False if an earlier outcome stands."""
        self._outcomes.append(outcome)
        self.settled.set()
        return self._outcomes[0] is outcome

    @property
    def is_settled(self) -> bool:
        return bool(self._outcomes)

    @property
    def outcome(self) -> Connection | Exception | None:
        return self._outcomes[0]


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
        self._times_given_back = 0
        self._waiters: deque[Request] = deque()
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

    def request_connection(self, request: Request) -> None:
        """It gets, in order of request, a connection that is new or has been given back."""
        self._waiters.append(request)
        self._serve()

    def wait_for_connection(self, seconds: float) -> tuple[Connection, float]:
        """A connection, and what is left of the seconds.

        They start again whenever Redis answers another caller: a long queue is no outage.
        """
        request, waited, answers = Request(), Stopwatch(), self._times_given_back
        try:
            self.request_connection(request)
            while not request.is_settled and (left := seconds - waited.seconds()) > 0:
                finish(BLOCKING.sleep(request.settled, left))
                if answers != self._times_given_back:
                    waited, answers = Stopwatch(), self._times_given_back
        except BaseException:
            self.withdraw(request)
            raise
        request.settle(NoAnswer())
        if not isinstance(outcome := request.outcome, Connection):
            raise outcome or NoAnswer()
        return outcome, seconds - waited.seconds()

    def withdraw(self, request: Request) -> None:
        request.settle(None)
        if isinstance(request.outcome, Connection):
            self.give_back(request.outcome)

    def give_back(self, connection: Connection) -> None:
        self._idle.append(connection)
        if self._waiters:
            self._times_given_back += 1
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
        attempts: list[_Attempt] = []
        try:
            self._serve_or_plan(attempts)
            while attempts:
                if not in_background("connect", partial(self._open, attempts[-1])):
                    self._open(attempts[-1])
                attempts.pop()
        finally:
            self._connecting.difference_update(attempts)

    def _serve_or_plan(self, attempts: list[_Attempt]) -> None:
        with self._lock:
            waiters = self._waiters
            while waiters and (connection := self.idle_connection()):
                self._hand_over(connection)
            while waiters and waiters[0].is_settled:
                waiters.popleft()
            room = min(len(waiters), _MOST_CONNECTING, _MOST_CONNECTIONS - len(self._pooled))
            attempts += [_Attempt() for _ in range(room - len(self._connecting))]
            self._connecting.update(attempts)

    def _hand_over(self, connection: Connection) -> None:
        while self._waiters:
            # It leaves the queue afterwards, lest an interrupt lose it.
            is_taken = self._waiters[0].settle(connection)
            self._waiters.popleft()
            if is_taken:
                return
        self._idle.append(connection)

    def _open(self, attempt: _Attempt) -> None:
        try:
            connection = self._connect()
            connection.era = self.era
        except Exception as error:
            with self._lock:
                self._connecting.discard(attempt)
                while self._waiters:
                    failed = CannotConnect()
                    failed.__cause__ = error
                    self._waiters.popleft().settle(failed)
            return
        self.scripts.clear()  # It may have restarted.
        with self._lock:
            self._connecting.discard(attempt)
            self._pooled.add(connection)
            # Handed over unchecked: a TLS server speaks first, which would look like a close.
            self._hand_over(connection)
        self._serve()
