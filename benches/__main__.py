"""Measure the given topics, or all of them, each in a process of its own."""

from __future__ import annotations

import argparse
import os
import subprocess
import sys

from tidegate import _native

from .harness import ROOT
from .measure import saved
from .page import publish

TOPICS = (
    "calls",
    "traffic",
    "other_peers",
    "parallel",
    "waiting",
    "operating",
    "footprint",
    "rust_core",
    "redis_store",
    "prepaid",
    "redis_calls",
    "sqlite_store",
    "web",
    "overload",
    "overload_drift",
    "outbound",
    "providers",
)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benches", description=__doc__)
    parser.add_argument("topics", nargs="*", metavar="topic", help=", ".join(TOPICS))
    parser.add_argument(
        "--publish",
        action="store_true",
        help="rewrite docs/performance.md from every topic's latest results, as a full run does",
    )
    arguments = parser.parse_args()
    topics = arguments.topics or TOPICS
    if unknown := set(topics) - set(TOPICS):
        parser.error(f"no topic named {', '.join(sorted(unknown))}")
    if _native.DEBUG_BUILD:
        sys.exit("tidegate is a debug build, whose figures mean nothing: run `make bench`")
    os.environ.pop("TIDEGATE_STORE", None)
    for topic in topics:
        if subprocess.run([sys.executable, "-m", "benches.measure", topic], cwd=ROOT).returncode:
            sys.exit(f"the {topic} benchmarks failed")
    if arguments.publish or not arguments.topics:
        if missing := [topic for topic in TOPICS if not saved(topic).exists()]:
            sys.exit(f"nothing to publish for {', '.join(missing)}: run those topics too")
        publish(TOPICS)


if __name__ == "__main__":
    main()
