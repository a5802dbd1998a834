"""Export limits' figures through prometheus-client. Nothing is ever labelled by key."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Protocol

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from ._limiters.classes import Limiter
from ._operating.metrics import COUNTERS, DEFAULT_MOST_NAMES, GAUGES, checked_most_names, measure
from ._stores.store import checked_name

__all__ = ["LimiterCollector"]


class HasLimiter(Protocol):
    """A `@rate_limit` function, a transport or the like."""

    @property
    def limiter(self) -> Limiter | None: ...


class LimiterCollector(Collector):
    """Reads every limit at each scrape, or only those of a mapping, under its names.

    A shared limiter's counts cover every worker, so any one worker gives the whole answer. Limits
    past `max_names` given names are reported as "(other)".
    """

    def __init__(
        self,
        limiters: Mapping[str, Limiter | HasLimiter] | None = None,
        *,
        max_names: int = DEFAULT_MOST_NAMES,
    ) -> None:
        self._most_names, self._limiters = checked_most_names(max_names), None
        if limiters is None:
            return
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
        if self._limiters is None:
            return _families(measure(self._most_names))
        return _families({name: it.stats()._asdict() for name, it in self._limiters.items()})


def _limiter_of(name: str, owner: object) -> Limiter:
    limiter = getattr(owner, "limiter", owner)
    if not isinstance(limiter, Limiter):
        raise TypeError(f"{name!r} must be a Limiter or have a fixed `limiter`, unlike {owner!r}")
    return limiter


def _families(figures: Mapping[str, Mapping[str, float | None]]) -> list[Metric]:
    families: list[Metric] = []
    for texts, kind in ((COUNTERS, CounterMetricFamily), (GAUGES, GaugeMetricFamily)):
        for field, text in texts.items():
            families.append(family := kind(f"tidegate_{field}", text, labels=["limiter"]))
            for name, own in figures.items():
                if (value := own.get(field)) is not None:
                    family.add_metric([name], value)
    return families
