"""Rows as Markdown tables."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from math import floor, inf
from string import ascii_lowercase

from .harness import Row

_HEADINGS = ("Path", "tidegate", "Best peer", "Ratio", "Target", "Floor", "Other peers")


def figure(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def times(ratio: float) -> str:
    """Rounded down, so that a ratio just short of its target does not seem to reach it."""
    return f"{floor(ratio):,}x" if ratio >= 10 else f"{floor(ratio * 10) / 10}x"


def cells(row: Row) -> tuple[str, ...]:
    """The row under each heading."""
    peers = [f"{name} {figure(value)}" for name, value in row.ranked_peers]
    targets = []
    if row.target is not None:
        targets.append(f"{row.target:,g}x")
    if row.bound is not None:
        targets.append(f"{'≥' if row.higher_is_better else '≤'} {figure(row.bound)}")
    if row.missed:
        targets.append("**missed**")
    return (
        row.label,
        f"{row.ours:.2f}x" if row.unit == "x" else f"{figure(row.ours)} {row.unit}".strip(),
        peers[0] if peers else "",
        "" if row.ratio in (None, inf) else times(row.ratio),
        ", ".join(targets),
        "" if row.floor is None else figure(row.floor),
        ", ".join(peers[1:]),
    )


def table(rows: Iterable[Row]) -> str:
    """The rows, without the columns that none of them fills."""
    columns = [
        column for column in zip(_HEADINGS, *map(cells, rows), strict=True) if any(column[1:])
    ]
    headings, *body = zip(*columns, strict=True)
    return "\n".join(map(line, (headings, ["---"] * len(headings), *body)))


def grid(rows: Sequence[Row]) -> str:
    """A line a path and a cell a column, with a legend that names each cell's best peer."""
    columns = list(dict.fromkeys(row.column for row in rows))
    best_peers = dict.fromkeys(row.ranked_peers[0][0] for row in rows if row.peers)
    marks = {
        peer: f"<sup>{mark}</sup>" for peer, mark in zip(best_peers, ascii_lowercase, strict=False)
    }
    floored = any(row.floor is not None for row in rows)
    headings = [rows[0].unit, *columns, *["Floor"] * floored]
    lines = [headings, ["---"] * len(headings)]
    for path, group in groupby(rows, lambda row: row.path):
        found = {row.column: row for row in group}
        texts = [_grid_cell(found[column], marks) if column in found else "" for column in columns]
        floors = [row.floor for row in found.values() if row.floor is not None]
        lines.append([path, *texts, *[f"{min(floors):,.0f}" if floors else ""] * floored])
    legend = ", ".join(f"{mark} {peer}" for peer, mark in marks.items())
    return "\n".join([*map(line, lines), "", f"Best peer: {legend}."])


def _grid_cell(row: Row, marks: Mapping[str, str]) -> str:
    text = (f"{row.ours:.2f}" if row.ours < 10 else f"{row.ours:,.0f}") + (
        "" if row.aside is None else f" ({row.aside:,.0f})"
    )
    if row.ratio is None:
        return text
    ratio = f"**{times(row.ratio)}**" if row.missed else times(row.ratio)
    return f"{text}<br>{ratio}{marks[row.ranked_peers[0][0]]}"


def line(texts: Sequence[str]) -> str:
    return f"| {' | '.join(texts)} |"
