"""Run one topic in this process: print its rows as they come, and save them."""

from __future__ import annotations

import json
import os
import sys
from dataclasses import asdict, dataclass
from importlib import import_module
from inspect import getdoc
from pathlib import Path

from .harness import ROOT, Row
from .tables import cells, line


@dataclass(frozen=True)
class Result:
    title: str
    method: str
    rows: list[Row]


def saved(topic: str) -> Path:
    return ROOT / "target" / "bench" / f"{topic}.json"


def load(topic: str) -> Result:
    fields = json.loads(saved(topic).read_text())
    return Result(fields["title"], fields["method"], [Row(**row) for row in fields["rows"]])


def measure(topic: str) -> None:
    module = import_module(f"benches.{topic}")
    title, _, method = (getdoc(module) or topic).partition("\n")
    result = Result(title.rstrip("."), method.strip(), [])
    print(f"\n## {result.title}\n", flush=True)
    for row in module.rows():
        print(line(cells(row)), flush=True)
        result.rows.append(row)
    if os.getenv("BENCH_ONLY"):
        return  # Part of a topic must not reach the page.
    saved(topic).parent.mkdir(parents=True, exist_ok=True)
    saved(topic).write_text(json.dumps(asdict(result)))


if __name__ == "__main__":
    measure(sys.argv[1])
