"""What every benchmark topic uses: the row it yields, and fair timing.

A topic is a module of this package, listed in `__main__.TOPICS`, with a `rows()` generator. Its
docstring is printed above its table: the first line as the heading, the rest as the method.
"""

from __future__ import annotations

import asyncio
import gc
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from inspect import iscoroutinefunction
from math import inf
from pathlib import Path
from time import perf_counter_ns
from typing import Self

ROOT = Path(__file__).parent.parent
OURS = "tidegate"
FLOOR = "floor"
ASIDE = "aside"

_NANOS_IN = {"ns": 1, "µs": 1_000, "ms": 1_000_000}


@dataclass(frozen=True)
class Row:
    """One path, measured for tidegate and its peers in the same run."""

    path: str
    ours: float
    peers: Mapping[str, float] = field(default_factory=dict)
    unit: str = "ns"
    #: The same path with no limiter's work in it, such as an empty call or a bare socket.
    floor: float | None = None
    #: How many times better than the best peer tidegate should be.
    target: float | None = None
    #: A figure, in `unit`, that `ours` should be no worse than.
    bound: float | None = None
    higher_is_better: bool = False
    #: Whether the row is also drawn in the chart.
    headline: bool = False
    #: Rows with a column are laid out as a grid, a path to a line.
    column: str = ""
    #: A second figure of tidegate's, which a grid shows in brackets.
    aside: float | None = None

    @classmethod
    def timed(
        cls,
        path: str,
        nanos: Mapping[str, float],
        *,
        unit: str = "ns",
        target: float | None = None,
        bound: float | None = None,
        headline: bool = False,
        column: str = "",
    ) -> Self:
        """The row for a `race` among `OURS`, any peers and, optionally, `FLOOR` and `ASIDE`."""
        peers = {name: figure / _NANOS_IN[unit] for name, figure in nanos.items()}
        ours, floor, aside = peers.pop(OURS), peers.pop(FLOOR, None), peers.pop(ASIDE, None)
        return cls(path, ours, peers, unit, floor, target, bound, False, headline, column, aside)

    @property
    def label(self) -> str:
        return f"{self.column}: {self.path}" if self.column else self.path

    @property
    def ranked_peers(self) -> list[tuple[str, float]]:
        """The peers, best first."""
        return sorted(self.peers.items(), key=lambda peer: peer[1], reverse=self.higher_is_better)

    @property
    def ratio(self) -> float | None:
        """How many times better than the best peer tidegate is. Under 1, the peer wins."""
        return self._advantage_over(self.ranked_peers[0][1]) if self.peers else None

    @property
    def missed(self) -> bool:
        """Whether the row falls short of its target or its bound."""
        if self.bound is not None and self._advantage_over(self.bound) < 1:
            return True
        return self.target is not None and self.ratio is not None and self.ratio < self.target

    def _advantage_over(self, other: float) -> float:
        if other == self.ours:
            return 1
        more, less = (self.ours, other) if self.higher_is_better else (other, self.ours)
        return more / less if less > 0 else inf


def race(
    contenders: Mapping[str, Callable[[], object]], calls: int | Mapping[str, int], rounds: int = 9
) -> dict[str, float]:
    """Nanoseconds a call for each contender: the best of `rounds`, after one to warm up.

    A contender is a function or coroutine function that makes `calls` calls; a mapping lets a slow
    one make fewer. They take turns, so that a busy spell on the machine falls on all alike.
    Coroutine functions run on one event loop.
    """
    best = dict.fromkeys(contenders, inf)
    with asyncio.Runner() as loop:
        for round_ in range(rounds + 1):
            for name, contender in contenders.items():
                nanos = _time(contender, loop) / (calls if isinstance(calls, int) else calls[name])
                if round_:
                    best[name] = min(best[name], nanos)
    return best


@contextmanager
def pinned(server_pid: int, *, together: bool = False) -> Iterator[None]:
    """Keep this process and a server on a core each, or on one.

    Waking another core can take longer than all the rest of a round trip, so a scheduler that is
    free to choose decides the race.
    """
    before = {pid: os.sched_getaffinity(pid) for pid in (0, server_pid)}
    cores = before[0] | before[server_pid]
    os.sched_setaffinity(0, {min(cores)})
    os.sched_setaffinity(server_pid, {min(cores) if together else max(cores)})
    try:
        yield
    finally:
        for pid, allowed in before.items():
            os.sched_setaffinity(pid, allowed)


def _time(contender: Callable[[], object], loop: asyncio.Runner) -> int:
    # As in `timeit`: otherwise one contender's garbage is collected on another's time.
    gc.disable()
    try:
        started = perf_counter_ns()
        if iscoroutinefunction(contender):
            loop.run(contender())
        else:
            contender()
        return perf_counter_ns() - started
    finally:
        gc.enable()
