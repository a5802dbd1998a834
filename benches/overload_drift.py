"""Ten minutes of overload.

Two servers as above, one bound by CPU and one by a pool, are each offered 1.3x for ten minutes.
They run at the same time, and the second shares its core with the load. A figure compares the last
minute with the first that follows ten seconds of settling.
"""

from __future__ import annotations

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from tests.support.busy_apps import CAPACITY
from tests.support.traffic import Fate

from .harness import Row
from .overload import WARM, Way, loaded, p99, served, serving, share, use_the_other_core

SETTLE, SECONDS = 10, 600


def minutes(way: Way, path: str) -> tuple[list[Fate], list[Fate]]:
    with serving(way, "shed") as port:
        fates = loaded(port, way, 1.3 * CAPACITY, path, settle=SETTLE, counted=SECONDS - SETTLE)
    first = [it for it in fates if it.sent < WARM + SETTLE + 60]
    return first, [it for it in fates if it.sent >= WARM + SECONDS - 60]


def rows() -> Iterator[Row]:
    use_the_other_core()
    with ThreadPoolExecutor() as pool:
        runs = {
            "CPU": pool.submit(minutes, Way(keep=False), "/"),
            "a pool": pool.submit(minutes, Way(core=1), "/pool"),
        }
    for name, run in runs.items():
        first, last = run.result()
        yield share(
            f"Bound by {name}, answered in time", 100 * served(last) / served(first), 95, {}
        )
        yield Row("The same, p99", p99(last) / p99(first), unit="x", bound=1.25)
