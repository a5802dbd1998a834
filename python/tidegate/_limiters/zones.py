"""Any `tzinfo` in a form that the native calendar takes."""

from datetime import UTC, date, datetime, timezone, tzinfo
from functools import lru_cache
from struct import pack

_WEEK = 7 * 86_400
#: The rules of a zone with no name are followed until 2100.
_LAST_SECOND = 4_102_444_800


def zone_argument(tz: object) -> object:
    if not isinstance(tz, tzinfo):
        return tz
    if isinstance(tz, timezone) and not tz.utcoffset(None).total_seconds() % 60:
        return str(timezone(tz.utcoffset(None)))
    # zoneinfo's attribute, and pytz's.
    return getattr(tz, "key", None) or getattr(tz, "zone", None) or _tzif(_Identified(tz))


def anchor_argument(anchor: object) -> object:
    """A moment stands for its day in the quota's zone."""
    if isinstance(anchor, datetime):
        if anchor.tzinfo:
            return f"{anchor.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"
        anchor = anchor.date()
    return anchor.isoformat() if isinstance(anchor, date) else anchor


class _Identified:
    """Some kinds of `tzinfo` cannot be hashed."""

    def __init__(self, tz: tzinfo) -> None:
        self.tz = tz

    def __hash__(self) -> int:
        return id(self.tz)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identified) and other.tz is self.tz


@lru_cache(maxsize=1024)
def _tzif(zone: _Identified) -> bytes:
    """A `tzinfo` can only be asked for offsets, so this asks for each week's and bisects."""

    def offset(second: int) -> int:
        found = datetime.fromtimestamp(second, zone.tz).utcoffset()
        return round(found.total_seconds()) if found else 0

    times, offsets = [], [offset(0)]
    for after in range(_WEEK, _LAST_SECOND, _WEEK):
        if offset(after) != offsets[-1]:
            before = after - _WEEK
            while after - before > 1:
                middle = (before + after) // 2
                before, after = (
                    (middle, after) if offset(middle) == offsets[-1] else (before, middle)
                )
            times.append(after)
            offsets.append(offset(after))
    kinds = [*dict.fromkeys(offsets)]
    # RFC 9636: a block of version 1 with no changes, and then the real one.
    types = b"".join(pack(">iBB", it, 0, 0) for it in kinds) + b"\0"
    old, new = (b"TZif2" + pack(">15x6I", 0, 0, 0, n, len(kinds), 1) for n in (0, len(times)))
    changes = pack(f">{len(times)}q", *times) + bytes(map(kinds.index, offsets[1:]))
    return old + types + new + changes + types + b"\n\n"
