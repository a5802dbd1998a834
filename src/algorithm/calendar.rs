//! When a quota's periods start: at local midnight, on the day that its anchor names.

use jiff::civil::Date;
use jiff::tz::TimeZone;
use jiff::{Span, Timestamp};

const DAY: u64 = 86_400 * 1_000_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Period {
    Day,
    Week,
    Month,
    Year,
}

impl Period {
    pub const ALL: [(Self, &str); 4] = [
        (Self::Day, "day"),
        (Self::Week, "week"),
        (Self::Month, "month"),
        (Self::Year, "year"),
    ];

    /// As a rate string has it.
    pub fn usual_nanos(self) -> u64 {
        [1, 7, 30, 365][self as usize] * DAY
    }
}

#[derive(Debug)]
pub struct Zone {
    pub rules: TimeZone,
    /// As Python would write the argument.
    pub text: String,
}

#[derive(Clone, Copy, Debug)]
pub struct Calendar {
    pub period: Period,
    pub zone: &'static Zone,
    /// The first start of a period in 2000, a leap year.
    pub anchor: Date,
}

impl Calendar {
    /// With no anchor, periods start on Monday, on the 1st or on 1 January.
    pub fn new(period: Period, zone: &'static Zone, anchor: Option<Date>) -> Self {
        const MONDAY: i8 = 3;
        let (month, day) = match (period, anchor) {
            (Period::Week, None) => (1, MONDAY),
            (Period::Week, Some(it)) => (1, MONDAY + it.weekday().to_monday_zero_offset()),
            (Period::Day, _) | (_, None) => (1, 1),
            (Period::Month, Some(it)) => (1, it.day()),
            (Period::Year, Some(it)) => (it.month(), it.day()),
        };
        let anchor = jiff::civil::date(2000, month, day);
        Self {
            period,
            zone,
            anchor,
        }
    }

    /// Of the period that is so many after the anchor's. A short month's last day stands for a
    /// later one, a missing midnight is the moment after the gap, and a doubled one is the first.
    fn start(&self, number: i64) -> Option<Timestamp> {
        let span = match self.period {
            Period::Day => Span::new().try_days(number),
            Period::Week => Span::new().try_weeks(number),
            Period::Month => Span::new().try_months(number),
            Period::Year => Span::new().try_years(number),
        };
        let midnight = self.anchor.checked_add(span.ok()?).ok()?.at(0, 0, 0, 0);
        let readings = self.zone.rules.to_ambiguous_timestamp(midnight);
        let (earlier, start) = (readings.earlier().ok()?, readings.compatible().ok()?);
        // A gap that begins before midnight ends at a change of clock.
        let change = (earlier < start).then(|| self.zone.rules.following(earlier).next());
        Some(
            change
                .flatten()
                .map_or(start, |it| it.timestamp().min(start)),
        )
    }

    /// The first start of a period after `now`. Both are nanoseconds since the Unix epoch.
    pub fn next_start(&self, now: u64) -> u64 {
        let next = || {
            let now = Timestamp::from_nanosecond(now.into()).ok()?;
            let (today, anchor) = (self.zone.rules.to_datetime(now).date(), self.anchor);
            let (days, years) = (
                today.duration_since(anchor).as_hours() / 24,
                today.year() - anchor.year(),
            );
            let near = match self.period {
                Period::Day => days,
                Period::Week => days.div_euclid(7),
                Period::Month => i64::from(years * 12 + i16::from(today.month() - anchor.month())),
                Period::Year => years.into(),
            };
            let start = (near..near + 4)
                .filter_map(|it| self.start(it))
                .find(|it| *it > now)?;
            u64::try_from(start.as_nanosecond()).ok()
        };
        next().unwrap_or(now + self.period.usual_nanos())
    }
}
