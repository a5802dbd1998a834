"""Gets commands to Redis from an event loop: one connection a node, and few writes.

Only the usual case on a socket of our own runs on the loop. Connecting, following up on errors
and redis-py's connections are left to the blocking `Transport` on another thread.
"""

from __future__ import annotations

from asyncio import AbstractEventLoop, Future, TimerHandle, get_running_loop
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from contextvars import Context
from time import monotonic

from ..._base.driver import T
from ..breaker import Failure
from ..courier import Courier
from .connections import Connection, NoAnswer, SocketConnection
from .failures import CONNECTION_ERRORS
from .node import Node, Request
from .scripts import Command, packed
from .stopwatch import Stopwatch
from .transport import MOST_UNDER_WAY, Transport

# A write need not wait for the end of the loop's turn once it has this many commands. Redis then
# works on them while the loop prepares the next.
_WORTH_A_WRITE = 16
_INTERRUPTED = Failure("an exception cut a call short", is_outage=True)


class Pipelines:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport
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
        pipeline = self._all[loop, node] = Pipeline(self._transport, node, loop)
        return pipeline


def _wake(commands: Iterable[Command]) -> None:
    for command in commands:
        if not command.future.done():
            command.future.set_result(None)


def _whole(method: Callable[..., T]) -> Callable[..., T]:
    """For each way into a pipeline. A signal handler may raise in it and leave it half changed."""

    def run(pipeline: Pipeline, *arguments: object) -> T:
        try:
            return method(pipeline, *arguments)
        except BaseException:
            pipeline.start_over()
            raise

    return run


class Pipeline:
    """The commands of one loop for one node. Time that the loop spends blocked is no timeout."""

    def __init__(self, transport: Transport, node: Node, loop: AbstractEventLoop) -> None:
        self._transport, self._node, self._loop = transport, node, loop
        self._queued: list[Command] = []
        self._under_way: deque[Command] = deque()
        #: When each of those was sent.
        self._sent_at: deque[float] = deque()
        self._unsent = b""
        self._connection: SocketConnection | None = None
        self._request: Request | None = None
        self._requested = Stopwatch()
        self._connect_seconds = 0.0
        self._timer: TimerHandle | None = None
        self._flush_is_due = False
        self._can_watch_sockets = transport.topology.has_own_sockets
        #: For commands with an error for a reply, or none. One thread keeps their order.
        self._courier = Courier("send", self._send_on_thread)

    @_whole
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

    def start_over(self) -> None:
        """With a new connection. What may have been sent cannot be sent again."""
        commands = dict.fromkeys([*self._under_way, *self._queued])
        self._under_way.clear()
        self._sent_at.clear()
        self._drop_connection()
        if self._request:
            self._node.withdraw(self._request)
        self._request, self._timer = None, None
        self._queued = [it for it in commands if not it.is_sent]
        for command in (sent := [it for it in commands if it.is_sent]):
            command.reply = command.reply if type(command.reply) is bytes else _INTERRUPTED
        _wake(sent)
        self._loop.call_soon(self._flush_at_end_of_turn)
        self._courier.resume()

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

    @_whole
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
        if self._connection:
            self._under_way += batch
        del self._queued[:room]
        if not batch:
            if room and self._queued:
                self._send_queued()
        elif not self._connection:
            self._courier.hand(batch)
        else:
            was_blocked = bool(self._unsent)
            # Connecting comes out of the first commands' time.
            self._sent_at += [monotonic() - self._connect_seconds] * len(batch)
            self._unsent += packed(batch, self._node.scripts)
            self._watch_deadline()
            if not was_blocked:
                self._write()

    @_whole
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

    @_whole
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
                command = under_way[0]
                command.reply = reply
                if type(reply) is not bytes:
                    errors.append(command)
                elif not command.future.done():
                    command.future.set_result(None)
                del under_way[0], self._sent_at[0]
        except CONNECTION_ERRORS as error:
            under_way += errors
            self._fail(error)
            return False
        self._node.breaker.has_answered |= received
        if errors:
            self._courier.hand(errors)
        self._flush()
        return received and self._connection is connection

    def _connect(self) -> None:
        request, requested = Request(), Stopwatch()

        def arrived() -> None:
            self._from_thread(self._connected, request, requested.seconds())

        request.settled.call_when_set(arrived)
        self._request, self._requested = request, requested
        self._node.request_connection(request)
        self._watch_deadline()

    @_whole
    def _connected(self, request: Request, seconds: float) -> None:
        if request is not self._request:
            return None  # Whoever gave up on it has withdrawn it.
        self._request = None
        if not isinstance(request.outcome, Connection):
            return self._fail(request.outcome or NoAnswer())
        self._adopt(request.outcome)
        self._connect_seconds = seconds
        self._send_queued()
        self._connect_seconds = 0.0

    def _adopt(self, connection: Connection) -> None:
        assert isinstance(connection, SocketConnection)
        self._connection = connection
        try:
            # The reader outlives the caller, and must not keep its context variables alive.
            Context().run(self._loop.add_reader, connection.descriptor, self._read)
        except NotImplementedError:  # The default loop on Windows.
            self._can_watch_sockets, self._connection = False, None
            self._node.give_back(connection)
        else:
            self._node.disown(connection)

    def _drop_connection(self) -> None:
        if connection := self._connection:
            self._connection, self._unsent = None, b""
            self._loop.remove_reader(connection.descriptor)
            self._loop.remove_writer(connection.descriptor)
            connection.close()

    def _time_left(self) -> float | None:
        """For the oldest thing that is waited for, if there is one."""
        if self._under_way:
            return self._sent_at[0] + self._transport.timeout - monotonic()
        return self._transport.timeout - self._requested.seconds() if self._request else None

    def _watch_deadline(self) -> None:
        if not self._timer and (left := self._time_left()) is not None:
            self._timer = self._loop.call_later(left, self._check_deadline)

    @_whole
    def _check_deadline(self) -> None:
        while self._under_way and self._read():
            pass
        if self._request and self._request.is_settled:
            self._connected(self._request, 0.0)
        self._timer = None
        left = self._time_left()
        if left is None or left > 0:
            self._watch_deadline()
        elif not self._request or self._request.settle(None):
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

    def _send_on_thread(self, batches: list[list[Command]]) -> None:
        commands = [command for batch in batches for command in batch]
        for start in range(0, len(commands), MOST_UNDER_WAY):
            batch = commands[start : start + MOST_UNDER_WAY]
            try:
                self._transport.ask_node(self._node, batch)
            finally:
                self._from_thread(_wake, batch)

    def _from_thread(self, callback: Callable[..., object], *arguments: object) -> bool:
        """False if the loop has closed."""
        with suppress(RuntimeError):
            self._loop.call_soon_threadsafe(callback, *arguments)
            return True
        return False
