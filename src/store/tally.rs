//! Counts of decisions. Each writer has its own cache line, so counting needs no atomic add.

use std::sync::Arc;

use super::Table;
use super::atomics::{Plain, Word64};
use super::memory::Memory;
use super::segment::Node;

/// Without the GIL, each thread takes a stripe of its own while one is free.
const STRIPES: usize = 8;
pub const PRIVATE_STRIPES: usize = if cfg!(Py_GIL_DISABLED) { STRIPES } else { 1 };

#[derive(Clone, Copy)]
pub enum Count {
    Allowed,
    Refused,
    Waited,
    Degraded,
}

#[derive(Default)]
#[repr(C, align(64))]
pub struct Counts([Word64; 4]);

/// One process's counts in a segment. Another carries it on when that one has died.
#[repr(C)]
struct Lane {
    stripes: [Counts; STRIPES],
    member: Word64,
    next: Word64,
}

// SAFETY: `repr(C)` and only atomics.
unsafe impl Plain for Lane {}

impl Node for Lane {
    fn next(&self) -> &Word64 {
        &self.next
    }
}

/// This process's handle on a table's counts. With a GIL, only its holder may add.
pub struct Tally {
    table: Arc<Table>,
    lane: Option<&'static Lane>,
}

impl Tally {
    /// If a segment has no room for a lane, this process goes uncounted.
    pub fn of(table: Arc<Table>) -> Self {
        let mut lane = None;
        if let Memory::Shared(segment, listing) = table.memory
            && let Ok(me) = segment.member()
        {
            let lanes = || {
                segment
                    .list::<Lane>(listing.lanes.get())
                    .map_while(Result::ok)
            };
            let inherit = |lane: &Lane| {
                let owner = lane.member.get();
                owner == me || segment.is_dead(owner) && lane.member.swap_if(owner, me)
            };
            lane = lanes().find(|lane| lane.member.get() == me).or_else(|| {
                let sign = |lane: &Lane| lane.member.set(me);
                segment.find_or_add(&listing.lanes, inherit, sign).ok()
            });
        }
        Self { table, lane }
    }

    #[inline(always)]
    pub fn add(&self, count: Count, amount: u64) {
        let stripes = match (self.lane, &self.table.memory) {
            (Some(lane), _) => &lane.stripes[..PRIVATE_STRIPES],
            (None, Memory::Private(private)) => &private.counts[..],
            (None, Memory::Shared(..)) => return,
        };
        match own_stripe() {
            Some(stripe) => {
                let counter = &stripes[stripe].0[count as usize];
                counter.set(counter.get().wrapping_add(amount));
            }
            None => _ = stripes[PRIVATE_STRIPES - 1].0[count as usize].add(amount),
        }
    }

    /// Summed over every process.
    pub fn total(&self, count: Count) -> u64 {
        let sum = |total: u64, stripe: &Counts| total.wrapping_add(stripe.0[count as usize].get());
        match &self.table.memory {
            Memory::Private(private) => private.counts.iter().fold(0, sum),
            Memory::Shared(segment, listing) => (segment.list::<Lane>(listing.lanes.get()))
                .map_while(Result::ok)
                .flat_map(|lane| &lane.stripes)
                .fold(0, sum),
        }
    }
}

#[cfg(not(Py_GIL_DISABLED))]
#[inline(always)]
fn own_stripe() -> Option<usize> {
    Some(0)
}

/// None for the threads that share the last stripe.
#[cfg(Py_GIL_DISABLED)]
#[inline(always)]
fn own_stripe() -> Option<usize> {
    use std::sync::atomic::AtomicBool;
    use std::sync::atomic::Ordering::{Acquire, Release};

    static TAKEN: [AtomicBool; STRIPES - 1] = [const { AtomicBool::new(false) }; STRIPES - 1];
    struct Claim(Option<usize>);
    impl Drop for Claim {
        fn drop(&mut self) {
            self.0
                .inspect(|stripe| TAKEN[*stripe].store(false, Release));
        }
    }
    thread_local! {
        static CLAIM: Claim = Claim(TAKEN.iter().position(|taken| !taken.swap(true, Acquire)));
    }
    CLAIM.try_with(|claim| claim.0).ok().flatten()
}
