//! The arithmetic of each limiter: no atomics, no clock and no Python. Times are nanoseconds.

/// Runs `$body` with a policy's algorithm, or `$off` if it is switched off.
macro_rules! with_algorithm {
    ($policy:expr, $algorithm:ident => $body:expr, $off:expr) => {
        match $policy {
            Policy::Bucket($algorithm) => $body,
            Policy::Fixed($algorithm) => $body,
            Policy::Sliding($algorithm) => $body,
            Policy::Permits($algorithm) => $body,
            Policy::Quota($algorithm) => $body,
            Policy::Learnt($algorithm) => $body,
            Policy::Off { .. } => $off,
        }
    };
}

mod bucket;
mod calendar;
mod fixed_window;
mod interval;
mod learnt;
pub mod lua;
pub mod overload;
mod permits;
mod policy;
mod quota;
mod sliding;
mod stock;
pub mod traits;
mod verdict;
pub mod words;

pub use bucket::Bucket;
pub use calendar::{Calendar, Period, Zone};
pub use fixed_window::FixedWindow;
pub use interval::Interval;
pub use learnt::{Answer, Fate, LearntLimit, Reading};
pub use permits::{Permits, holder_of};
pub use policy::Policy;
pub use quota::{KEPT_NANOS, Quota};
pub use sliding::{MOST_SLICES, Sliding};
pub use stock::{Lot, Stock};
pub use traits::Traits;
pub use verdict::{Ask, Op, Outcome, Verdict, decide};
pub(crate) use with_algorithm;

/// The longest duration that a policy may name: 100 years.
pub const LONGEST: u64 = 36_525 * 86_400 * 1_000_000_000;
/// The wait for something that never comes.
pub const FOREVER: u64 = u64::MAX;
/// The largest limit or cost.
pub const LARGEST_AMOUNT: u64 = 1_000_000_000_000;
/// Where a key's count, debt included, saturates.
pub const LARGEST_COUNT: u64 = (1 << 48) - 1;

fn seconds(nanos: u64) -> f64 {
    nanos as f64 / 1e9
}

/// Some usage, all of which is over at `time`. The default is none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Entry {
    pub time: u64,
    pub count: u64,
}

/// One key's entries, oldest first. Buckets and fixed windows keep at most one.
pub trait Usage {
    fn entries(&self) -> usize;
    fn get(&self, index: usize) -> Entry;
    fn set(&mut self, index: usize, entry: Entry);
    /// False if there is no room.
    fn push(&mut self, entry: Entry) -> bool;
    /// Whether a `push` fails for a shortage in the store, and not because a key has its most.
    fn is_cramped(&self) -> bool;
    fn pop_oldest(&mut self);
    fn pop_newest(&mut self);
    /// The sum of the counts.
    fn total(&self) -> u64;

    #[inline(always)]
    fn newest(&self) -> Entry {
        match self.entries() {
            0 => Entry::default(),
            entries => self.get(entries - 1),
        }
    }

    /// For algorithms that keep one entry.
    #[inline(always)]
    fn replace(&mut self, entry: Entry) {
        match self.entries() {
            0 => _ = self.push(entry),
            _ => self.set(0, entry),
        }
    }

    /// Drops entries at either end that count nothing.
    #[inline(always)]
    fn trim(&mut self) {
        while self.entries() > 0 && self.newest().count == 0 {
            self.pop_newest();
        }
        while self.entries() > 0 && self.get(0).count == 0 {
            self.pop_oldest();
        }
    }
}

/// What an algorithm may need to know besides the time.
pub trait World {
    /// When the calendar next reaches a multiple of `window` since the Unix epoch.
    fn next_edge(&self, now: u64, window: u64) -> u64;
    /// Who this process is, as a holder of permits. Never 0.
    fn holder(&self) -> u64;
    fn is_dead(&self, holder: u64) -> bool;
}

pub trait Algorithm {
    /// Whether usage ends with time, rather than with a release.
    const TIMED: bool = true;

    fn traits(&self) -> &'static Traits;

    fn limit(&self) -> u64;

    /// A bucket's `per` or a window's length; otherwise 0.
    fn period(&self) -> u64;

    /// The time in which a whole limit comes back.
    #[inline(always)]
    fn recovery(&self) -> u64 {
        if Self::TIMED { self.period() } else { FOREVER }
    }

    /// The least time in which a further `units` can come back, once one has.
    fn time_to_earn(&self, units: u64) -> u64 {
        // A first window or slice may be about to end.
        (units.checked_div(self.limit()).unwrap_or(0)).saturating_mul(self.period())
    }

    /// The arguments of the Python constructor, as they are written.
    fn arguments(&self) -> String;

    /// Appends what the Lua twin reads of its settings.
    fn lua_settings(&self, cost: u64, terms: &mut lua::Terms);

    /// The units in use, given the amount and the time to rest that the Lua twin returned.
    fn lua_usage(&self, amount: u64, _rest: u64) -> u64 {
        amount
    }

    /// Drops what no longer counts. The other methods expect this to have run.
    #[inline(always)]
    fn expire(&self, usage: &mut impl Usage, now: u64) {
        while usage.entries() > 0 && usage.get(0).time <= now {
            usage.pop_oldest();
        }
    }

    /// How long until `cost`, which is within the limit, fits. 0 if it fits now.
    fn wait(&self, usage: &mut impl Usage, now: u64, cost: u64, world: &impl World) -> u64;

    /// Spends whether or not it fits, and returns the receipt. None if there was no room.
    fn spend(&self, usage: &mut impl Usage, now: u64, cost: u64, world: &impl World)
    -> Option<u64>;

    /// Gives back live units: those of one receipt, or else the newest.
    fn give_back(&self, usage: &mut impl Usage, now: u64, cost: u64, receipt: Option<u64>);

    #[inline(always)]
    fn used(&self, usage: &impl Usage, _now: u64) -> u64 {
        usage.total()
    }

    /// When its whole limit is back.
    #[inline(always)]
    fn rests_at(&self, usage: &impl Usage, _now: u64) -> u64 {
        if Self::TIMED { usage.newest().time } else { 0 }
    }

    /// For a limiter that paces its calls, how long the next one must sleep.
    #[inline(always)]
    fn turn(&self, _usage: &impl Usage, _now: u64) -> Option<u64> {
        None
    }
}
