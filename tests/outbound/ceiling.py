"""Four processes of threads and tasks against a server that enforces a strict ceiling."""

import asyncio
import multiprocessing
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from math import ceil
from time import monotonic

import httpx

from tidegate import SlidingLog
from tidegate.httpx import AsyncRateLimitTransport, RateLimitTransport

PROCESSES, THREADS, TASKS = 4, 2, 4
PATIENCE = 100


class StrictServer:
    """Accepts at most `limit` arrivals in any `window`, and answers the rest with 429."""

    def __init__(self, limit, window):
        self.limit, self.window = limit, window
        self.accepted = []
        self.refused = 0

    @property
    def share(self):
        """The steady rate over the ceiling, from the time it took to accept each `limit` more."""
        pairs = zip(self.accepted, self.accepted[self.limit :], strict=False)
        gaps = [later - earlier for earlier, later in pairs]
        return self.window * len(gaps) / sum(gaps)

    def answer(self):
        now = monotonic()
        full = len(self.accepted) >= self.limit
        if full and (wait := self.accepted[-self.limit] + self.window - now) > 0:
            self.refused += 1
            return b"HTTP/1.1 429 \r\nRetry-After: %d\r\nContent-Length: 0\r\n\r\n" % ceil(wait)
        self.accepted.append(now)
        return b"HTTP/1.1 200 \r\nContent-Length: 0\r\n\r\n"

    async def talk(self, reader, writer):
        try:
            while await reader.readuntil(b"\r\n\r\n"):
                writer.write(self.answer())
        except (asyncio.IncompleteReadError, ConnectionError):
            writer.close()


def paced(limit, window):
    """The transports of one process: for its threads, and for its tasks."""
    ceiling = SlidingLog(limit, window)
    return RateLimitTransport(ceiling), AsyncRateLimitTransport(ceiling)


def contend(transports, limit, window, windows, *arguments):
    """Run the clients that `transports(limit, window, *arguments)` paces. Returns the server."""
    server = StrictServer(limit, window)
    run_against(server, _client, windows * window, transports, (limit, window, *arguments))
    return server


def run_against(server, client, *arguments):
    """Serve until each process has run `client(url, barrier, *arguments)`."""
    context = multiprocessing.get_context("spawn")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/"
        job = (url, context.Barrier(PROCESSES, timeout=PATIENCE), *arguments)
        clients = [context.Process(target=client, args=job) for _ in range(PROCESSES)]

        async def serve():
            async with await asyncio.start_server(server.talk, sock=listener):
                for client in clients:
                    await asyncio.to_thread(client.join, PATIENCE)

        for client in clients:
            client.start()
        try:
            asyncio.run(serve())
        finally:
            for client in clients:
                client.kill()
                client.join()
    assert [client.exitcode for client in clients] == [0] * PROCESSES


def _client(url, start, seconds, transports, arguments):
    for_threads, for_tasks = transports(*arguments)
    threads = THREADS if for_threads else 0

    def thread(client, end):
        while monotonic() < end:
            client.get(url)

    async def task(client, end):
        while monotonic() < end:
            await client.get(url)

    async def main(client, pool):
        async with httpx.AsyncClient(transport=for_tasks) as tasks:
            start.wait()
            end, loop = monotonic() + seconds, asyncio.get_running_loop()
            await asyncio.gather(
                *(loop.run_in_executor(pool, thread, client, end) for _ in range(threads)),
                *(task(tasks, end) for _ in range(THREADS + TASKS - threads)),
            )

    with ExitStack() as stack:
        client = for_threads and stack.enter_context(httpx.Client(transport=for_threads))
        asyncio.run(main(client, stack.enter_context(ThreadPoolExecutor())))
