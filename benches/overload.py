"""Overload.

A server on one core, with `LoadShedMiddleware`, whose app takes 8 ms a request. Its capacity is
taken as 125 a second, though the server's own work leaves a little less. Poisson load comes from
the other core, and a client gives up after a second. After a second at half load, the load is on
for seven, and the last four count. A figure is the share of capacity that was answered in time.
Unless a row says otherwise, the server is one uvicorn worker on uvloop. The rows bound by CPU use a
new connection for each request. The fixed limit is `Concurrency(8)`, twice the app's pools.
"""

from __future__ import annotations

import os
from asyncio import Semaphore, gather, run, sleep
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from statistics import mean, median
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any

from tests.support.busy_apps import CAPACITY
from tests.support.servers import nginx, serve
from tests.support.traffic import Fate, arrivals, offer
from tidegate import AdaptiveConcurrency, asgi

from .chart import CURVE
from .harness import Row

WARM, SETTLE, COUNTED = 1, 3, 4
#: The program, its workers and its arguments.
Server = tuple[str, int, Sequence[str]]
UVLOOP: Server = ("uvicorn", 1, ["--loop", "uvloop"])
GUNICORN: Server = ("gunicorn", 1, [])
OTHERS: dict[str, tuple[Server, dict[str, Any]]] = {
    "uvicorn on asyncio, new connections": (("uvicorn", 1, ["--loop", "asyncio"]), {"keep": False}),
    "uvicorn, two workers": (("uvicorn", 2, []), {}),
    "uvicorn behind nginx": (UVLOOP, {"proxy": "TCP"}),
    "gunicorn, sync": (GUNICORN, {}),
    "gunicorn behind nginx, over a unix socket": (GUNICORN, {"proxy": "a unix socket"}),
    "gunicorn, 4 threads": (("gunicorn", 1, ["--threads", "4"]), {}),
    "granian": (("granian", 1, []), {}),
}


def fates_of(
    server: Server, guard: str, schedule: Any, keep: bool = True, proxy: str = ""
) -> list[Fate]:
    kind, workers, args = server
    app = "tests.support.busy_apps:" + ("wsgi()" if kind == "gunicorn" else "asgi")
    args = [*args, *["--factory"] * (kind != "gunicorn")]
    launcher, env = ["taskset", "-c", "0"], {"GUARD": guard}
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory()))
        folder.chmod(0o755)
        args += ["--bind", f"unix:{folder}/app"] * (proxy == "a unix socket")
        running = front = stack.enter_context(
            serve(kind, app, workers=workers, args=args, env=env, launcher=launcher)
        )
        if proxy:
            upstream = running.url if proxy == "TCP" else f"http://unix:{folder}/app"
            front = stack.enter_context(nginx(folder, upstream))
        fates: list[Fate] = offer(front.port, schedule, keep=keep)
        running.process.kill()  # It would work through its backlog first.
    return fates


def loaded(server: Server, guard: str, load: float, *paths: str, **way: Any) -> list[Fate]:
    phases = [(WARM, CAPACITY / 2), (SETTLE + COUNTED, load * CAPACITY)]
    fates = fates_of(server, guard, arrivals(phases, paths), **way)
    return [it for it in fates if it.sent >= WARM + SETTLE]


def useful(fates: list[Fate]) -> float:
    return float(100 * sum(it.status == 200 for it in fates) / COUNTED / CAPACITY)


def share(path: str, ours: float, bound: float | None, peers: dict[str, float]) -> Row:
    return Row(path, ours, peers, "%", bound=bound, higher_is_better=True)


def p99(fates: list[Fate]) -> float:
    seconds = sorted(it.seconds for it in fates if it.status == 200) or [1.0]
    return float(1000 * seconds[len(seconds) * 99 // 100])


def rows() -> Iterator[Row]:
    os.sched_setaffinity(0, {1})
    capped: Server = ("uvicorn", 1, [*UVLOOP[2], "--limit-concurrency", "16"])
    for load, bound in ((0.7, None), (1.3, None), (3, 90), (10, 70)):
        peers = {"unprotected": useful(loaded(UVLOOP, "none", load, "/", keep=False))}
        if load == 3:
            peers["`--limit-concurrency 16`"] = useful(loaded(capped, "none", 3, "/", keep=False))
            peers["fixed"] = useful(loaded(UVLOOP, "fixed", 3, "/", keep=False))
        fates = loaded(UVLOOP, "shed", load, "/", keep=False)
        yield share(f"{CURVE}{load}x", useful(fates), bound, peers)
        if load == 3:
            yield Row("The same, p99", p99(fates), unit="ms", bound=500)
    peers = {"unprotected": useful(loaded(UVLOOP, "none", 3, "/"))}
    yield share("Kept connections, at 3x", useful(loaded(UVLOOP, "shed", 3, "/")), 90, peers)
    for name, path in (("a pool in the app", "/pool"), ("FastAPI's threads", "/threads")):
        peers = {"fixed": useful(loaded(UVLOOP, "fixed", 3, path))}
        fates = loaded(UVLOOP, "shed", 3, path)
        yield share(f"Bound by {name}, at 3x", useful(fates), 90, peers)
        yield Row("The same, p99", p99(fates), unit="ms", bound=500)
    for name, (server, way) in OTHERS.items():
        fates = loaded(server, "shed", 3, "/", **way)
        yield share(f"{name}, at 3x", useful(fates), 90, {})
        yield Row("The same, p99", p99(fates), unit="ms", bound=500)
    paid = [it for it in loaded(UVLOOP, "shed", 3, *"////", "/pay") if it.path == "/pay"]
    served = 100 * sum(it.status == 200 for it in paid) / len(paid)
    yield share("At 3x, served of the fifth with priority", served, 99, {})
    phases = [(2, 0.7 * CAPACITY), (0.05, 10 * CAPACITY), (7, 0.7 * CAPACITY)]
    fates = fates_of(UVLOOP, "shed", [*arrivals(phases), (5, "/stall")])
    refused = sum(it.status == 503 for it in fates)
    yield Row("Refused at 0.7x, with a cold start, a burst and a stall", refused, unit="", bound=0)
    fates = fates_of(UVLOOP, "shed", arrivals([(4, 3 * CAPACITY), (3, CAPACITY / 2)]))
    last = max(it.sent for it in fates if it.status != 200)
    yield Row("From 3x to 0.5x, until all are served", max(0, last - 4), unit="s", bound=2)
    yield from adaptive_rows()
    yield Row("Added to an ASGI request", added_micros(), unit="µs", bound=3)


def adaptive_rows() -> Iterator[Row]:
    """200 tasks call a dependency that takes 20 ms, and whose 16 places become 8 and then 32."""
    limiter, seconds = AdaptiveConcurrency(), 0.02

    async def phase(places: int) -> list[float]:
        dependency, began, latencies = Semaphore(places), perf_counter(), []

        async def call() -> None:
            while perf_counter() - began < SETTLE + COUNTED:
                async with limiter:
                    sent = perf_counter()
                    async with dependency:
                        await sleep(seconds)
                if 0 < perf_counter() - began - SETTLE < COUNTED:
                    latencies.append(perf_counter() - sent)

        await gather(*(call() for _ in range(200)))
        return latencies

    run(phase(16))
    for change, places in (("halves", 8), ("then grows fourfold", 32)):
        latencies = run(phase(places))
        used = 100 * len(latencies) / COUNTED * seconds / places
        yield share(f"`AdaptiveConcurrency`, used of a capacity that {change}", used, 90, {})
        yield Row("The same, latency over unloaded", mean(latencies) / seconds, unit="x", bound=2)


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
