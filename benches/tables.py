"""Rows as Markdown tables."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from .harness import Row

_HEADINGS = ("Path", "tidegate", "Best peer", "Ratio", "Target", "Floor", "Other peers")


def figure(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def times(ratio: float) -> str:
    return f"{ratio:,.0f}x" if ratio >= 10 else f"{ratio:.2g}x" if ratio < 1 else f"{ratio:.1f}x"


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
        f"{figure(row.ours)} {row.unit}".strip(),
        peers[0] if peers else "",
        "" if row.ratio is None else times(row.ratio),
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


def line(texts: Sequence[str]) -> str:
    return f"| {' | '.join(texts)} |"
