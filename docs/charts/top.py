"""Draws top.svg: `tidegate top` beside examples/demo.py's server, after its bursts. Needs rich."""

import io
import re
import sys
from pathlib import Path

from rich.console import Console

from tidegate._cli.top import drawn
from tidegate.admin import connect

sys.path.insert(0, str(Path(__file__).parents[2] / "examples"))
import demo

with demo.busy_server() as server:
    console = Console(record=True, width=100, file=io.StringIO())
    console.print(drawn(connect(pid=server.pid).top(), 4))
picture = re.sub(r"@font-face \{.*?\}", "", console.export_svg(title="tidegate top"), flags=re.S)
Path(__file__).with_suffix(".svg").write_text(picture, encoding="utf-8")
