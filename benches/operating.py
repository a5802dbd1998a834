"""Operating.

The first rows are `try_acquire` on 10,000 keys with that in force, over the same limit with nothing
set. Every row of this page already includes the sampling for `top`. The log has ten million lines
of the combined format from 100,000 clients, and GoAccess makes only its report by host.
"""

from __future__ import annotations

import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import tidegate
from tidegate.admin import Admin, connect

from .contenders import HOUR, PASSES, PLENTY, shared
from .harness import Row, race
from .loops import loop, short_strings

LINES, CLIENTS, FLOOD = 10_000_000, 100_000, 40_000_000
PANELS = """VISITORS REQUESTS REQUESTS_STATIC NOT_FOUND OS BROWSERS VISIT_TIMES VIRTUAL_HOSTS
REFERRERS REFERRING_SITES KEYPHRASES STATUS_CODES REMOTE_USER CACHE_STATUS GEO_LOCATION"""
RATE = f"{PLENTY}/hour"
CHANGES: dict[str, Callable[[Admin], object]] = {
    "Overrides for 100 other keys": lambda it: [it.set("bench", RATE, key=n) for n in range(100)],
    "An override for every key": lambda it: it.set("bench", RATE),
    "The same with `--for`": lambda it: it.set("bench", RATE, duration="1h"),
}


def overrides() -> Iterator[Row]:
    contenders = {}
    for path, change in {"": None, **CHANGES}.items():
        limiter = tidegate.FixedWindow(PLENTY, HOUR, **(scope := shared()))
        limiter.peek()
        if change:
            change(connect(scope["store"]))
        contenders[path] = loop("it.try_acquire(key)", [short_strings(10_000) * PASSES], it=limiter)
    nanos = race(contenders, 10_000 * PASSES, 60)
    for path in CHANGES:
        yield Row(path, nanos[path] / nanos[""], unit="x", bound=1.05)


def flood() -> Row:
    store = tidegate.MemoryStore(max_keys=100_000)
    limiter = tidegate.FixedWindow(PLENTY, HOUR, name="flood", store=store)
    heavy = [f"heavy {number}" for number in range(10)]
    for start in range(0, FLOOD, 10_000):
        limiter.try_acquire_many([*range(start, start + 10_000), *heavy * 112])
    found = {it.key for it in connect(store).top()[:10]}
    path = "`top` finds, of 10 keys with 1% each among 40 million"
    return Row(path, len(found.intersection(heavy)), unit="", bound=10, higher_is_better=True)


def write_log(path: Path) -> None:
    chance, a_second = random.Random(0), 500
    clients = [".".join(map(str, chance.randbytes(4))) for _ in range(CLIENTS)]
    clients += clients[:10] * 1000
    rest = (
        'HTTP/1.1" 200 5123 "https://shop.example/" "Mozilla/5.0 (X11; Linux x86_64) Firefox/140.0"'
    )
    with path.open("w") as log:
        for second in range(LINES // a_second):
            when = time.strftime("%d/%b/%Y:%H:%M:%S +0000", time.gmtime(1_800_000_000 + second))
            log.writelines(
                f'{client} - - [{when}] "GET /items/{number} {rest}\n'
                for number, client in enumerate(chance.choices(clients, k=a_second))
            )


def seconds_of(*command: object) -> float:
    started = time.monotonic()
    subprocess.run([*map(str, command)], stdout=subprocess.DEVNULL, check=True)
    return time.monotonic() - started


def replay() -> Row:
    with tempfile.TemporaryDirectory() as folder:
        write_log(log := Path(folder, "access.log"))
        ours = seconds_of(sys.executable, "-m", "tidegate", "replay", log, "--limit", "100/minute")
        options = ["--log-format=COMBINED", "--no-progress", "-o", Path(folder, "report.json")]
        options += [f"--ignore-panel={it}" for it in PANELS.split()]
        theirs = seconds_of("goaccess", log, *options)
    return Row("`replay` of one limit", ours, {"GoAccess": theirs}, "s", target=2)


def rows() -> Iterator[Row]:
    yield from (*overrides(), flood(), replay())
