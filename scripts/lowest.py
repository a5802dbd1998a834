"""Prints each extra's requirements, pinned to the lowest version that it allows."""

import sys
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parent.parent / "pyproject.toml").read_text())["project"]
wanted = sorted({it for extra in project["optional-dependencies"].values() for it in extra})
if unbounded := [it for it in wanted if ">=" not in it]:
    sys.exit(f"These need a lowest version: {', '.join(unbounded)}")
print(*(it.replace(">=", "==") for it in wanted), sep="\n")
