"""Results as plain text."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Sequence
from typing import Any

from .._operating.amounts import duration_text
from ..admin import BusyKey, Change, Override, Status, Summary
from .replay import Replayed, Trial

ROWS = 10
_LEVELS = " .:-=+*#%@"


def render(given: Namespace, result: Any) -> str:
    if isinstance(result, Change):
        return "\n".join([f"{result.limit}: {result.done}", *result.warnings])
    if isinstance(result, Status):
        return _status(result)
    if isinstance(result, Replayed):
        return _replayed(result)
    return top(result) if given.command == "top" else _summaries(result)


def table(headings: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    """Numbers go to the right. A column with nothing in it is left out."""
    columns = []
    for heading, *cells in zip(headings, *rows, strict=True):
        texts = [heading, *(f"{it:,}" if isinstance(it, int) else str(it) for it in cells)]
        align = str.rjust if isinstance(cells[0], int) else str.ljust
        columns += [[align(it, max(map(len, texts))) for it in texts]] * any(texts[1:])
    return "\n".join("  ".join(line).rstrip() for line in zip(*columns, strict=True))


def _summaries(limits: list[Summary]) -> str:
    if not limits:
        return "No limit has been used here. On Redis, the URL needs the app's ?prefix=."
    rows = [(*it[:5], _now(it), _briefly(it.overrides), it.store or "") for it in limits]
    return table(
        ("LIMIT", "POLICY", "MODE", "ALLOWED", "REFUSED", "NOW", "OVERRIDE", "STORE"), rows
    )


def _now(it: Summary) -> str:
    wait = "" if it.queue_wait is None else f"wait {it.queue_wait * 1000:.0f} ms"
    return ", ".join(filter(None, [wait, f"limit {it.current_limit}" if it.current_limit else ""]))


def _briefly(overrides: list[Override]) -> str:
    keys = len({it.key for it in overrides} - {None})
    parts = [_override(it) for it in overrides if it.key is None]
    return ", ".join(parts + [f"{keys} key{'s' * (keys > 1)}"] * bool(keys))


def _override(it: Override) -> str:
    term = "" if it.ends_in is None else f" for another {duration_text(it.ends_in)}"
    return f"{it.rate}{term}"


def sections(keys: list[BusyKey], rows: int) -> list[tuple[str, list[BusyKey]]]:
    busiest = sorted(keys, key=lambda it: -it.allowed - it.refused)
    both = ("Most refused", [it for it in keys if it.refused][:rows]), ("Busiest", busiest[:rows])
    return [section for section in both if section[1]]


def top(keys: list[BusyKey], rows: int = ROWS) -> str:
    headings = ("LIMIT", "KEY", "REFUSED", "ALLOWED")
    parts = [f"{title}\n{table(headings, some)}" for title, some in sections(keys, rows)]
    return "\n\n".join(parts) or "No calls in the last minutes."


def _status(status: Status) -> str:
    lines = [f"{status.limit}: {status.policy}, {status.mode}"]
    lines += [f"Banned for another {duration_text(status.paused_for)}."] * bool(status.paused_for)
    lines += [f"Override for {it.key or 'every key'}: {_override(it)}" for it in status.overrides]
    if status.usage:
        rows = [(*it[:4], duration_text(it.reset_after)) for it in status.usage]
        lines += ["", table(("BUDGET", "LIMIT", "USED", "REMAINING", "FULL IN"), rows)]
    return "\n".join(lines)


def _replayed(result: Replayed) -> str:
    lines = [f"{result.requests:,} requests from {result.start} to {result.end}"]
    lines += [f"{result.other_paths:,} more went to other paths"] * bool(result.other_paths)
    if result.skipped:
        lines.append(f"{result.skipped:,} of the lines could not be read, such as:")
        lines += [f"  {it}" for it in result.skipped_examples]
    rows = [
        (it.limit, it.refused, f"{it.refused / result.requests:.2%}", it.clients_refused, _when(it))
        for it in result.limits
    ]
    lines += ["", table(("LIMIT", "REFUSED", "SHARE", "CLIENTS", "WHEN, FROM START TO END"), rows)]
    for trial in result.limits:
        if trial.clients:
            lines += ["", f"Refused most by {trial.limit}"]
            lines.append(table(("CLIENT", "REFUSED", "FIRST", "LAST"), trial.clients[:5]))
    return "\n".join(lines)


def _when(trial: Trial) -> str:
    most = max(trial.timeline) or 1
    return f"|{''.join(_LEVELS[-(-it * (len(_LEVELS) - 1) // most)] for it in trial.timeline)}|"
