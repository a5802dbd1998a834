"""Overload.

A server on one core that can answer about 125 requests a second, with `LoadShedMiddleware`. Poisson
load comes from the other core, and a client gives up after a second. After a second at half load,
the load is on for seven, and the last four count. A figure is the share of 125 a second that was
answered in time. The fixed limit is `Concurrency(8)`, twice the size of the app's pools.
"""

from __future__ import annotations

import os
from asyncio import run
from collections.abc import Iterator, Sequence
from statistics import median
from time import perf_counter
from typing import Any

from tests.support.busy_apps import CAPACITY
from tests.support.servers import serve
from tests.support.traffic import Fate, arrivals, offer
from tidegate import asgi

from .harness import Row

WARM, SETTLE, COUNTED = 1, 3, 4
#: The program, its workers and its arguments.
Server = tuple[str, int, Sequence[str]]
UVLOOP: Server = ("uvicorn", 1, ["--loop", "uvloop"])
OTHERS: dict[str, tuple[Server, bool]] = {
    "uvicorn on asyncio, new connections": (("uvicorn", 1, ["--loop", "asyncio"]), False),
    "uvicorn, two workers": (("uvicorn", 2, []), True),
    "gunicorn, sync": (("gunicorn", 1, []), False),
    "gunicorn, 4 threads": (("gunicorn", 1, ["--threads", "4"]), True),
    "granian": (("granian", 1, []), True),
}
#: The rows of the chart start with this.
CURVE = "Bound by CPU, at "


def fates_of(server: Server, guard: str, schedule: Any, keep: bool = True) -> list[Fate]:
    kind, workers, args = server
    app = "tests.support.busy_apps:" + ("wsgi()" if kind == "gunicorn" else "asgi")
    args = [*args, *["--factory"] * (kind != "gunicorn")]
    launcher, env = ["taskset", "-c", "0"], {"GUARD": guard}
    with serve(kind, app, workers=workers, args=args, env=env, launcher=launcher) as running:
        fates: list[Fate] = offer(running.port, schedule, keep=keep)
        running.process.kill()  # It would work through its backlog first.
    return fates


def loaded(server: Server, guard: str, load: float, *paths: str, keep: bool = True) -> list[Fate]:
    phases = [(WARM, CAPACITY / 2), (SETTLE + COUNTED, load * CAPACITY)]
    fates = fates_of(server, guard, arrivals(phases, paths), keep)
    return [it for it in fates if it.sent >= WARM + SETTLE]


def useful(fates: list[Fate]) -> float:
    return float(100 * sum(it.status == 200 for it in fates) / COUNTED / CAPACITY)


def share(path: str, ours: float, bound: float | None, peers: dict[str, float]) -> Row:
    # With a peer at zero there is no ratio, so the peers are given in words.
    beside = "; ".join(f"{name} {figure:.0f}%" for name, figure in peers.items())
    return Row(f"{path} ({beside})" if peers else path, ours, {}, "%", None, None, bound, True)


def p99(fates: list[Fate]) -> float:
    seconds = sorted(it.seconds for it in fates if it.status == 200) or [1.0]
    return float(1000 * seconds[len(seconds) * 99 // 100])


def rows() -> Iterator[Row]:
    os.sched_setaffinity(0, {1})
    capped: Server = ("uvicorn", 1, [*UVLOOP[2], "--limit-concurrency", "16"])
    for load, bound in ((0.7, None), (1.3, None), (3, 90), (10, 70)):
        peers = {"unprotected": useful(loaded(UVLOOP, "none", load, "/"))}
        if load == 3:
            peers["`--limit-concurrency 16`"] = useful(loaded(capped, "none", load, "/"))
            peers["fixed"] = useful(loaded(UVLOOP, "fixed", load, "/"))
        fates = loaded(UVLOOP, "shed", load, "/")
        yield share(f"{CURVE}{load}x", useful(fates), bound, peers)
        if load == 3:
            yield Row("The same, p99", p99(fates), unit="ms", bound=500)
    for name, path in (("a pool in the app", "/pool"), ("FastAPI's threads", "/threads")):
        peers = {"fixed": useful(loaded(UVLOOP, "fixed", 3, path))}
        fates = loaded(UVLOOP, "shed", 3, path)
        yield share(f"Bound by {name}, at 3x", useful(fates), 90, peers)
        yield Row("The same, p99", p99(fates), unit="ms", bound=500)
    for name, (server, keep) in OTHERS.items():
        fates = loaded(server, "shed", 3, "/", keep=keep)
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
    last = max(it.sent for it in fates if it.status == 503)
    yield Row("From 3x to 0.5x, until refusals end", max(0, last - 4), unit="s", bound=2)
    yield Row("Added to an ASGI request", added_micros(), unit="µs", bound=3)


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
