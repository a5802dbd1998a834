"""Rate strings such as "100/minute" and "10 per 5 seconds; 1000/day"."""

from __future__ import annotations

import re
from functools import lru_cache

from .._native import Policy

_SECOND = 10**9
_DAY = 86_400 * _SECOND
_NANOS_BY_UNIT = {
    spelling: nanos
    for spellings, nanos in (
        ("ms msec msecs millisecond milliseconds", 10**6),
        ("s sec secs second seconds", _SECOND),
        ("m min mins minute minutes", 60 * _SECOND),
        ("h hr hrs hour hours", 3600 * _SECOND),
        ("d day days", _DAY),
        ("w wk wks week weeks", 7 * _DAY),
        ("month months", 30 * _DAY),
        ("y yr yrs year years", 365 * _DAY),
    )
    for spelling in spellings.split()
}
_NUMBER = r"[0-9]{1,20}+(?:_[0-9]{1,20}+){0,6}+"
_RATE = rf"({_NUMBER})\s*+r?\s*+(?:/|per)\s*+({_NUMBER})?\s*+([a-z]++)"
_LONGEST_TEXT = 1000


@lru_cache(maxsize=1024)
def parse_rates(text: str) -> tuple[Policy, ...]:
    """A sliding log for each rate. Of two with one window, the lower stands."""
    if len(text) > _LONGEST_TEXT:
        raise invalid_rate(text[:40] + "…", f"it is over {_LONGEST_TEXT} characters long")
    limits: dict[int, int] = {}
    for piece in re.split("[;,|]", text.lower()):
        match = re.fullmatch(_RATE, piece.strip())
        if not match:
            comma = re.search("[0-9],[0-9]", text)
            raise invalid_rate(text, "a comma separates rates, so write 1_000" if comma else "")
        if match[3] not in _NANOS_BY_UNIT:
            raise invalid_rate(text, f"{match[3]!r} is not a unit of time")
        limit, window = int(match[1]), int(match[2] or 1) * _NANOS_BY_UNIT[match[3]]
        limits[window] = min(limit, limits.get(window, limit))
    try:
        return tuple(Policy("sliding_log", (n, window / _SECOND)) for window, n in limits.items())
    except ValueError as error:
        raise invalid_rate(text, str(error)) from None


def invalid_rate(text: str, reason: str) -> ValueError:
    return ValueError(
        f"invalid rate {text!r}{reason and ': '}{reason}. "
        'Valid forms are "100/minute", "10 per 5 seconds" and "5/s; 1000/day"'
    )
