"""Overload.

A server on one core, with `LoadShedMiddleware`, whose app takes 8 ms a request. Its capacity is the
rate at which it answers four clients that call in a loop, with no guard. Poisson load comes from
the other core, and a client gives up after a second. After a second at half load, the load is on
for seven, and the last four count. A figure is the share of capacity that was answered in time. At
3x, peers get the load for four seconds, and the last two count. `fixed` is `Concurrency(2)`, or 8
before a pool of 4. Unless a row says otherwise, the server is one uvicorn worker on uvloop, and
connections are new in rows bound by CPU and kept in the rest. nginx opens a new one for each
request.
"""

from __future__ import annotations

import os
import resource
from asyncio import Semaphore, gather, run, sleep
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from http.client import HTTPConnection
from itertools import product
from pathlib import Path
from statistics import mean, median
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any, NamedTuple

from tests.support.busy_apps import CAPACITY, POOL
from tests.support.servers import nginx, serve
from tests.support.traffic import STREAM, UNFINISHED_UPLOAD, Fate, arrivals, lingering, offer
from tidegate import AdaptiveConcurrency, asgi

from .chart import CURVE
from .harness import Row

WARM, SETTLE, COUNTED = 1, 3, 4
UNIX = "a unix socket"


class Way(NamedTuple):
    program: str = "uvicorn"
    args: Sequence[str] = ("--loop", "uvloop")
    workers: int = 1
    keep: bool = True
    proxy: str = ""
    core: int = 0


SERVERS = {
    "uvicorn on uvloop": Way(),
    "uvicorn on asyncio": Way(args=("--loop", "asyncio")),
    "gunicorn, sync": Way("gunicorn", ()),
    "gunicorn, 4 threads": Way("gunicorn", ("--threads", "4")),
    "granian": Way("granian", ()),
}
SET_UPS: dict[str, dict[str, Any]] = {
    "new connections": {"keep": False},
    "kept connections": {},
    "two workers": {"workers": 2},
    "nginx over TCP": {"proxy": "TCP"},
    f"nginx over {UNIX}": {"proxy": UNIX},
}


@contextmanager
def serving(way: Way, guard: str) -> Iterator[int]:
    is_wsgi = way.program == "gunicorn"
    app = "tests.support.busy_apps:" + ("wsgi()" if is_wsgi else "asgi")
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory()))
        folder.chmod(0o755)
        path = folder / "app" if way.proxy == UNIX else None
        running = front = stack.enter_context(
            serve(
                way.program,
                app,
                workers=way.workers,
                args=[*way.args, *["--factory"] * (not is_wsgi)],
                env={"GUARD": guard},
                launcher=["taskset", "-c", str(way.core)],
                unix_socket=path,
            )
        )
        if way.proxy:
            front = stack.enter_context(
                nginx(folder, f"http://unix:{path}" if path else running.url)
            )
        yield front.port
        running.process.kill()  # It would work through its backlog first.


def capacity_at(port: int, way: Way, path: str) -> float:
    def call_until(end: float) -> int:
        connection, answers = HTTPConnection("127.0.0.1", port), 0
        while perf_counter() < end:
            connection.request("GET", path, headers={} if way.keep else {"Connection": "close"})
            connection.getresponse().read()
            answers += 1
        connection.close()
        return answers

    with ThreadPoolExecutor(2 * POOL) as pool:
        for seconds in (0.3, 1.5):  # The first warms it up.
            began = perf_counter()
            clients = POOL if path == "/" else 2 * POOL
            answers = sum(pool.map(call_until, [began + seconds] * clients))
    return answers / (perf_counter() - began)


def loaded(
    port: int, way: Way, rate: float, *paths: str, settle: int = SETTLE, counted: int = COUNTED
) -> list[Fate]:
    phases = [(WARM, CAPACITY / 2), (settle + counted, rate)]
    fates = offer(port, arrivals(phases, paths), keep=way.keep)
    return [it for it in fates if it.sent >= WARM + settle]


def served(fates: list[Fate]) -> int:
    return sum(it.status == 200 for it in fates)


def share(path: str, ours: float, bound: float | None, peers: dict[str, float]) -> Row:
    return Row(path, ours, peers, "%", bound=bound, higher_is_better=True)


