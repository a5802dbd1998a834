"""Export every limit's figures through OpenTelemetry's API. Nothing is ever labelled by key."""

from __future__ import annotations

from functools import partial
from time import monotonic

from opentelemetry.metrics import CallbackOptions, MeterProvider, Observation, get_meter

from ._native import __version__
from ._operating.metrics import COUNTERS, DEFAULT_MOST_NAMES, GAUGES, checked_most_names, measure

__all__ = ["instrument"]

_TIMES = {"waited_seconds": "wait_time", "queue_wait_seconds": "queue_wait"}


def instrument(
    meter_provider: MeterProvider | None = None, *, max_names: int = DEFAULT_MOST_NAMES
) -> None:
    """Add the instruments, once. Limits past `max_names` given names are reported as "(other)"."""
    meter, reading = get_meter("tidegate", __version__, meter_provider), _Reading(max_names)
    kinds = (COUNTERS, meter.create_observable_counter), (GAUGES, meter.create_observable_gauge)
    for texts, create in kinds:
        for field, text in texts.items():
            name, unit = (_TIMES[field], "s") if field in _TIMES else (field, "")
            create(f"tidegate.{name}", [partial(reading.observe, field)], unit, text)


class _Reading:
    """One collection asks for each instrument in turn, and they share one look at the stores."""

    def __init__(self, most_names: int) -> None:
        self._most_names = checked_most_names(most_names)
        self._figures: dict[str, dict[str, float]] = {}
        self._unread: set[str] = set()
        self._taken_at = 0.0

    def observe(self, field: str, _: CallbackOptions) -> list[Observation]:
        if field not in self._unread or monotonic() - self._taken_at > 1:
            self._figures, self._unread = measure(self._most_names), {*COUNTERS, *GAUGES}
            self._taken_at = monotonic()
        self._unread.discard(field)
        figures = self._figures.items()
        return [Observation(it[field], {"limiter": name}) for name, it in figures if field in it]
