"""Export `limiter.stats()` through prometheus-client. Nothing is ever labelled by key."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Protocol

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from ._limiters.calls import Stats
from ._limiters.classes import Limiter
from ._stores.store import checked_name

__all__ = ["LimiterCollector"]

_COUNTERS = {
    "allowed": "Calls that a limiter let through.",
    "refused": "Calls that a limiter refused, or in a dry run would have.",
    "waited": "Calls that slept before they were decided.",
    "degraded": "Calls decided without the store that holds the limit.",
    "evicted": "Keys forgotten early because the table was full.",
}
_KEYS = "Keys that are still recovering, paused or holding permits."


class HasLimiter(Protocol):
    """A `@rate_limit` function, a transport or the like."""

    @property
    def limiter(self) -> Limiter | None: ...


class LimiterCollector(Collector):
    """Reads the limiters at each scrape. The mapping's names become the `limiter` label.

    A shared limiter's counts cover every worker, so any one worker gives the whole answer.
    """

    def __init__(self, limiters: Mapping[str, Limiter | HasLimiter]) -> None:
        if not hasattr(limiters, "items"):
            raise TypeError(
                f'limiters must be a mapping such as {{"search": limiter}}, '
                f"not {type(limiters).__name__}"
            )
        self._limiters = {
            checked_name(name): _limiter_of(name, it) for name, it in limiters.items()
        }

    def describe(self) -> list[Metric]:
        """Spares the registry a `collect`, which would open each limiter's state at start-up."""
        return _families({})

    def collect(self) -> list[Metric]:
        return _families({name: limiter.stats() for name, limiter in self._limiters.items()})


def _limiter_of(name: str, owner: object) -> Limiter:
    limiter = getattr(owner, "limiter", owner)
    if not isinstance(limiter, Limiter):
        raise TypeError(f"{name!r} must be a Limiter or have a fixed `limiter`, unlike {owner!r}")
    return limiter


def _families(stats: Mapping[str, Stats]) -> list[Metric]:
    counters = {
        field: CounterMetricFamily(f"tidegate_{field}", text, labels=["limiter"])
        for field, text in _COUNTERS.items()
    }
    keys = GaugeMetricFamily("tidegate_keys", _KEYS, labels=["limiter"])
    for name, counts in stats.items():
        for field, counter in counters.items():
            counter.add_metric([name], getattr(counts, field))
        if counts.keys is not None:
            keys.add_metric([name], counts.keys)
    return [*counters.values(), keys]
