//! The sliding window and the sliding log. Each entry is an expiry and a count; the two differ
//! only in how the expiry is rounded.

use super::lua::Terms;
use super::{Algorithm, Entry, LARGEST_COUNT, Traits, Usage, World, seconds, traits};

pub const MOST_SLICES: u64 = 1000;
/// Up to this limit a log keeps every expiry exactly.
const EXACT_LIMIT: u64 = 128;
/// Above it, expiries round up to this fraction of the window.
const STEPS: u64 = 100;

#[derive(Clone, Copy, Debug)]
pub struct Sliding {
    limit: u64,
    window: u64,
    /// 0 for a log.
    slices: u64,
    /// The most that rounding is sure to bring an expiry forward.
    early: u64,
}

impl Sliding {
    pub fn log(limit: u64, window: u64) -> Self {
        Self {
            limit,
            window,
            slices: 0,
            early: 0,
        }
    }

    pub fn window(limit: u64, window: u64, slices: u64) -> Self {
        Self {
            limit,
            window,
            slices,
            early: (window / slices).saturating_sub(1),
        }
    }

    pub fn with_limit(self, limit: u64) -> Self {
        Self { limit, ..self }
    }

    /// For how long spends share one expiry.
    pub fn grain(&self) -> u64 {
        match self.slices {
            0 => self.step().unwrap_or(0),
            _ => self.early,
        }
    }

    /// For how much longer a spend would expire no later than the newest, which does in `reset`.
    pub fn time_in_grain(&self, reset: u64) -> u64 {
        (reset + self.early).saturating_sub(self.window)
    }

    /// What a log's expiries are rounded up to, unless they are exact.
    #[inline(always)]
    fn step(&self) -> Option<u64> {
        (self.limit > EXACT_LIMIT).then(|| (self.window / STEPS).max(1))
    }

    #[inline(always)]
    fn expiry(&self, now: u64) -> u64 {
        if self.slices > 0 {
            let (window, slices) = (u128::from(self.window), u128::from(self.slices));
            let phase = now % self.window;
            let start = (u128::from(phase) * slices / window * window).div_ceil(slices);
            now - phase + u64::try_from(start).unwrap_or(phase) + self.window
        } else if let Some(step) = self.step() {
            (now + self.window).next_multiple_of(step)
        } else {
            now + self.window
        }
    }
}

impl Algorithm for Sliding {
    #[inline(always)]
    fn traits(&self) -> &'static Traits {
        match self.slices {
            0 => &traits::SLIDING_LOG,
            _ => &traits::SLIDING_WINDOW,
        }
    }

    #[inline(always)]
    fn period(&self) -> u64 {
        self.window
    }

    fn arguments(&self) -> String {
        let common = format!("limit={}, window={}", self.limit, seconds(self.window));
        match self.slices {
            0 => common,
            slices => format!("{common}, slices={slices}"),
        }
    }

    fn lua_settings(&self, _: u64, terms: &mut Terms) {
        terms.number(self.slices).time(self.window).time(self.early);
        terms.time(self.step().unwrap_or(0));
    }

    #[inline(always)]
    fn limit(&self) -> u64 {
        self.limit
    }

    #[inline(always)]
    fn wait(&self, usage: &mut impl Usage, now: u64, cost: u64, _: &impl World) -> u64 {
        let mut excess = (usage.total() + cost).saturating_sub(self.limit);
        let mut fits_at = now;
        for index in 0..usage.entries() {
            if excess == 0 {
                break;
            }
            let entry = usage.get(index);
            (fits_at, excess) = (entry.time, excess.saturating_sub(entry.count));
        }
        fits_at.saturating_sub(now)
    }

    #[inline(always)]
    fn spend(&self, usage: &mut impl Usage, now: u64, cost: u64, _: &impl World) -> Option<u64> {
        let count = cost.min(LARGEST_COUNT - usage.total());
        let newest = usage.newest();
        let mut time = newest.time;
        // Most spends join the newest entry, and need no division.
        if usage.entries() == 0 || time.saturating_add(self.early) < now + self.window {
            time = time.max(self.expiry(now));
        }
        // With no room for another entry the newest is extended: late, never early. But a
        // shortage of space must not cause refusals.
        if time == newest.time || !usage.push(Entry { time, count }) {
            time = if usage.is_cramped() {
                newest.time
            } else {
                time
            };
            let count = newest.count + count;
            usage.set(usage.entries() - 1, Entry { time, count });
        }
        Some(time)
    }

    fn give_back(&self, usage: &mut impl Usage, _: u64, mut cost: u64, receipt: Option<u64>) {
        for index in (0..usage.entries()).rev() {
            let Entry { time, count } = usage.get(index);
            if cost > 0 && receipt.is_none_or(|expiry| expiry == time) {
                let left = count.saturating_sub(cost);
                usage.set(index, Entry { time, count: left });
                cost -= count - left;
            }
        }
        usage.trim();
    }
}
