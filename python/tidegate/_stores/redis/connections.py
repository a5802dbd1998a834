"""The two kinds of open connection: a socket of our own, and one of redis-py's."""

from __future__ import annotations

import select
import socket
import weakref
from collections.abc import Callable, Iterator
from ssl import SSLWantReadError, SSLWantWriteError
from time import monotonic
from typing import Any

import hiredis
import redis

_NOT_YET = (BlockingIOError, SSLWantReadError, SSLWantWriteError)
# At least one whole TLS record, so that no data waits where `poll` cannot see it.
_READ_BYTES = 32 * 1024


class NoAnswer(OSError):
    """Not a `TimeoutError`, which a signal handler may raise to end the caller's own work."""

    def __init__(self) -> None:
        super().__init__("no answer in time")


def _watch(sock: socket.socket) -> Callable[[float], list[Any]]:
    """A function that waits up to that many milliseconds for the socket to be readable."""
    if not hasattr(select, "poll"):
        return lambda milliseconds: select.select([sock], [], [], milliseconds / 1000)[0]
    poller = select.poll()
    poller.register(sock, select.POLLIN)
    return poller.poll


class Connection:
    #: The `Node.era` in which it was opened.
    era = 0
    close: Callable[[], object]

    def is_closed(self) -> bool:
        """For one with no command under way."""
        raise NotImplementedError

    def exchange(self, data: bytes, count: int, seconds: float) -> Iterator[Any]:
        """Send packed commands, and wait that long for their replies. An error is a reply."""
        raise NotImplementedError


class ClientConnection(Connection):
    """For Sentinel, Cluster and whatever only redis-py knows how to open. It serves threads."""

    def __init__(self, connection: Any) -> None:
        self._connection = connection
        self.close = weakref.finalize(self, connection.disconnect)
        self.close.atexit = False
        connection.connect()

    def is_closed(self) -> bool:
        try:
            return bool(self._connection.can_read())
        except redis.ConnectionError:
            return True

    def exchange(self, data: bytes, count: int, seconds: float) -> Iterator[Any]:
        self._connection.send_packed_command([data], check_health=False)
        deadline = monotonic() + seconds
        for _ in range(count):
            if not self._connection.can_read(max(0, deadline - monotonic())):
                raise NoAnswer()
            try:
                reply = self._connection.read_response(disable_decoding=True)
            except redis.ResponseError as error:
                reply = error.with_traceback(None)
            yield reply


class SocketConnection(Connection):
    """Its socket never blocks, so that it can serve a thread or an event loop."""

    def __init__(self, sock: socket.socket) -> None:
        self._socket = sock
        self.close = weakref.finalize(self, sock.close)
        self.close.atexit = False
        sock.setblocking(False)
        self.descriptor = sock.fileno()
        self._readable_within = _watch(sock)
        self._reader = hiredis.Reader()
        #: The next reply that has been received, or False.
        self.next_reply = self._reader.gets

    def __del__(self) -> None:
        self._socket.close()  # At exit, when `close` no longer acts.

    def is_closed(self) -> bool:
        return bool(self._readable_within(0))

    def send_some(self, data: bytes) -> bytes:
        """Returns what did not fit."""
        try:
            return data[self._socket.send(data) :]
        except _NOT_YET:
            return data

    def receive(self) -> bool:
        """Read what has arrived. False if that is nothing."""
        try:
            data = self._socket.recv(_READ_BYTES)
        except _NOT_YET:
            return False
        if not data:
            raise ConnectionResetError("the connection was closed")
        self._reader.feed(data)
        return True

    def exchange(self, data: bytes, count: int, seconds: float) -> Iterator[Any]:
        rest = self.send_some(data)
        # Not before the write: with many threads, this one may have waited long for the GIL.
        deadline = monotonic() + seconds
        if rest:
            self._socket.settimeout(max(seconds, 0.001))
            try:
                self._socket.sendall(rest)
            except TimeoutError:
                raise NoAnswer() from None
            self._socket.setblocking(False)
        for _ in range(count):
            while (reply := self.next_reply()) is False:
                # A reply that is there counts even if this thread comes to it late.
                left = deadline - monotonic()
                if not self._readable_within(left * 1000 if left > 0 else 0):
                    raise NoAnswer()
                self.receive()
            yield reply
