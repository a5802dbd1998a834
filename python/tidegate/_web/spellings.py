"""Options as a settings or environment file has them: as text."""

import re

from .._base.truths import TRUTHS

_FLAGS = {"wait", "per_route", "per_message", "count_refused", "dry_run", "headers"}
_NUMBERS = {"rate", "capacity", "per", "cost", "wait", "status_code", "ipv4_prefix", "ipv6_prefix"}


def as_typed(option: str, value: object) -> object:
    """What text plainly means. Anything else is left for the option's own check."""
    if option in ("paths", "exempt") and isinstance(value, str | list | tuple):
        items = [value] if isinstance(value, str) else value
        return [part for it in items for part in (_split(it) if isinstance(it, str) else [it])]
    if not isinstance(value, str):
        return value
    text = value.strip().strip("\"'").lower()
    if option in _NUMBERS and re.fullmatch(r"[0-9]+(\.[0-9]+)?", text):
        return float(text) if "." in text else int(text)
    if option == "count_if" and re.fullmatch(r"[0-9, ]+", text):
        return [int(code) for code in text.replace(",", " ").split()]
    return TRUTHS.get(text, text) if option in _FLAGS else value


def _split(text: str) -> list[str]:
    """A comma inside a path stays, as in "/a,b"."""
    parts = re.split(
        r"[,;]\s*(?=/|[0-9a-fA-F]*[.:][0-9a-fA-F:]|$)|[,;]\s+", text.strip().strip("\"'")
    )
    return [part for part in parts if part] or [text]
