"""The Rust core alone.

A token bucket called from Rust, beside the governor crate.
"""

from __future__ import annotations

import subprocess
from collections.abc import Iterator

from .harness import ROOT, Row


def rows() -> Iterator[Row]:
    command = ["cargo", "bench", "--quiet", "--bench", "governor"]
    for line in subprocess.check_output(command, cwd=ROOT, text=True).splitlines():
        path, ours, governor = line.split("\t")
        yield Row(path, float(ours), {"governor": float(governor)}, target=1)
