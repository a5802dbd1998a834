"""Threads and processes.

Two workers' throughput is given over one worker's, and its floor is that of workers that share
nothing. Beside a busy thread every call shares the GIL, and a peer that releases it for each
decision can wait a whole switch interval to get it back. On a virtual machine the two-worker
figures vary from run to run, with how far apart the host has put the cores.
"""

from __future__ import annotations

import json
import multiprocessing
import subprocess
import threading
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager

from .contenders import PLENTY, deciders, shared
from .harness import FLOOR, OURS, ROOT, Row, race
from .interfaces import TRY
from .loops import loop, short_strings
from .scaling import speed_ups

FREE_THREADED_PYTHON = ROOT / ".venv-3.14t" / "bin" / "python"


@contextmanager
def busy_thread() -> Iterator[None]:
    stop = threading.Event()

    def spin() -> None:
        while not stop.is_set():
            pass

    thread = threading.Thread(target=spin)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def beside_busy_thread(kind: str) -> Row:
    # Each round must outlast many switch intervals.
    keys = short_strings(10_000) * 100
    entries = {OURS: TRY.entry(kind, shared()), **deciders(kind)}
    calls = {name: 2_000 if name == "rust-py-rate-limit" else len(keys) for name in entries}
    contenders = {
        name: loop(statement, [keys[: calls[name]]], it=make(PLENTY))
        for name, (statement, make) in entries.items()
    }
    with busy_thread():
        return Row.timed(f"Beside a busy thread, `{kind}`", race(contenders, calls, 3), target=2)


def scaling_rows(workers: str, figures: dict[str, float]) -> Iterator[Row]:
    floor = figures.pop(FLOOR)
    for path, figure in figures.items():
        bound = None if "hot" in path else 1.8
        yield Row(
            f"{workers}, {path}", figure, unit="x", floor=floor, bound=bound, higher_is_better=True
        )


def rows() -> Iterator[Row]:
    yield from map(beside_busy_thread, ("TokenBucket", "SlidingLog"))
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as processes:
        yield from scaling_rows("Two processes", speed_ups(processes))
    if FREE_THREADED_PYTHON.exists():
        output = subprocess.check_output([FREE_THREADED_PYTHON, "-m", "benches.scaling"], cwd=ROOT)
        yield from scaling_rows("Two threads on 3.14t", json.loads(output))
