"""Draws algorithms.svg from the real limiters on a manual clock. Needs matplotlib.

An argument names another file to write, in the format of its suffix.
"""

import sys
from bisect import bisect_left
from collections import Counter
from pathlib import Path

import matplotlib.pyplot as plt

from tidegate import FixedWindow, LeakyBucket, SlidingLog, SlidingWindow, TokenBucket
from tidegate.testing import ManualClock

SECONDS = 50
WINDOW = 10
#: (start, seconds, requests a second): a lone request, a burst across the edge of the window
#: that it opened, a flood, and a trickle.
TRAFFIC = [(0, 1, 1), (9, 2, 20), (23, 14, 8), (44, 6, 1)]
LIMITERS = [
    (TokenBucket, (2, 20), {}),
    (LeakyBucket, (2, 20), {}),
    (FixedWindow, (20, WINDOW), {}),
    (SlidingWindow, (20, WINDOW), {"slices": 5}),
    (SlidingLog, (20, WINDOW), {}),
]
ARRIVALS = [
    start + number / rate for start, seconds, rate in TRAFFIC for number in range(seconds * rate)
]


def departures(kind, arguments, options):
    """When each request that passes goes ahead."""
    clock = ManualClock()
    limiter = kind(*arguments, **options, clock=clock)
    for time in ARRIVALS:
        clock.set(time)
        if decision := limiter.hit():
            yield round(time + decision.delay, 6)


def busiest_window(times):
    return max(bisect_left(times, round(time + WINDOW, 6)) - at for at, time in enumerate(times))


def draw_bars(axes, times, **style):
    per_second = Counter(map(int, times))
    axes.bar(per_second.keys(), per_second.values(), width=0.86, align="edge", **style)


def draw(path):
    plt.rcParams.update({"font.size": 9, "svg.fonttype": "none", "svg.hashsalt": "tidegate"})
    figure, rows = plt.subplots(len(LIMITERS), figsize=(8, 7), sharex=True, layout="constrained")
    for axes, (kind, arguments, options) in zip(rows, LIMITERS, strict=True):
        passed = list(departures(kind, arguments, options))
        draw_bars(axes, ARRIVALS, color="#d5d9de", label="arrive")
        draw_bars(axes, passed, color="#1668a8", label="go ahead")
        settings = [*map(str, arguments), *(f"{name}={value}" for name, value in options.items())]
        axes.set_title(
            f"{kind.__name__}({', '.join(settings)})", loc="left", weight="bold", size=10
        )
        summary = f"{len(passed)} of {len(ARRIVALS)} pass, at most {busiest_window(passed)}"
        axes.set_title(f"{summary} in any {WINDOW} s", loc="right", color="#444", size=9)
        axes.set(xlim=(0, SECONDS), ylim=(0, 21), yticks=[0, 10, 20])
        axes.spines[["top", "right"]].set_visible(False)
    rows[0].legend(frameon=False, ncols=2, loc="upper right")
    rows[-1].set_xlabel("seconds")
    figure.supylabel("requests in each second", size=9)
    figure.savefig(path, metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    draw(sys.argv[1] if sys.argv[1:] else Path(__file__).with_suffix(".svg"))
