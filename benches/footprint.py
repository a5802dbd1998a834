"""Memory, pauses and import time.

For memory and pauses, a fresh process gives a million keys one call each. Memory is anonymous pages
plus the space that shared segments reserve. The longest call is the least of three runs.
"""

from __future__ import annotations

import gc
import multiprocessing
import os
import re
import subprocess
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter_ns
from uuid import uuid4

from .contenders import EVERYDAY, deciders
from .harness import OURS, Row
from .interfaces import TRY

KEYS = 10**6

_TIMED = "from time import perf_counter_ns as now; start = now(); {}; print(now() - start)"


def decider(kind: str, name: str) -> Callable[[str], object]:
    # Processes of one run are one server, so only a name of its own gets an empty table.
    entry = TRY.entry(kind, {"name": uuid4().hex}) if name == OURS else deciders(kind)[name]
    decide = eval(f"lambda key: {entry.statement}", {"it": entry.make(EVERYDAY)})
    decide("the first call sets up")
    return decide


def bytes_in_use() -> int:
    anonymous = re.search(r"RssAnon:\s+(\d+) kB", Path("/proc/self/status").read_text())
    files = {}
    for descriptor in os.listdir("/proc/self/fd"):
        with suppress(OSError):  # The listing's own descriptor is closed by now.
            status = os.fstat(int(descriptor))
            files[status.st_dev, status.st_ino] = status.st_blocks * 512
    return int(anonymous[1]) * 1024 + sum(files.values())


def bytes_a_key(kind: str, name: str) -> float:
    decide = decider(kind, name)
    before = bytes_in_use()
    for number in range(KEYS):
        decide(f"user:{number}")
    return (bytes_in_use() - before) / KEYS


def longest_call(kind: str, name: str) -> float:
    decide = decider(kind, name)
    gc.disable()
    longest = 0
    for number in range(KEYS):
        key = f"user:{number}"
        started = perf_counter_ns()
        decide(key)
        longest = max(longest, perf_counter_ns() - started)
    return longest


def least(measure: Callable[[str, str], float], kind: str, runs: int) -> dict[str, float]:
    """The least figure for tidegate and for each peer, a new process for every run."""
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn, max_tasks_per_child=1) as pool:
        return {
            name: min(pool.submit(measure, kind, name).result() for _ in range(runs))
            for name in (OURS, *deciders(kind))
        }


def start_up_nanos(programs: dict[str, str]) -> dict[str, float]:
    """The best of several new interpreters, with every module's bytecode cached."""
    with TemporaryDirectory() as cache:
        python = [sys.executable, "-E", "-X", f"pycache_prefix={cache}", "-c"]
        runs = [
            {
                name: int(subprocess.check_output([*python, _TIMED.format(program)]))
                for name, program in programs.items()
            }
            for _ in range(9)
        ]
    return {name: min(run[name] for run in runs) for name in programs}


def rows() -> Iterator[Row]:
    for kind in ("TokenBucket", "SlidingLog", "Concurrency"):
        peers = least(bytes_a_key, kind, runs=1)
        yield Row(f"Memory a key, `{kind}`", peers.pop(OURS), peers, "B", target=2)
    for kind in ("TokenBucket", "SlidingLog"):
        path = f"Longest call as the table grows, `{kind}`"
        yield Row.timed(path, least(longest_call, kind, runs=3), unit="ms", bound=1)
    imports = {OURS: "import tidegate", "limits": "import limits"}
    yield Row.timed("Import", start_up_nanos(imports), unit="ms", target=5)
    first_decisions = {
        OURS: "import tidegate; tidegate.Limiter.parse('1/s').try_acquire()",
        "limits": "import limits; limits.strategies.MovingWindowRateLimiter("
        "limits.storage.MemoryStorage()).hit(limits.parse('1/second'))",
    }
    yield Row.timed("Import and first decision", start_up_nanos(first_decisions), unit="ms")
