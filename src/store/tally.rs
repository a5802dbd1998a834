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
struct ProcessCounts {
    stripes: [Counts; STRIPES],
    member: Word64,
    next: Word64,
}

// SAFETY: `repr(C)` and only atomics.
unsafe impl Plain for ProcessCounts {}

impl Node for ProcessCounts {
    fn next(&self) -> &Word64 {
        &self.next
    }
}

/// This process's handle on a table's counts. With a GIL, only its holder may add.
pub struct Tally {
    table: Arc<Table>,
    own: Option<&'static ProcessCounts>,
}

impl Tally {
    /// If a segment has no room for its counts, this process goes uncounted.
    pub fn of(table: Arc<Table>) -> Self {
        let mut own = None;
        if let Memory::Shared(segment, listing) = table.memory
            && let Ok(me) = segment.member()
        {
            let process_counts = || {
                segment
                    .list::<ProcessCounts>(listing.process_counts.get())
                    .map_while(Result::ok)
            };
            let inherit = |own: &ProcessCounts| {
                let owner = own.member.get();
                owner == me || segment.is_dead(owner) && own.member.swap_if(owner, me)
            };
            own = process_counts()
                .find(|own| own.member.get() == me)
                .or_else(|| {
                    let sign = |own: &ProcessCounts| own.member.set(me);
                    segment
                        .find_or_add(&listing.process_counts, inherit, sign)
                        .ok()
                });
        }
        Self { table, own }
    }

    #[inline(always)]
    pub fn add(&self, count: Count, amount: u64) {
        let stripes = match (self.own, &self.table.memory) {
            (Some(own), _) => &own.stripes[..PRIVATE_STRIPES],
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
            Memory::Shared(segment, listing) => (segment
                .list::<ProcessCounts>(listing.process_counts.get()))
            .map_while(Result::ok)
            .flat_map(|own| &own.stripes)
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
