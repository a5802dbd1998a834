//! The arithmetic of each limiter: no atomics, no clock and no Python. Times are nanoseconds.

mod bucket;
mod fixed_window;
mod interval;
mod permits;
mod policy;
mod sliding;
mod verdict;

pub use bucket::Bucket;
pub use fixed_window::FixedWindow;
pub use interval::Interval;
pub use permits::{Permits, holder_of};
pub use policy::Policy;
pub use sliding::{MOST_SLICES, Sliding};
pub use verdict::{Ask, Outcome, Verdict, decide};

/// The longest duration that a policy may name: 100 years.
pub const LONGEST: u64 = 36_525 * 86_400 * 1_000_000_000;
/// The wait for something that never comes.
pub const FOREVER: u64 = u64::MAX;
/// The largest limit or cost.
pub const LARGEST_AMOUNT: u64 = 1_000_000_000_000;
/// Where a key's count, debt included, saturates.
pub const LARGEST_COUNT: u64 = (1 << 48) - 1;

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

    fn limit(&self) -> u64;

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
    fn remaining(&self, usage: &impl Usage, _now: u64) -> u64 {
        self.limit().saturating_sub(usage.total())
    }

    /// For a limiter that paces its calls, how long the next one must sleep.
    #[inline(always)]
    fn turn(&self, _usage: &impl Usage, _now: u64) -> Option<u64> {
        None
    }
}
