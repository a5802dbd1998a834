"""How long a request waited in its server, from whatever sign that server and the kernel give."""

from __future__ import annotations

import os
import socket
import struct
import sys
from asyncio import get_running_loop
from contextlib import suppress
from time import monotonic, time
from typing import Any

from .._placement.settings import PROCESS
from .._stores.host.processes import is_emulated

# From linux/tcp.h: on a listener `tcpi_unacked` is its queue, and `tcpi_last_data_recv` is in ms.
_TCP_INFO = struct.Struct("24xI24xI")
# From linux/unix_diag.h: a request for one socket's queue, by its inode.
_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _SHOW_QUEUE, _QUEUE = 4, 20, 0x10, 4
_UNIX_REQUEST = struct.Struct("=IHH8xB3xIIIq")
_LOCAL_PEERS = ("", "127.0.0.1", "::1")


def _tcp_info(sock: Any) -> tuple[int, int]:
    info: tuple[int, int] = _TCP_INFO.unpack(
        sock.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _TCP_INFO.size)
    )
    return info


class Listeners:
    """The connections that wait to be accepted by this process."""

    def __init__(self) -> None:
        self._found: list[tuple[int, int, int]] = []
        self._served_at, self._was_queue, self._seconds_each = 0.0, False, 0.0
        for descriptor in map(int, os.listdir("/proc/self/fd") if _HAS_SIGNS else ()):
            with suppress(OSError), _Borrowed(fileno=descriptor) as sock:
                if sock.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN):
                    self._found.append((descriptor, sock.family, os.fstat(descriptor).st_ino))

    def wait(self, address: Any, accepted: int) -> float:
        """The time that it would take to serve them, and so many that are accepted and wait."""
        queued = accepted
        for descriptor, family, inode in self._found:
            with suppress(OSError, struct.error):
                if family != socket.AF_UNIX:
                    with _Borrowed(fileno=descriptor) as sock:
                        is_own = str(sock.getsockname()[1]) == str(address)
                        queued += _tcp_info(sock)[0] * is_own
                else:
                    queued += _unix_queue(inode)
        self._was_queue = queued > 0
        self._served_at *= self._was_queue
        return queued * self._seconds_each

    def note_served(self) -> None:
        """While there is a queue, the time from one to the next is what each takes."""
        now = monotonic()
        if self._served_at:
            self._seconds_each += (now - self._served_at - self._seconds_each) / 8
        self._served_at = now

    @property
    def exist(self) -> bool:
        return bool(self._found)

    @property
    def had_queue(self) -> bool:
        return self._was_queue


class _Borrowed(socket.socket):
    """On the server's descriptor, which it must leave open and as it is."""

    def __init__(self, fileno: int) -> None:
        # With any default timeout set, the constructor would make the descriptor non-blocking.
        if socket.getdefaulttimeout() is not None and os.get_blocking(fileno):
            raise OSError("the descriptor cannot be borrowed")
        super().__init__(fileno=fileno)

    def close(self) -> None:
        self.detach()


def _unix_queue(inode: int) -> int:
    request = _UNIX_REQUEST.pack(
        _UNIX_REQUEST.size, _SOCK_DIAG_BY_FAMILY, 1, socket.AF_UNIX, 0, inode, _SHOW_QUEUE, -1
    )
    with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as kernel:
        kernel.send(request)
        reply = kernel.recv(256, socket.MSG_DONTWAIT)
    _, kind, queued = struct.unpack_from("=HHI", reply, 32)
    return int(queued) if kind == _QUEUE else 0


class LoopLag:
    """A loop runs what is ready in turns. A request arrived during the turn before its own."""

    def __init__(self) -> None:
        self._turn_began: float | None = None
        self._last_turn = self._last_turn_ended = 0.0

    def wait(self) -> float:
        now = monotonic()
        if self._turn_began is None:
            if now - self._last_turn_ended > max(0.02, self._last_turn / 2):
                self._last_turn = 0.0
            try:
                get_running_loop().call_soon(self._end_turn)
            except RuntimeError:  # Trio.
                return 0.0
            self._turn_began = now
        return max(now - self._turn_began, self._last_turn)

    def _end_turn(self) -> None:
        self._last_turn_ended = monotonic()
        self._last_turn = self._last_turn_ended - (self._turn_began or 0.0)
        self._turn_began = None


_HAS_SIGNS = sys.platform == "linux" and not is_emulated()


def socket_wait(sock: Any) -> float | None:
    """Since the request's last bytes arrived. None unless the socket is TCP's."""
    if sock is None or not _HAS_SIGNS:
        return None
    try:
        if isinstance(sock, int):
            with _Borrowed(fileno=sock) as own:
                return _tcp_info(own)[1] / 1000
        return _tcp_info(sock)[1] / 1000
    except (OSError, ValueError, struct.error):
        return None


def proxy_wait(peer: str, header: str | None) -> float | None:
    """From `X-Request-Start`, if a trusted proxy on this host, so on this clock, sent it."""
    if not header or peer not in _LOCAL_PEERS or not PROCESS.proxies.trusts(peer):
        return None
    with suppress(ValueError):
        start = float(header.strip().removeprefix("t="))
        # Proxies send seconds, milliseconds or microseconds.
        waits = (time() - start / unit for unit in (1, 1e3, 1e6))
        return next((max(0.0, it) for it in waits if -1 < it < 3600), None)
    return None
