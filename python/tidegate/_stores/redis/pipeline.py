"""Gets commands to Redis from an event loop: one connection a node, and few writes.

Only the usual case on a socket of our own runs on the loop. Connecting, following up on errors
and redis-py's connections are left to the blocking `Transport` on another thread.
"""

from __future__ import annotations

from asyncio import AbstractEventLoop, Future, TimerHandle, get_running_loop
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future as ThreadFuture
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import Context
from time import monotonic

from .connections import Connection, NoAnswer, SocketConnection
from .failures import CONNECTION_ERRORS
from .node import Node
from .scripts import Command, packed
from .transport import MOST_UNDER_WAY, Transport

# A write need not wait for the end of the loop's turn once it has this many commands. Redis then
# works on them while the loop prepares the next.
_WORTH_A_WRITE = 16
_MOST_THREADS = 64


class Pipelines:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._threads = ThreadPoolExecutor(_MOST_THREADS, "tidegate-send")
        self._all: dict[tuple[AbstractEventLoop, Node], Pipeline] = {}

    def ask(self, command: Command, node: Node) -> Future[None]:
        """Done when the command has its reply. Cancelling it leaves the connection as it is."""
        loop = get_running_loop()
        future = command.future = loop.create_future()
        (self._all.get((loop, node)) or self._add(loop, node)).submit(command)
        return future

    def close(self) -> None:
        for pipeline in self._all.copy().values():
            pipeline.close_soon()
        self._all.clear()

    def _add(self, loop: AbstractEventLoop, node: Node) -> Pipeline:
        for place in self._all.copy():
            if place[0].is_closed() and (left := self._all.pop(place, None)):
                left.hand_on_connection()
        pipeline = self._all[loop, node] = Pipeline(self._transport, node, loop, self._threads)
        return pipeline


def _wake(commands: Iterable[Command]) -> None:
    for command in commands:
        if not command.future.done():
            command.future.set_result(None)


