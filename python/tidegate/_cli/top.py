"""`top` on a terminal. With the extra `cli`, rich draws it."""

from __future__ import annotations

import shutil
import time
from contextlib import suppress
from importlib.util import find_spec
from typing import Any

from ..admin import Admin, BusyKey
from . import text

_REFRESH_SECONDS = 1
_BAR_WIDTH = 20
_CLEAR = "\x1b[H\x1b[2J"


def watch(admin: Admin, limit: str | None) -> None:
    """Until Ctrl-C, which is how it is meant to end."""
    keys = admin.top(limit)
    with suppress(KeyboardInterrupt):
        if not find_spec("rich"):
            while True:
                print(_CLEAR + text.top(keys, _rows()), flush=True)
                time.sleep(_REFRESH_SECONDS)
                keys = admin.top(limit)
        from rich.live import Live

        with Live(drawn(keys, _rows()), screen=True, auto_refresh=False) as live:
            while True:
                time.sleep(_REFRESH_SECONDS)
                live.update(drawn(admin.top(limit), _rows()), refresh=True)


def _rows() -> int:
    return max(1, shutil.get_terminal_size().lines // 2 - 5)


def drawn(keys: list[BusyKey], rows: int) -> Any:
    """Cells are `Text`, in which a key's brackets are not markup."""
    from rich import box
    from rich.console import Group
    from rich.table import Column, Table
    from rich.text import Text

    tables = []
    for title, some in text.sections(keys, rows):
        counts = (Column(it, justify="right") for it in ("Refused", "Allowed"))
        table = Table(
            "Limit", "Key", *counts, "", title=title, title_justify="left", box=box.SIMPLE_HEAD
        )
        scale = _BAR_WIDTH / max(1, *(it.refused + it.allowed for it in some))
        for it in some:
            passed, refused = ("█" * round(count * scale) for count in (it.allowed, it.refused))
            bar = Text.assemble((passed, "green"), (refused, "red"))
            table.add_row(Text(it.limit), Text(it.key), f"{it.refused:,}", f"{it.allowed:,}", bar)
        tables.append(table)
    return Group(*tables) if tables else Text(text.top([]))
