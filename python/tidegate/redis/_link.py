"""One open connection. redis-py connects and logs in; after that only packed bytes pass."""

from __future__ import annotations

import select
import weakref
from ssl import SSLWantReadError, SSLWantWriteError
from time import monotonic
from typing import TYPE_CHECKING, Any

import hiredis

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from socket import socket

    from ._scripts import Command

_NOT_YET = (BlockingIOError, SSLWantReadError, SSLWantWriteError)
# At least one whole TLS record, so that no data waits where `poll` cannot see it.
_READ_BYTES = 32 * 1024


class NoAnswer(OSError):
    """Not a `TimeoutError`, which a signal handler may raise to end the caller's own work."""

    def __init__(self) -> None:
        super().__init__("no answer in time")


def _watch(sock: socket) -> Callable[[float], list[Any]]:
    """A function that waits up to that many milliseconds for the socket to be readable."""
    if not hasattr(select, "poll"):
        return lambda milliseconds: select.select([sock], [], [], milliseconds / 1000)[0]
    poller = select.poll()
    poller.register(sock, select.POLLIN)
    return poller.poll


class Link:
    """Its socket never blocks, so that it can serve a thread or an event loop."""

    def __init__(self, connection: Any, era: int) -> None:
        """Take over a redis-py connection that is open."""
        #: The `Node.era` in which it was opened.
        self.era = era
        self.close = weakref.finalize(self, connection.disconnect)
        self.close.atexit = False
        self._socket: socket = connection._get_socket()
        self._socket.setblocking(False)
        self.descriptor = self._socket.fileno()
        #: With no command under way, readable means that Redis has closed the connection.
        self.readable_within = _watch(self._socket)
        self._reader = hiredis.Reader()
        #: The next reply that has been received, or False.
        self.next_reply = self._reader.gets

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

    def exchange(self, data: bytes, commands: Iterable[Command], seconds: float) -> None:
        """Send the packed commands, and wait that long for the replies."""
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
        for command in commands:
            while (reply := self.next_reply()) is False:
                # A reply that is there counts even if this thread comes to it late.
                left = deadline - monotonic()
                if not self.readable_within(left * 1000 if left > 0 else 0):
                    raise NoAnswer()
                self.receive()
            command.reply = reply
