"""Rate strings such as "100/minute" and "10 per 5 seconds; 1000/day"."""

from __future__ import annotations

import re
from functools import lru_cache
from math import gcd

from .._native import Policy

_SECOND = 10**9
_DAY = 86_400 * _SECOND
NANOS_BY_UNIT = {
    spelling: nanos
    for spellings, nanos in (
        ("ms msec msecs millisecond milliseconds", 10**6),
        ("s sec secs second seconds", _SECOND),
        ("m min mins minute minutes", 60 * _SECOND),
        ("h hr hrs hour hours", 3600 * _SECOND),
        ("d day days", _DAY),
        ("w wk wks week weeks", 7 * _DAY),
        ("mo mos month months", 30 * _DAY),
        ("y yr yrs year years", 365 * _DAY),
    )
    for spelling in spellings.split()
}
_MULTIPLES = {"": 1, "k": 1000}
_DIGITS = r"[0-9]{1,20}+(?:_[0-9]{1,20}+){0,6}+"
_NUMBER = rf"{_DIGITS}(?:\.[0-9]{{1,9}}+)?+"
_THINGS = r"(?:requests?+|reqs?+|calls?+|hits?+|times|r|q)?"
_RATE = rf"({_NUMBER})(k?)\s*+{_THINGS}\s*+(?:/|per|every|an?\b|p)\s*+({_NUMBER})?\s*+([a-z]++)"
# The comma of "1,000/h", and not that of "10/s,100/m".
_GROUPED = r"(?<![0-9.])[0-9]{1,3}(?:,[0-9]{3})+(?![0-9])"
_LONGEST_TEXT = 1000


@lru_cache(maxsize=1024)
def parse_rates(text: str) -> tuple[Policy, ...]:
    """A sliding log for each rate. Of two with one window, the lower stands."""
    if len(text) > _LONGEST_TEXT:
        raise invalid_rate(text[:40] + "…", f"it is over {_LONGEST_TEXT} characters long")
    limits: dict[int, int] = {}
    plain = re.sub(_GROUPED, lambda it: it[0].replace(",", ""), text.lower())
    pieces = [piece.strip(" \t\r\n\"'[]") for piece in re.split("[;,|]", plain)]
    for piece in [*filter(None, pieces)] or [""]:
        match = re.fullmatch(_RATE, piece)
        if not match:
            comma = re.search("[0-9],[0-9]", plain)
            raise invalid_rate(text, "a comma separates rates, so write 1.5" if comma else "")
        if match[4] not in NANOS_BY_UNIT:
            raise invalid_rate(text, f"{match[4]!r} is not a unit of time")
        if re.fullmatch(r"[1-9][0-9]{0,2}\.[0-9]{3}", match[1]) and not match[2]:
            raise invalid_rate(text, f"{match[1]} could be thousands or a fraction")
        # 1.5 a second is 3 in 2 seconds.
        units, stretch = _ratio(match[1], _MULTIPLES[match[2]])
        nanos, parts = _ratio(match[3] or "1", stretch * NANOS_BY_UNIT[match[4]])
        limits[nanos // parts] = min(units, limits.get(nanos // parts, units))
    try:
        return tuple(Policy("sliding_log", (n, window / _SECOND)) for window, n in limits.items())
    except ValueError as error:
        raise invalid_rate(text, str(error)) from None


def _ratio(number: str, times: int) -> tuple[int, int]:
    whole, _, fraction = number.partition(".")
    above, below = int(whole + fraction) * times, 10 ** len(fraction)
    return above // gcd(above, below), below // gcd(above, below)


def invalid_rate(text: str, reason: str) -> ValueError:
    return ValueError(
        f"invalid rate {text!r}{reason and ': '}{reason}. "
        'Valid forms are "100/minute", "10 per 5 seconds" and "5/s; 1000/day"'
    )
