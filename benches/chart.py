"""The charts that are drawn from the rows."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from .harness import Row
from .tables import times

MET, MISSED, INK = "#2a7ab0", "#d98324", "#222222"
#: The rows of the overload chart start with this, and end with their load.
CURVE = "Bound by CPU, at "


def draw_leads(rows: Sequence[Row], path: Path) -> None:
    leads = [(row, row.ratio) for row in rows if row.ratio is not None]
    longest = max(ratio for _, ratio in leads)
    canvas = Figure(figsize=(9, 1.1 + 0.3 * len(leads)), layout="constrained")
    axes = canvas.subplots()
    for place, (row, ratio) in enumerate(leads):
        axes.barh(place, ratio - 1, left=1, height=0.6, color=MISSED if row.missed else MET)
        if row.target:
            axes.vlines(row.target, place - 0.42, place + 0.42, color=INK, linewidth=1.2)
        text = f"{times(ratio)}  {row.ranked_peers[0][0]}"
        axes.text(max(ratio, row.target or 1) * 1.05, place, text, va="center", fontsize=9)
    axes.set_yticks(range(len(leads)), [row.label.replace("`", "") for row, _ in leads], fontsize=9)
    axes.set_xscale("log")
    ticks = [tick for tick in (1, 2, 5, 10, 20, 50, 100, 200, 500) if tick < longest * 2]
    axes.set_xticks(ticks, [f"{tick}x" for tick in ticks])
    axes.set_xlim(min(1, *(ratio for _, ratio in leads)), longest * 3)
    axes.set_ylim(len(leads) - 0.4, -0.6)
    axes.set_xlabel("Lead over the best peer. A line marks the target; orange falls short of it.")
    axes.minorticks_off()
    axes.tick_params(left=False)
    axes.spines[["top", "right"]].set_visible(False)
    _save(canvas, path)


def draw_overload(rows: Sequence[Row], path: Path) -> None:
    curve = [row for row in rows if row.path.startswith(CURVE)]
    loads = [float(row.path.removeprefix(CURVE).removesuffix("x")) for row in curve]
    canvas = Figure(figsize=(7, 3), layout="constrained")
    axes = canvas.subplots()
    axes.plot(loads, [row.ours for row in curve], "o-", color=MET, label="LoadShedMiddleware")
    axes.plot(
        loads, [row.peers["unprotected"] for row in curve], "o-", color=MISSED, label="Without"
    )
    axes.set(xscale="log", ylim=(0, 105), xlabel="Offered load, as a multiple of capacity")
    axes.set_ylabel("Answered in time, % of capacity")
    axes.set_xticks(loads, [f"{load:g}x" for load in loads])
    axes.minorticks_off()
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    _save(canvas, path)


def _save(canvas: Figure, path: Path) -> None:
    # Text stays text, and the same figures give the same file.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "tidegate"}):
        canvas.savefig(path, metadata={"Date": None})
