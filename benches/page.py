"""Rewrite the figures in docs/performance.md from each topic's latest results."""

from __future__ import annotations

import os
import platform
import re
from collections.abc import Sequence
from dataclasses import replace
from importlib.metadata import distributions, version
from pathlib import Path
from textwrap import fill

from packaging.utils import canonicalize_name

from . import chart
from .harness import ROOT, Row
from .measure import Result, load
from .tables import grid, table

PAGE = ROOT / "docs" / "performance.md"
MARKER, END = "<!-- make bench rewrites from here -->", "<!-- to here. -->"


def set_up(rows: Sequence[Row]) -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    installed = {canonicalize_name(package.name) for package in distributions()}
    named = {peer.split()[0].lower() for row in rows for peer in row.peers}
    peers = ", ".join(f"{name} {version(name)}" for name in sorted(named & installed))
    return fill(
        f"Measured on {os.cpu_count()} cores of {model[1] if model else platform.machine()}, "
        f"{platform.system()}, CPython {platform.python_version()}, beside {peers}.",
        width=100,
        break_on_hyphens=False,
    )


def section(result: Result) -> str:
    layout = grid if result.rows[0].column else table
    return "\n\n".join(filter(None, (f"## {result.title}", result.method, layout(result.rows))))


def publish(topics: Sequence[str]) -> None:
    results = [load(topic) for topic in topics]
    rows = [row for result in results for row in result.rows]
    picture = PAGE.with_suffix(".svg")
    leads = [row for row in rows if row.headline]
    chart.draw_leads(leads, picture)
    chart.draw_overload(rows, PAGE.with_name("overload.svg"))
    introduction, _, method = re.split(f"{MARKER}|{END}", PAGE.read_text())
    image = f"![tidegate's lead over the best peer on the main paths]({picture.name})"
    main = [replace(row, peers=dict(row.ranked_peers[:1]), floor=None) for row in leads]
    parts = (introduction + MARKER, table(main), image, set_up(rows), *map(section, results))
    PAGE.write_text("\n\n".join([*parts, END + method]))