class Pipeline:
    """The commands of one loop for one node. Time that the loop spends blocked is no timeout."""

    def __init__(
        self, transport: Transport, node: Node, loop: AbstractEventLoop, threads: ThreadPoolExecutor
    ) -> None:
        self._transport, self._node, self._loop, self._threads = transport, node, loop, threads
        self._queued: list[Command] = []
        self._under_way: deque[Command] = deque()
        #: When each of those was sent.
        self._sent_at: deque[float] = deque()
        self._unsent = b""
        self._connection: SocketConnection | None = None
        self._request: ThreadFuture[Connection] | None = None
        self._requested_at = self._connect_seconds = 0.0
        self._timer: TimerHandle | None = None
        self._flush_is_due = False
        self._can_watch_sockets = transport.topology.has_own_sockets
        self._for_thread: list[Command] = []
        self._thread_is_busy = False

    def submit(self, command: Command) -> None:
        if outage := self._node.breaker.outage:
            command.reply = outage
            return _wake([command])
        self._queued.append(command)
        if not self._under_way or len(self._queued) == _WORTH_A_WRITE:
            self._flush()
        elif not self._flush_is_due:
            self._flush_is_due = True
            self._loop.call_soon(self._flush_at_end_of_turn)

    def hand_on_connection(self) -> None:
        """For when the loop has closed."""
        if self._request:
            self._node.withdraw(self._request)
        if self._connection and not self._under_way:
            self._node.give_back(self._connection)

    def close_soon(self) -> None:
        if not self._from_thread(self._close_when_idle) and self._connection:
            self._connection.close()

    def _close_when_idle(self) -> None:
        if self._under_way or self._request:
            self._loop.call_later(self._transport.timeout, self._close_when_idle)
        else:
            self._drop_connection()

    def _flush_at_end_of_turn(self) -> None:
        self._flush_is_due = False
        self._flush()

    def _flush(self) -> None:
        if self._request or not self._queued:
            return
        if self._connection and not self._under_way and not self._node.is_usable(self._connection):
            self._drop_connection()
        if not self._connection and self._can_watch_sockets:
            if not (connection := self._node.idle_connection()):
                self._connect()
                return
            self._adopt(connection)
        self._send_queued()

    def _send_queued(self) -> None:
        room = MOST_UNDER_WAY - len(self._under_way) if self._connection else len(self._queued)
        batch = [
            command
            for command in self._queued[:room]
            if not (command.future.cancelled() and command.can_be_withdrawn)
        ]
        del self._queued[:room]
        if not batch:
            if room and self._queued:
                self._send_queued()
        elif not self._connection:
            self._hand_to_thread(batch)
        else:
            was_blocked = bool(self._unsent)
            self._under_way += batch
            # Connecting comes out of the first commands' time.
            self._sent_at += [monotonic() - self._connect_seconds] * len(batch)
            self._unsent += packed(batch, self._node.scripts)
            self._watch_deadline()
            if not was_blocked:
                self._write()

    def _write(self, was_blocked: bool = False) -> None:
        assert self._connection
        try:
            self._unsent = self._connection.send_some(self._unsent)
        except CONNECTION_ERRORS as error:
            self._fail(error)
            return
        if self._unsent and not was_blocked:
            self._loop.add_writer(self._connection.descriptor, self._write, True)
        elif was_blocked and not self._unsent:
            self._loop.remove_writer(self._connection.descriptor)

    def _read(self) -> bool:
        """Hand out the replies that have arrived. False if no more can be read now."""
        connection, under_way, errors = self._connection, self._under_way, []
        assert connection
        if not under_way:
            self._drop_connection()
            return False
        try:
            received = connection.receive()
            while under_way and (reply := connection.next_reply()) is not False:
                command = under_way.popleft()
                self._sent_at.popleft()
                command.reply = reply
                if type(reply) is not bytes:
                    errors.append(command)
                elif not command.future.done():
                    command.future.set_result(None)
        except CONNECTION_ERRORS as error:
            under_way += errors
            self._fail(error)
            return False
        self._node.breaker.has_answered |= received
        if errors:
            self._hand_to_thread(errors)
        self._flush()
        return received and self._connection is connection

    def _connect(self) -> None:
        request = self._request = self._node.request_connection()
        started = self._requested_at = monotonic()

        def arrived(_: object) -> None:
            self._from_thread(self._connected, request, monotonic() - started)

        request.add_done_callback(arrived)
        self._watch_deadline()

    def _connected(self, request: ThreadFuture[Connection], seconds: float) -> None:
        if request is not self._request:
            return
        self._request = None
        if error := request.exception():
            self._fail(error)
            return
        self._adopt(request.result())
        self._connect_seconds = seconds
        self._send_queued()
        self._connect_seconds = 0.0

    def _adopt(self, connection: Connection) -> None:
        assert isinstance(connection, SocketConnection)
        try:
            # The reader outlives the caller, and must not keep its context variables alive.
            Context().run(self._loop.add_reader, connection.descriptor, self._read)
        except NotImplementedError:  # The default loop on Windows.
            self._can_watch_sockets = False
            self._node.give_back(connection)
        else:
            self._connection = connection
            self._node.disown(connection)

    def _drop_connection(self) -> None:
        if connection := self._connection:
            self._connection, self._unsent = None, b""
            self._loop.remove_reader(connection.descriptor)
            self._loop.remove_writer(connection.descriptor)
            connection.close()

    def _time_left(self) -> float | None:
        """For the oldest thing that is waited for, if there is one."""
        if not self._under_way and not self._request:
            return None
        start = self._sent_at[0] if self._under_way else self._requested_at
        return start + self._transport.timeout - monotonic()

    def _watch_deadline(self) -> None:
        if not self._timer and (left := self._time_left()) is not None:
            self._timer = self._loop.call_later(left, self._check_deadline)

    def _check_deadline(self) -> None:
        while self._under_way and self._read():
            pass
        self._timer = None
        left = self._time_left()
        if left is None or left > 0:
            self._watch_deadline()
        elif not self._request or self._request.cancel():
            self._request = None
            self._fail(NoAnswer())

    def _fail(self, error: BaseException) -> None:
        commands = [*self._under_way, *self._queued]
        era = (self._connection or self._node).era
        self._under_way.clear()
        self._sent_at.clear()
        self._queued.clear()
        self._drop_connection()
        self._transport.fail(self._node, era, commands, error)
        _wake(commands)

    def _hand_to_thread(self, commands: list[Command]) -> None:
        """For commands with an error for a reply, or none. One thread at a time keeps the order."""
        self._for_thread += commands
        if self._thread_is_busy or not self._for_thread:
            return
        commands, self._thread_is_busy = self._for_thread[:MOST_UNDER_WAY], True
        del self._for_thread[:MOST_UNDER_WAY]

        def work() -> None:
            try:
                self._transport.ask_node(self._node, commands)
            finally:
                self._from_thread(self._thread_is_done, commands)

        try:
            self._threads.submit(work)
        except RuntimeError:  # The interpreter is ending.
            work()

    def _thread_is_done(self, commands: list[Command]) -> None:
        self._thread_is_busy = False
        _wake(commands)
        self._hand_to_thread([])

    def _from_thread(self, callback: Callable[..., object], *arguments: object) -> bool:
        """False if the loop has closed."""
        with suppress(RuntimeError):
            self._loop.call_soon_threadsafe(callback, *arguments)
            return True
        return False
