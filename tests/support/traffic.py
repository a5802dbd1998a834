"""Open-loop load on loopback: requests come when due, and give up after a second."""

import asyncio
import random
import socket
from contextlib import ExitStack, contextmanager
from time import monotonic
from typing import NamedTuple

PATIENCE = 1.0
STREAM = b"GET /stream HTTP/1.1\r\nHost: localhost\r\n\r\n"
UNFINISHED_UPLOAD = b"POST /pool HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n."


class Fate(NamedTuple):
    sent: float
    path: str
    #: 0 if the client gave up.
    status: int
    seconds: float


def arrivals(phases, paths=("/",), seed=1):
    """Seeded Poisson (time, path) pairs, for each (seconds, requests a second) in turn."""
    chance, end, found = random.Random(seed), 0.0, []
    for seconds, rate in phases:
        time, end = end, end + seconds
        while (time := time + chance.expovariate(rate)) < end:
            found.append((time, chance.choice(paths)))
    return found


def offer(port, schedule, *, keep=True, headers=""):
    """Each request's `Fate`. With `keep`, a connection that is idle is used again."""
    return asyncio.run(_offer(port, schedule, keep, headers))


@contextmanager
def lingering(port, requests):
    """Sends each on a connection of its own, which then stays open and unread."""
    with ExitStack() as stack:
        for request in requests:
            stack.enter_context(socket.create_connection(("127.0.0.1", port))).sendall(request)
        yield


async def _offer(port, schedule, keep, headers):
    idle, began = [], monotonic()

    async def ask(time, path):
        sent, status, writer = monotonic(), 0, None
        try:
            async with asyncio.timeout(PATIENCE):
                reader, writer = idle.pop() if idle else (None, None)
                if writer is None or reader.at_eof():
                    writer and writer.close()
                    reader, writer = await asyncio.open_connection("127.0.0.1", port)
                writer.write(f"GET {path} HTTP/1.1\r\nHost: localhost\r\n{headers}\r\n".encode())
                head = (await reader.readuntil(b"\r\n\r\n")).lower()
                await reader.readexactly(int(head.split(b"content-length:")[1].split()[0]))
                status = int(head[9:12])
                if keep and b"connection: close" not in head:
                    idle.append((reader, writer))
                    writer = None
        except (OSError, EOFError):
            pass
        finally:
            writer and writer.close()
        return Fate(time, path, status, monotonic() - sent)

    tasks = []
    for time, path in sorted(schedule):
        await asyncio.sleep(began + time - monotonic())
        tasks.append(asyncio.create_task(ask(time, path)))
    fates = await asyncio.gather(*tasks)
    for _, writer in idle:
        writer.close()
    return fates
