"""`replay`: gives access logs to `src/replay`, and puts its findings into words."""

from __future__ import annotations

import gzip
import os
import sys
import zlib
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from datetime import UTC, datetime
from importlib.util import find_spec
from math import floor, log10
from typing import Any, NamedTuple

from .._limiters.rates import parse_rates
from .._native import Policy, Replay
from .._operating.keys import printable, shown
from ..admin import AdminError, BadRequest

_CHUNK_BYTES = 1 << 20
_GZIP = b"\x1f\x8b"
#: A suggestion lets through this share of the minutes in which a client was active.
_SHARES = (0.9, 0.99, 0.999, 1)


class Client(NamedTuple):
    client: str
    refused: int
    first: str
    last: str


class Trial(NamedTuple):
    limit: str
    refused: int
    clients_refused: int
    #: The most refused.
    clients: list[Client]
    #: Refusals in equal spans, from the start of the logs to their end.
    timeline: list[int]


class Replayed(NamedTuple):
    requests: int
    skipped: int
    skipped_examples: list[str]
    other_paths: int
    start: str
    end: str
    limits: list[Trial]


def replay(given: Namespace) -> Replayed:
    paths = [path for paths in given.path for path in paths.split(",")]
    try:
        limits = {text.strip(): parse_rates(text) for text in given.limit or ()}
        logs = Replay(given.key, paths, given.time_format)
    except ValueError as error:
        raise BadRequest(str(error)) from None
    if not given.files and sys.stdin.isatty():
        raise BadRequest("name a log file, or pipe one in")
    try:
        with _progress(given.files) as advance:
            examples = [it for file in given.files or ["-"] for it in _read(logs, file, advance)]
        requests, skipped, other_paths, keyed, start, end = logs.totals()
        if not requests:
            why = f"no request is to {', '.join(paths)}" if other_paths else "found no request"
            raise AdminError("\n  ".join([why, *examples[:3]]))
        if not keyed:
            raise BadRequest(f"no request in these logs has the key {given.key!r}")
        limits = limits or _suggested(logs.busy_minutes())
        found = logs.run([*limits.values()])
    except OSError as error:
        raise AdminError(f"cannot sort the requests in the temporary folder: {error}") from None
    trials = [
        Trial(text, refused, count, [*map(_client, clients)], timeline)
        for text, (refused, count, clients, timeline) in zip(limits, found, strict=True)
    ]
    return Replayed(requests, skipped, examples[:5], other_paths, _time(start), _time(end), trials)


def _read(logs: Replay, path: str, advance: Callable[[int], object]) -> list[str]:
    """Returns some of the lines that could not be read."""
    try:
        with nullcontext[Any](sys.stdin.buffer) if path == "-" else open(path, "rb") as raw:
            file, at = gzip.open(raw) if raw.peek(2)[:2] == _GZIP else raw, 0  # noqa: SIM115
            while chunk := file.read(_CHUNK_BYTES):
                logs.feed(chunk)
                if raw.seekable():
                    advance(raw.tell() - at)
                    at = raw.tell()
    except (OSError, EOFError, zlib.error) as error:
        raise AdminError(
            f"cannot read {path}: {getattr(error, 'strerror', None) or error}"
        ) from None
    return [printable(f"{path}:{number}: {why}: {line}") for number, why, line in logs.end_file()]


@contextmanager
def _progress(files: list[str]) -> Iterator[Callable[[int], object]]:
    if not (sys.stderr.isatty() and find_spec("rich")):
        yield int
        return
    from rich.console import Console
    from rich.progress import Progress

    total = sum(os.path.getsize(it) for it in files if os.path.isfile(it))
    with Progress(console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("Reading", total=total or None)
        yield lambda size: bar.advance(task, size)


def _suggested(minutes: dict[int, int]) -> dict[str, tuple[Policy, ...]]:
    """`minutes` is how many minutes of one client had each number of requests."""
    amounts, seen, total = [], 0, sum(minutes.values())
    for requests, count in sorted(minutes.items()):
        if any(seen < share * total <= seen + count for share in _SHARES):
            scale = 10 ** floor(log10(requests))
            amounts.append(next(it * scale for it in (1, 2, 3, 5, 10) if it * scale >= requests))
        seen += count
    return {f"{amount}/minute": parse_rates(f"{amount}/minute") for amount in amounts}


def _client(row: tuple[bytes, int, int, int]) -> Client:
    return Client(shown(row[0], None), row[1], _time(row[2]), _time(row[3]))


def _time(nanos: int) -> str:
    return f"{datetime.fromtimestamp(nanos // 10**9, UTC):%Y-%m-%dT%H:%M:%SZ}"
