"""The manual's pages and the Python in them."""

import re
import textwrap
from pathlib import Path

ROOT = Path(__file__).parents[2]
README = ROOT / "README.md"
PAGES = [README, *sorted((ROOT / "docs").rglob("*.md"))]

_BLOCK = re.compile(r"^( *)```(?:python|py)\b.*\n((?:.*\n)*?)\1```", re.MULTILINE)


def blocks(page):
    """Each Python block's code, and the count of lines above it."""
    text = page.read_text(encoding="utf-8")
    return [
        (textwrap.dedent(block[2]), text.count("\n", 0, block.start(2)))
        for block in _BLOCK.finditer(text)
    ]


def program(page):
    """The page's blocks as one program, in which each line keeps its number."""
    source = ""
    for code, lines_above in blocks(page):
        source += "\n" * (lines_above - source.count("\n")) + code
    return source