def p99(fates: list[Fate]) -> float:
    seconds = sorted(it.seconds for it in fates if it.status == 200) or [1.0]
    return float(1000 * seconds[len(seconds) * 99 // 100])


def compared(
    title: str, way: Way, load: float, bound: float | None, path: str = "/"
) -> tuple[Row, float]:
    """The row, and tidegate's p99."""
    guards = {"unprotected": (way, "none")}
    if load == 3:
        guards["fixed"] = way, str(2 if path == "/" else 2 * POOL)
    if load == 3 and way.program == "uvicorn":
        capped = way._replace(args=[*way.args, "--limit-concurrency", "16"])
        guards["`--limit-concurrency 16`"] = capped, "none"
    peers, capacity = {}, 0.0
    for name, (server, guard) in guards.items():
        with serving(server, guard) as port:
            capacity = capacity or capacity_at(port, way, path)
            settle, counted = (2, 2) if load == 3 else (SETTLE, COUNTED)
            fates = loaded(port, way, load * capacity, path, settle=settle, counted=counted)
            peers[name] = 100 * served(fates) / counted / capacity
    with serving(way, "shed") as port:
        fates = loaded(port, way, load * capacity, path)
    return share(title, 100 * served(fates) / COUNTED / capacity, bound, peers), p99(fates)


def overloaded_rows() -> Iterator[Row]:
    for load, bound in ((0.7, None), (1.3, None), (3, 90), (10, 70)):
        yield compared(f"{CURVE}{load}x", Way(keep=False), load, bound)[0]
    cases = [
        (f"bound by {name}", Way(), path)
        for name, path in (("a pool in the app", "/pool"), ("FastAPI's threads", "/threads"))
    ]
    cases += [
        (f"{server}, {set_up}", SERVERS[server]._replace(**SET_UPS[set_up]), "/")
        for server, set_up in product(SERVERS, SET_UPS)
        if (server, set_up) != ("gunicorn, sync", "kept connections")  # It keeps none.
    ]
    slowest = 0.0
    for title, way, path in cases:
        row, millis = compared(f"At 3x, {title}", way, 3, 90, path)
        slowest = max(slowest, millis)
        yield row
    yield Row("The worst p99 of those at 3x", slowest, unit="ms", bound=500)


def priority_rows() -> Iterator[Row]:
    for name, keep in (("new", False), ("kept", True)):
        with serving(way := Way(keep=keep), "shed") as port:
            paid = [it for it in loaded(port, way, 3 * CAPACITY, *"////", "/pay") if it.path != "/"]
        title = f"At 3x on {name} connections, served of the fifth with priority"
        yield share(title, 100 * served(paid) / len(paid), 99, {})


def healthy_rows() -> Iterator[Row]:
    def refused(title: str, schedule: Any, idlers: Sequence[bytes] = (), bound: float = 0) -> Row:
        with serving(Way(), "shed") as port, lingering(port, idlers):
            fates = offer(port, schedule)
        percent = 100 * sum(it.status == 503 for it in fates) / len(fates)
        return Row(f"Refused at 0.7x, {title}", percent, unit="%", bound=bound)

    rate = 0.7 * CAPACITY
    bursty = arrivals([(2, rate), (0.05, 10 * CAPACITY), (7, rate)])
    yield refused("with a cold start, a burst and a stall", [*bursty, (5, "/stall")])
    mixed = ["/compute/5"] * 19 + ["/compute/500"]
    yield refused("95% at 5 ms and 5% at 500", arrivals([(45, 0.7 / 0.03)], mixed), bound=0.1)
    slower = [(at, f"/dependency/{30 if at < 3 else 600}") for at, _ in arrivals([(8, rate)])]
    yield refused("as a dependency goes from 30 ms to 600", slower)
    idlers = [STREAM, b"", UNFINISHED_UPLOAD] * 1000
    title = "beside 1,000 each of idle streams, sockets and uploads"
    yield refused(title, arrivals([(6, rate)], ["/pool"]), idlers)


def step_rows() -> Iterator[Row]:
    with serving(Way(), "shed") as port:
        phases = [(2, CAPACITY / 2), (5, 3 * CAPACITY), (3, CAPACITY / 2)]
        fates = offer(port, arrivals(phases), keep=False)
    late = [it.sent for it in fates if it.status != 503 and it.seconds > 0.5]
    yield Row("From 0.5x to 3x, until none is late", max(late, default=2) - 2, unit="s", bound=3)
    last = max(it.sent for it in fates if it.status != 200)
    yield Row("And back, until all are served", max(0, last - 7), unit="s", bound=2)


def use_the_other_core() -> None:
    os.sched_setaffinity(0, {1})
    resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)


def rows() -> Iterator[Row]:
    use_the_other_core()
    for rows_of in (overloaded_rows, priority_rows, step_rows, healthy_rows, adaptive_rows):
        yield from rows_of()
    yield Row("Added to an ASGI request", added_micros(), unit="µs", bound=3)


def adaptive_rows() -> Iterator[Row]:
    """200 tasks call a dependency that takes 20 ms, and whose 16 places become 8 and then 16."""
    limiter = AdaptiveConcurrency()

    async def phase(places: int) -> tuple[list[float], list[float]]:
        dependency, began, latencies, works = Semaphore(places), perf_counter(), [], []

        async def call() -> None:
            while perf_counter() - began < SETTLE + COUNTED:
                async with limiter:
                    sent = perf_counter()
                    async with dependency:
                        taken = perf_counter()
                        await sleep(0.02)
                        work = perf_counter() - taken
                if 0 < perf_counter() - began - SETTLE < COUNTED:
                    latencies.append(perf_counter() - sent)
                    works.append(work)

        await gather(*(call() for _ in range(200)))
        return latencies, works

    run(phase(16))
    for change, places in (("halves", 8), ("then doubles", 16)):
        latencies, works = run(phase(places))
        used = 100 * sum(works) / COUNTED / places
        yield share(f"`AdaptiveConcurrency`, used of a capacity that {change}", used, 90, {})
        yield Row(
            "The same, latency over unloaded", mean(latencies) / mean(works), unit="x", bound=2
        )


def added_micros() -> float:
    async def app(scope: Any, receive: Any, send: Any) -> None:
        await send({"type": "http.response.start", "status": 200})
        await send({"type": "http.response.body"})

    async def ignore(message: Any = None) -> None: ...

    async def time_of(app: Any) -> float:
        scope, began = {"type": "http", "path": "/items/7", "headers": []}, perf_counter()
        for _ in range(20_000):
            await app(scope, ignore, ignore)
        return (perf_counter() - began) / 20_000 * 1e6

    guarded = asgi.LoadShedMiddleware(app)
    return median(run(time_of(guarded)) - run(time_of(app)) for _ in range(9))
