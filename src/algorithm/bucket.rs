//! Token and leaky buckets (GCRA). The one entry is the moment the bucket is back at rest:
//! `time` rounded up to a nanosecond, less `count` ticks.

use super::interval::Span;
use super::lua::Terms;
use super::{
    Algorithm, Entry, Interval, LARGEST_AMOUNT, LONGEST, Traits, Usage, World, seconds, traits,
};

const DEEPEST_DEBT: u64 = 2 * LONGEST;

#[derive(Clone, Copy, Debug)]
pub struct Bucket {
    rate: f64,
    per: u64,
    interval: Interval,
    /// A leaky bucket: callers sleep until their turn.
    paces: bool,
    capacity: u64,
    one: Span,
    whole: Span,
}

impl Bucket {
    /// None if refilling takes over `LONGEST`.
    pub fn new(rate: f64, capacity: u64, per: u64, paces: bool) -> Option<Self> {
        let interval = Interval::new(rate, per)?;
        let (one, whole) = (interval.times(1), interval.times(capacity));
        (whole.nanos <= LONGEST).then_some(Self {
            rate,
            per,
            interval,
            paces,
            capacity,
            one,
            whole,
        })
    }

    /// At a rate of 0 it admits nothing.
    #[allow(
        clippy::cast_possible_truncation,
        clippy::cast_sign_loss,
        reason = "it is in range"
    )]
    pub fn at_rate(&self, rate: f64) -> Option<Self> {
        let capacity = (self.capacity as f64 * rate / self.rate).round();
        match rate > 0.0 {
            true => Self::new(
                rate,
                capacity.clamp(1.0, LARGEST_AMOUNT as f64) as u64,
                self.per,
                self.paces,
            ),
            false => Self::new(self.rate, 0, self.per, self.paces),
        }
    }

    pub fn with_capacity(self, capacity: u64) -> Self {
        let whole = self.interval.times(capacity);
        Self {
            capacity,
            whole,
            ..self
        }
    }

    /// The time until the bucket is at rest.
    #[inline(always)]
    fn debt(&self, usage: &impl Usage, now: u64) -> Span {
        let Entry { time, count } = usage.newest();
        Span {
            nanos: time.saturating_sub(now),
            // An entry written at another rate may count in finer ticks.
            short: count.min(self.interval.ticks_per_nano - 1),
        }
    }

    #[inline(always)]
    fn units_in(&self, debt: Span) -> u64 {
        let units = self.interval.ticks_of(debt).div_ceil(self.interval.ticks);
        u64::try_from(units).unwrap_or(u64::MAX)
    }

    #[inline(always)]
    fn debt_after(&self, usage: &impl Usage, now: u64, cost: u64) -> Span {
        let price = match cost {
            1 => self.one,
            _ => self.interval.times(cost),
        };
        self.interval.add(self.debt(usage, now), price)
    }
}

#[inline(always)]
fn entry_for(debt: Span, now: u64) -> Entry {
    Entry {
        time: now + debt.nanos.min(DEEPEST_DEBT),
        count: debt.short,
    }
}

impl Algorithm for Bucket {
    #[inline(always)]
    fn traits(&self) -> &'static Traits {
        match self.paces {
            true => &traits::LEAKY_BUCKET,
            false => &traits::TOKEN_BUCKET,
        }
    }

    fn period(&self) -> u64 {
        self.per
    }

    #[inline(always)]
    fn recovery(&self) -> u64 {
        self.whole.nanos
    }

    fn time_to_earn(&self, units: u64) -> u64 {
        self.interval.times(units).nanos
    }

    fn arguments(&self) -> String {
        let Self { rate, capacity, .. } = self;
        format!(
            "rate={rate}, capacity={capacity}, per={}",
            seconds(self.per)
        )
    }

    fn lua_settings(&self, cost: u64, terms: &mut Terms) {
        terms.flag(self.paces).number(self.interval.ticks_per_nano);
        for span in [self.whole, self.interval.times(cost)] {
            terms.time(span.nanos).number(span.short);
        }
    }

    fn lua_usage(&self, short: u64, nanos: u64) -> u64 {
        self.units_in(Span { nanos, short })
    }

    #[inline(always)]
    fn limit(&self) -> u64 {
        self.capacity
    }

    #[inline(always)]
    fn wait(&self, usage: &mut impl Usage, now: u64, cost: u64, _: &impl World) -> u64 {
        let debt = self.debt_after(usage, now, cost);
        (debt
            .nanos
            .saturating_add(u64::from(debt.short < self.whole.short)))
        .saturating_sub(self.whole.nanos)
    }

    #[inline(always)]
    fn spend(&self, usage: &mut impl Usage, now: u64, cost: u64, _: &impl World) -> Option<u64> {
        let entry = entry_for(self.debt_after(usage, now, cost), now);
        usage.replace(entry);
        Some(entry.time)
    }

    fn give_back(&self, usage: &mut impl Usage, now: u64, cost: u64, receipt: Option<u64>) {
        // Taking back a turn with others queued behind it would hand out one turn twice.
        if usage.entries() == 0 || self.paces && receipt != Some(usage.newest().time) {
            return;
        }
        let mut credit = self.interval.ticks.saturating_mul(u128::from(cost));
        if let Some(repaid_at) = receipt {
            let nanos = repaid_at.saturating_sub(now);
            credit = credit.min(self.interval.ticks_of(Span { nanos, short: 0 }));
        }
        let debt = self.interval.ticks_of(self.debt(usage, now));
        match debt.saturating_sub(credit) {
            0 => usage.pop_newest(),
            left => usage.replace(entry_for(self.interval.span_of(left), now)),
        }
    }

    #[inline(always)]
    fn used(&self, usage: &impl Usage, now: u64) -> u64 {
        self.units_in(self.debt(usage, now))
    }

    #[inline(always)]
    fn turn(&self, usage: &impl Usage, now: u64) -> Option<u64> {
        self.paces.then_some(self.debt(usage, now).nanos)
    }
}
