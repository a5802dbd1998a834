//! Finds a record for a new key: one that has recovered, a new one, or at last the least used.
//! All of this runs under the table's lock.

use super::index::prefetch;
use super::record::{Form, Record, State};
use super::{Clock, Table};
use crate::algorithm::{Entry, holder_of};

/// How many records each insert looks at before it makes a new one.
const GLANCE: u32 = 4;
/// A full table looks at this many more runs of `GLANCE` before it evicts.
const SAMPLED_RUNS: u32 = 8;
/// And at up to this many, if all that it finds are paused or hold permits.
const MOST_RUNS: u32 = 64;
const SMALL: u32 = MOST_RUNS * GLANCE;
/// While there is room, a record is left this long after it recovers. Keys that recover between
/// their calls would otherwise keep taking each other's records.
const IDLE_NANOS: u64 = 5_000_000;
/// An empty record, such as one whose permits are all back, has no time to tell its age by. Up to
/// this many are left alone, which also keeps any one record's tenancy number from wrapping fast.
const FEW: u32 = 512;
/// The first records get a cache line each, so that busy keys on different cores do not collide.
const SPREAD: u32 = 32 * 1024;
/// The model checks need chains that collide and split within a few keys.
const MOST_CHAINS_A_KEY: u32 = if cfg!(test) { 4 } else { 32 };

/// What "least used" means for an entry.
#[derive(Clone, Copy)]
pub enum Rank {
    ByTime,
    ByCount,
}

/// What the table must know of a limiter to reuse its records.
pub trait Recycling {
    fn clock(&self) -> &Clock;
    fn rank(&self) -> Rank;
}

enum Standing {
    Recovered,
    InUse((u64, u64)),
    Pinned,
}

fn link_of(number: u32) -> u32 {
    number.saturating_add(number.min(SPREAD)).saturating_add(1)
}

/// A lookup that passes another key's record may have to fetch it from the core that last wrote
/// it. So a table has many chains a key while it is small enough to stay in the cores' caches.
fn chains_for(made: u32) -> u32 {
    (MOST_CHAINS_A_KEY * made)
        .min(2 * SPREAD)
        .max(2 * (made + 1 + made.min(SPREAD)))
}

impl Table {
    fn standing(&self, record: &Record, state: State, now: u64, rank: Rank) -> Standing {
        let Entry { time, count } = state.entry();
        match state.form() {
            Form::Vacant => Standing::Recovered,
            Form::Locked => Standing::Pinned,
            _ if holder_of(time).is_some() || self.paused_until(record) > now => Standing::Pinned,
            _ if time <= now => Standing::Recovered,
            _ => Standing::InUse(match rank {
                Rank::ByTime => (time, 0),
                Rank::ByCount => (count, time),
            }),
        }
    }

    /// Whether all that pins a record is processes that have died.
    fn is_abandoned(&self, record: &Record, state: State, now: u64) -> bool {
        let dead = |entry: Entry| {
            entry.count == 0 || holder_of(entry.time).is_some_and(|who| self.memory.is_dead(who))
        };
        self.paused_until(record) <= now
            && match state.form() {
                Form::Inline => dead(state.entry()),
                Form::Listed => self.ring(record, 0).is_some_and(|ring| ring.all(dead)),
                Form::Vacant | Form::Locked => false,
            }
    }

    /// Takes a record from its key, unless a decision on that key gets there first.
    fn vacate(&self, link: u32, record: &Record, state: State) -> bool {
        let vacated = record.swap_state(state, state.vacated());
        if vacated {
            self.unlink(link, record);
            self.drop_block(record);
        }
        vacated
    }

    /// A vacant record that is in no chain.
    pub(super) fn vacant_record(
        &self,
        hash: u64,
        recycling: &dyn Recycling,
    ) -> Option<(u32, &Record)> {
        let (clock, rank) = (recycling.clock(), recycling.rank());
        let now = clock.now();
        let idle_since = match clock {
            Clock::System => now.saturating_sub(IDLE_NANOS),
            Clock::Manual(_) => now,
        };
        let header = self.header();
        let made = header.records.get();
        let mut hand = header.hand.get();
        let recovered = (0..GLANCE.min(made)).find_map(|_| {
            hand = if hand < made - 1 { hand + 1 } else { 0 };
            let (link, record) = (link_of(hand), self.record(link_of(hand))?);
            let state = record.state();
            let resting = made < FEW && state.form() == Form::Inline && state.entry().time == 0;
            let recovered = !resting
                && matches!(
                    self.standing(record, state, idle_since, rank),
                    Standing::Recovered
                );
            (recovered && self.vacate(link, record, state)).then_some((link, record))
        });
        header.hand.set(hand);
        recovered
            .or_else(|| self.new_record(made))
            .or_else(|| self.evict(made, hash, now, rank))
    }

    fn new_record(&self, made: u32) -> Option<(u32, &Record)> {
        if made >= self.max_keys {
            return None;
        }
        let missing = chains_for(made).saturating_sub(self.header().chains.get());
        // Chains beyond one a key only add speed, so having no room for those turns no key away.
        let grown = (0..missing.min(MOST_CHAINS_A_KEY)).try_for_each(|_| self.add_chain());
        if grown.is_none() && self.header().chains.get() <= made {
            return None;
        }
        let link = link_of(made);
        self.records.grow(&self.memory, link - 1, link)?;
        self.header().records.set(made + 1);
        Some((link, self.record(link)?))
    }

    #[inline(never)]
    fn evict(&self, made: u32, hash: u64, now: u64, rank: Rank) -> Option<(u32, &Record)> {
        if made == 0 {
            return None;
        }
        let mut least = None;
        // The links of the records in one run.
        let sample = |run: u32| {
            let draw = (hash ^ u64::from(run)).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 32;
            let first = match made {
                // A small table is read in order, so that no record is missed.
                ..=SMALL => self.header().hand.get() % made + run * GLANCE,
                _ => u32::try_from((draw * u64::from(made)) >> 32).unwrap_or(0) / GLANCE * GLANCE,
            };
            (first..first.saturating_add(GLANCE))
                .map(move |number| link_of(if number < made { number } else { number % made }))
        };
        for link in (0..SAMPLED_RUNS).flat_map(|run| sample(run).step_by(2)) {
            prefetch(self.record(link));
        }
        for run in 0..MOST_RUNS {
            for link in sample(run) {
                let record = self.record(link)?;
                let state = record.state();
                let free = match self.standing(record, state, now, rank) {
                    Standing::Recovered => true,
                    Standing::Pinned => self.is_abandoned(record, state, now),
                    Standing::InUse(usage) => {
                        if least.is_none_or(|(lowest, _, _)| usage < lowest) {
                            least = Some((usage, link, state));
                        }
                        false
                    }
                };
                if free && self.vacate(link, record, state) {
                    return Some((link, record));
                }
            }
            let enough = run + 1 >= SAMPLED_RUNS.min(made);
            if enough && let Some((_, link, state)) = least.take() {
                let record = self.record(link)?;
                if self.vacate(link, record, state) {
                    let evicted = &self.header().evicted;
                    evicted.set(evicted.get().wrapping_add(1));
                    return Some((link, record));
                }
            }
        }
        None
    }

    /// How many keys are recovering, paused or holding permits. Takes no lock.
    pub fn live_keys(&self, now: u64) -> usize {
        (0..self.header().records.get())
            .map_while(|number| self.record(link_of(number)))
            .map(|record| self.standing(record, record.state(), now, Rank::ByTime))
            .filter(|standing| !matches!(standing, Standing::Recovered))
            .count()
    }
}
