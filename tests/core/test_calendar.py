"""Periods against `zoneinfo`."""

import calendar
import itertools
import os
import pickle
from datetime import UTC, date, datetime, timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo, available_timezones

import pytest

from tests.redis.tools import output_of
from tidegate import MemoryStore, Quota, SharedStore
from tidegate.testing import ManualClock, isolated

ZONES = sorted(available_timezones() - {"Factory", "localtime"})


def start_of(day, zone):
    """The first second whose local date is that day or later."""
    guess = int(datetime(day.year, day.month, day.day, tzinfo=zone).timestamp())
    while datetime.fromtimestamp(guess - 60, zone).date() >= day:
        guess -= 60
    return guess


def ends(quota, clock, start, count):
    clock.set(start)
    for _ in range(count):
        clock.advance(quota.peek().reset_after)
        yield round(clock.now())


def days_around_changes(zone):
    """From 2010, when midnights went missing in Brazil and a day in Samoa, to 2040."""
    noons = [datetime(2010, 1, 1, 12, tzinfo=zone) + timedelta(weeks=n) for n in range(1570)]
    changed = [a for a, b in itertools.pairwise(noons) if a.utcoffset() != b.utcoffset()]
    return [it.date() for it in changed or noons[:1]]


def test_days_in_every_zone_through_every_change_of_clock():
    for name in ZONES:
        zone, clock = ZoneInfo(name), ManualClock()
        quota = Quota(1, "day", tz=name, name="q", clock=clock)
        for first in days_around_changes(zone):
            starts = sorted({start_of(first + timedelta(n), zone) for n in range(9)})
            assert [*ends(quota, clock, starts[0], len(starts) - 1)] == starts[1:], (name, first)


@pytest.mark.parametrize("day", [1, 15, 28, 29, 30, 31])
@pytest.mark.parametrize(
    "name", ["UTC", "America/Sao_Paulo", "America/Havana", "Pacific/Kiritimati"]
)
def test_months_keep_their_anchor(name, day):
    zone, clock = ZoneInfo(name), ManualClock()
    quota = Quota(1, "month", tz=zone, anchor=date(2031, 1, day), name="q", clock=clock)
    months = [(year, month) for year in range(2015, 2030) for month in range(1, 13)]
    starts = [start_of(date(*it, min(day, calendar.monthrange(*it)[1])), zone) for it in months]
    assert [*ends(quota, clock, starts[0], len(starts) - 1)] == starts[1:]
    assert [*ends(quota, clock, starts[5] - 1, 1)] == [starts[5]]


@pytest.mark.parametrize(
    ("period", "anchor", "expected"),
    [
        ("week", None, ["2027-01-11", "2027-01-18"]),
        (" Weekly", date(2020, 2, 29), ["2027-01-09", "2027-01-16"]),
        ("daily", "2020-02-29", ["2027-01-06", "2027-01-07"]),
        ("year", None, ["2028-01-01", "2029-01-01"]),
        ("years", date(2024, 2, 29), ["2027-02-28", "2028-02-29"]),
        (
            "month",
            datetime(2026, 3, 9, 23, tzinfo=ZoneInfo("America/Lima")),
            ["2027-01-10", "2027-02-10"],
        ),
    ],
)
def test_other_periods(period, anchor, expected):
    clock = ManualClock()
    quota = Quota(1, period, anchor=anchor, name="q", clock=clock)
    found = ends(quota, clock, datetime(2027, 1, 5, 8, tzinfo=UTC).timestamp(), 2)
    assert [f"{datetime.fromtimestamp(it, UTC):%F %T}" for it in found] == [
        f"{it} 00:00:00" for it in expected
    ]


class Nameless(tzinfo):
    """Like dateutil's, it can only be asked."""

    zone_ = ZoneInfo("America/Santiago")
    __hash__ = None

    def utcoffset(self, moment):
        return moment and moment.replace(tzinfo=self.zone_).utcoffset()

    def fromutc(self, moment):
        return moment.replace(tzinfo=UTC).astimezone(self.zone_).replace(tzinfo=self)


@pytest.mark.parametrize(
    ("tz", "same"),
    [
        (Nameless(), "America/Santiago"),
        (timezone(timedelta(hours=5, minutes=30)), "Asia/Kolkata"),
        (UTC, "UTC"),
        ("-05:00", "America/Lima"),
        (" america/new york", "America/New_York"),
    ],
)
def test_any_way_to_give_a_zone(tz, same):
    clock = ManualClock()
    one, other = (Quota(1, "day", tz=it, name="q", clock=clock) for it in (tz, same))
    assert [*ends(one, clock, 1.8e9, 800)] == [*ends(other, clock, 1.8e9, 800)]


def test_zones_need_no_data_on_the_system(tmp_path):
    program = "import tidegate; print(tidegate.Quota(1, 'day', tz='Asia/Tokyo', name='q'))"
    (tmp_path / "UTC").write_bytes(b"")
    assert "Asia/Tokyo" in output_of(program, env=os.environ | {"TZDIR": str(tmp_path)})


@pytest.mark.parametrize(
    ("options", "error", "said"),
    [
        ({"period": "hour"}, ValueError, "period must be"),
        ({"period": 30}, TypeError, "period must be"),
        ({"tz": "Mars/Olympus"}, ValueError, "IANA name"),
        ({"tz": "../../etc/passwd"}, ValueError, "IANA name"),
        ({"tz": None}, TypeError, "tz must be"),
        ({"anchor": "1/2/2027"}, ValueError, "anchor must be a date"),
        ({"anchor": 31}, TypeError, "anchor must be a date"),
        ({"name": None}, TypeError, "name must be"),
    ],
)
def test_bad_arguments(options, error, said):
    with pytest.raises(error, match=said):
        Quota(**{"limit": 1, "period": "month", "name": "q", **options})


def test_it_refuses_a_place_that_forgets():
    for store in (None, SharedStore("never made")):
        with pytest.raises(ValueError, match=r"sqlite:///.*redis://"):
            Quota(1, "day", name="q", store=store).hit()
    assert Quota(1, "day", name="q", store=MemoryStore()).hit()
    with isolated():
        assert Quota(1, "day", name="q").hit().reset_after == 86_400


def test_it_pickles(tmp_path):
    quota = Quota(2, "month", tz=Nameless(), name="q", store=f"sqlite:///{tmp_path}/q.db")
    assert [quota.hit().remaining, pickle.loads(pickle.dumps(quota)).hit().remaining] == [1, 0]
