//! A counter for each period of the calendar. The one entry is the period's end and its count.
//!
//! An entry that is over stays until the next spend replaces it, so a clock that steps back finds
//! the period as it was left.

use super::calendar::{Calendar, Period};
use super::lua::Terms;
use super::{Algorithm, Entry, LARGEST_COUNT, Traits, Usage, World, traits};

/// For how long after its end a store keeps a period.
pub const KEPT_NANOS: u64 = 2 * 86_400 * 1_000_000_000;

#[derive(Clone, Copy, Debug)]
pub struct Quota {
    pub limit: u64,
    pub calendar: Calendar,
}

fn open(usage: &impl Usage, now: u64) -> Option<Entry> {
    Some(usage.newest()).filter(|entry| entry.time > now)
}

impl Algorithm for Quota {
    fn traits(&self) -> &'static Traits {
        &traits::QUOTA
    }

    fn limit(&self) -> u64 {
        self.limit
    }

    fn period(&self) -> u64 {
        self.calendar.period.usual_nanos()
    }

    fn time_to_earn(&self, units: u64) -> u64 {
        // No period is shorter than nine tenths of the usual.
        (units.checked_div(self.limit).unwrap_or(0)).saturating_mul(self.period() / 10 * 9)
    }

    fn arguments(&self) -> String {
        let Calendar {
            period,
            zone,
            anchor,
        } = self.calendar;
        let is_usual = anchor == Calendar::new(period, zone, None).anchor;
        let anchor = if is_usual {
            String::new()
        } else {
            format!(", anchor='{anchor}'")
        };
        let period = Period::ALL[period as usize].1;
        format!(
            "limit={}, period='{period}', tz={}{anchor}",
            self.limit, zone.text
        )
    }

    /// The starts of periods around the store's time, which the script chooses among.
    fn lua_settings(&self, _: u64, terms: &mut Terms) {
        let mut start = terms.store_time.saturating_sub(self.period() / 2);
        terms
            .bytes
            .extend_from_slice(&terms.token.to_le_bytes()[..6]);
        for _ in 0..3 {
            start = self.calendar.next_start(start);
            terms.number(start / 1_000_000_000);
        }
    }

    fn expire(&self, _: &mut impl Usage, _: u64) {}

    fn wait(&self, usage: &mut impl Usage, now: u64, cost: u64, _: &impl World) -> u64 {
        open(usage, now)
            .filter(|it| it.count + cost > self.limit)
            .map_or(0, |it| it.time - now)
    }

    fn spend(&self, usage: &mut impl Usage, now: u64, cost: u64, _: &impl World) -> Option<u64> {
        let count = (self.used(usage, now) + cost).min(LARGEST_COUNT);
        let time = self.rests_at(usage, now);
        usage.replace(Entry { time, count });
        Some(time)
    }

    fn give_back(&self, usage: &mut impl Usage, now: u64, cost: u64, receipt: Option<u64>) {
        if let Some(Entry { time, count }) = open(usage, now)
            && receipt.is_none_or(|end| end == time)
        {
            let count = count.saturating_sub(cost);
            usage.replace(Entry { time, count });
        }
    }

    fn used(&self, usage: &impl Usage, now: u64) -> u64 {
        open(usage, now).map_or(0, |entry| entry.count)
    }

    fn rests_at(&self, usage: &impl Usage, now: u64) -> u64 {
        open(usage, now).map_or_else(|| self.calendar.next_start(now), |entry| entry.time)
    }
}
