//! Concurrency. Each entry is one process's permits, its `time` a mark that never passes.

use super::lua::Terms;
use super::{Algorithm, Entry, LARGEST_COUNT, Traits, Usage, World, traits};

#[derive(Clone, Copy, Debug)]
pub struct Permits {
    pub limit: u64,
}

#[inline(always)]
fn mark_of(holder: u64) -> u64 {
    !holder
}

/// The process that an entry's `time` stands for, if it is not a real time.
#[inline(always)]
pub fn holder_of(time: u64) -> Option<u64> {
    (!time <= LARGEST_COUNT).then_some(!time)
}

#[inline(always)]
fn position(usage: &impl Usage, holder: u64) -> Option<usize> {
    (0..usage.entries()).find(|&index| usage.get(index).time == mark_of(holder))
}

impl Permits {
    #[inline(always)]
    pub fn held(usage: &impl Usage, holder: u64) -> u64 {
        position(usage, holder).map_or(0, |index| usage.get(index).count)
    }

    /// Frees the permits of processes that have died.
    #[inline(always)]
    pub fn reap(usage: &mut impl Usage, world: &impl World) {
        for index in 0..usage.entries() {
            let Entry { time, count } = usage.get(index);
            if count > 0 && world.is_dead(!time) {
                usage.set(index, Entry { time, count: 0 });
            }
        }
        usage.trim();
    }
}

impl Algorithm for Permits {
    const TIMED: bool = false;

    #[inline(always)]
    fn traits(&self) -> &'static Traits {
        &traits::CONCURRENCY
    }

    fn period(&self) -> u64 {
        0
    }

    fn arguments(&self) -> String {
        format!("limit={}", self.limit)
    }

    /// The store appends its leases.
    fn lua_settings(&self, _: u64, _: &mut Terms) {}

    #[inline(always)]
    fn limit(&self) -> u64 {
        self.limit
    }

    #[inline(always)]
    fn expire(&self, _: &mut impl Usage, _: u64) {}

    #[inline(always)]
    fn wait(&self, usage: &mut impl Usage, _: u64, cost: u64, world: &impl World) -> u64 {
        if usage.total() + cost > self.limit {
            Self::reap(usage, world);
        }
        u64::from(usage.total() + cost > self.limit)
    }

    #[inline(always)]
    fn spend(&self, usage: &mut impl Usage, _: u64, cost: u64, world: &impl World) -> Option<u64> {
        let holder = world.holder();
        let time = mark_of(holder);
        let vacant = || (0..usage.entries()).find(|&index| usage.get(index).count == 0);
        if let Some(index) = position(usage, holder).or_else(vacant) {
            let count = usage.get(index).count + cost;
            usage.set(index, Entry { time, count });
        } else if !usage.push(Entry { time, count: cost }) {
            Self::reap(usage, world);
            return None;
        }
        Some(holder)
    }

    /// The receipt is the holder.
    #[inline(always)]
    fn give_back(&self, usage: &mut impl Usage, _: u64, cost: u64, receipt: Option<u64>) {
        if let Some(index) = receipt.and_then(|holder| position(usage, holder)) {
            let Entry { time, count } = usage.get(index);
            let count = count.saturating_sub(cost);
            usage.set(index, Entry { time, count });
            usage.trim();
        }
    }
}
