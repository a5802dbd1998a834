"""Reads how long a server asks its clients to stay away. Malformed headers count as absent."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from math import inf

Headers = Iterable[tuple[str | bytes, str | bytes]]

BUSY_STATUSES = (429, 503)
#: Those whose `Retry-After` is heeded. GitHub refuses with 403.
REFUSING_STATUSES = (403, *BUSY_STATUSES)

_LONGEST_FIELD = 4096
_NUMBER = re.compile(r"[0-9]++(?:\.[0-9]++)?+")
_DURATION_PART = re.compile(rf"({_NUMBER.pattern})(ms|[dhms])")
_DURATION = re.compile(rf"(?:{_DURATION_PART.pattern})++")
_SECONDS_IN = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86_400}
_REMAINING = re.compile(r"(.*rate-?limit-.*)remaining(.*)")
_RESET = re.compile(r"(.*rate-?limit-.*)reset(.*?)(?:-after)?")
_QUOTED = re.compile(r'"(?:[^"\\]|\\.)*+"?')
# No wait is 31 years long, so a larger number is a time since the epoch.
_EPOCH_SECONDS, _EPOCH_MILLISECONDS = 1e9, 1e12
# `Date` is rounded down to a second, and takes a moment to arrive.
_DATE_LAG_SECONDS = 2


def requested_pause(status: int, headers: Headers, now: float) -> float | None:
    """The seconds to stay away, or None if the server does not say. `now` is Unix time."""
    fields = _fields(headers)
    date = _moment(fields.get("date", ""))
    if date is not None and not 0 <= now - date < _DATE_LAG_SECONDS:
        now = date  # The server's times are on its own clock.
    wait = _retry_after(fields, now) if status in REFUSING_STATUSES else None
    if wait is None and not _number(fields.get("age", "")):  # A cached quota is out of date.
        waits = (*_paired_resets(fields, now), *_draft_resets(fields.get("ratelimit", "")))
        wait = max((wait for wait in waits if wait is not None), default=None)
        if wait is None and status == 429:
            wait = min((it for it in _lone_resets(fields, now) if it is not None), default=None)
    return None if wait is None else max(wait, 0.0)


def _text(raw: str | bytes) -> str:
    return raw if isinstance(raw, str) else raw.decode("latin-1")


def _fields(headers: Headers) -> dict[str, str]:
    """Names in lower case, and repeated lines as one list."""
    lines: dict[str, dict[str, None]] = {}
    for name, value in headers:
        lines.setdefault(_text(name).lower(), {})[_text(value).strip()] = None
    joined = {name: ", ".join(values) for name, values in lines.items()}
    return {name: text for name, text in joined.items() if len(name + text) <= _LONGEST_FIELD}


def _retry_after(fields: Mapping[str, str], now: float) -> float | None:
    if (milliseconds := _number(fields.get("retry-after-ms", ""))) is not None:
        return milliseconds / 1000
    text = fields.get("retry-after", "")
    seconds = _number(text)
    return _until(text, now) if seconds is None else seconds


def _paired_resets(fields: Mapping[str, str], now: float) -> Iterator[float | None]:
    """Vendors name a quota's two headers alike, but for "remaining" and "reset"."""
    for name, value in fields.items():
        if not (match := _REMAINING.fullmatch(name)):
            continue
        limit = fields.get(match.expand(r"\1limit\2"), "")
        # A limit of -1 says that there is none.
        is_overdrawn = value[:1] == "-" and _number(value[1:]) is not None and limit[:1] != "-"
        if is_overdrawn or _number(value) == 0:
            reset = match.expand(r"\1reset\2")
            wait = _reset(fields.get(f"{reset}-after") or fields.get(reset, ""), now)
            # OpenAI's and Anthropic's reset is when a bucket is full, and one request needs less.
            size = _number(limit) if "-requests" in name else None
            yield wait / size if wait and size and 1 <= size < inf else wait


def _lone_resets(fields: Mapping[str, str], now: float) -> Iterator[float | None]:
    for name, value in fields.items():
        if (match := _RESET.fullmatch(name)) and match.expand(r"\1remaining\2") not in fields:
            yield _reset(value, now)


def _reset(text: str, now: float) -> float | None:
    if (number := _number(text)) is not None:
        if number >= _EPOCH_MILLISECONDS:
            return number / 1000 - now
        return number - now if number >= _EPOCH_SECONDS else number
    if _DURATION.fullmatch(text):
        return sum(float(n) * _SECONDS_IN[unit] for n, unit in _DURATION_PART.findall(text))
    return _until(text, now)


def _draft_resets(field: str) -> Iterator[float | None]:
    """The IETF `RateLimit` field: `"burst";r=0;t=30`, `;a=0;w=30` or `remaining=0, reset=30`."""
    quotas = _QUOTED.sub("", field.lower()).split(",")
    for items, spellings in (
        (quotas, [("remaining", "reset")]),
        *((quota.split(";")[1:], [("r", "t"), ("a", "w")]) for quota in quotas),
    ):
        pairs = (item.strip().partition("=") for item in items)
        numbers = {name: _number(value) for name, _, value in pairs}
        yield from (numbers.get(reset) for left, reset in spellings if numbers.get(left) == 0)


def _number(text: str) -> float | None:
    return float(text) if _NUMBER.fullmatch(text) else None


def _until(text: str, now: float) -> float | None:
    moment = _moment(text)
    return None if moment is None else moment - now


def _moment(text: str) -> float | None:
    """An HTTP date or an RFC 3339 time, as Unix time."""
    parse = datetime.fromisoformat if text[4:5] == "-" else parsedate_to_datetime
    try:
        moment = parse(text.upper())
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    except (ValueError, OverflowError):
        return None
