"""The figures of every limit that this server has, for any exporter. Never by key."""

from collections import Counter

from .._stores.host.store import SERVER_STORE
from .._stores.store import LOCAL_STORES
from .limits import Limit, limits_in
from .places import PoolPlace

DEFAULT_MOST_NAMES = 100
OTHERS = "(other)"

COUNTERS = {
    "allowed": "Calls that a limiter let through.",
    "refused": "Calls that a limiter refused, or in a dry run would have.",
    "waited": "Calls that slept before they were decided.",
    "degraded": "Calls decided without the store that holds the limit.",
    "evicted": "Keys forgotten early because the table was full.",
    "waited_seconds": "Time that calls spent waiting.",
}
GAUGES = {
    "keys": "Keys that are still recovering, paused or holding permits.",
    "permits": "Permits in use.",
    "queue_wait_seconds": "How long requests now wait for the server.",
    "current_limit": "What a limit that tunes itself now is.",
}


def checked_most_names(most: object) -> int:
    if isinstance(most, bool) or not isinstance(most, int) or most < 0:
        raise ValueError(f"max_names must be a whole number, not {most!r}")
    return most


def measure(most_names: int) -> dict[str, dict[str, float]]:
    """By name. The code bounds automatic names. Of the others, the newest are added up as one."""
    stores = [SERVER_STORE, *LOCAL_STORES]
    pools = {pool.id: pool for store in stores for pool in store._pools()}
    found: dict[str, Counter[str]] = {}
    given: set[str] = set()
    for pool in pools.values():
        limits = limits_in([PoolPlace(pool)])
        census = pool.census() if limits else {}
        for limit in limits:
            if not limit.notes.is_automatic and len(given) < most_names:
                given.add(limit.name)
            name = limit.name if limit.notes.is_automatic or limit.name in given else OTHERS
            found.setdefault(name, Counter()).update(_figures(limit, census))
    return {name: dict(figures) for name, figures in found.items()}


def _figures(limit: Limit, census: dict[int, tuple[int, int]]) -> dict[str, float]:
    figures: dict[str, float] = dict(zip(COUNTERS, limit.counts, strict=True))
    figures["waited_seconds"] /= 1e6
    readings = zip(("queue_wait_seconds", "current_limit"), limit.readings, strict=True)
    figures.update((name, value) for name, value in readings if value is not None)
    if limit.notes.sheds:
        return figures
    live = [census.get(entry.handle.link, (0, 0)) for entry in limit.members]
    if not limit.notes.store:
        figures["keys"] = sum(keys for keys, _ in live)
    if any(entry.policy.holds_permits for entry in limit.members):
        figures["permits"] = sum(permits for _, permits in live)
    return figures
