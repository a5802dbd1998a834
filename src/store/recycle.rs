//! Finds space: what has recovered, else what is free, else new space, and at last what is in use.
//! All of this runs under the pool's lock.

use std::cmp::Reverse;
use std::sync::atomic::Ordering::Relaxed;

use super::Clock;
use super::catalogue::{Field, Flag, Limit};
use super::index::prefetch;
use super::pool::{Pool, Unavailable};
use super::record::{Form, Kind, Record, State};
use crate::algorithm::{Entry, holder_of};

/// How many things the sweep looks at for a new record. For a block it is twice that.
const GLANCE: u32 = 4;
/// An eviction looks at so many regions, and at up to the second number if it finds nothing.
const SAMPLED_REGIONS: u32 = 8;
const MOST_REGIONS: u32 = 128;
const MOST_RACES: u64 = 16;
const SMALLEST_REGION_CLASS: u32 = 3;
/// While there is room, a record is left this long after it recovers. Keys that recover between
/// their calls would otherwise keep taking each other's records.
const IDLE_NANOS: u64 = 5_000_000;
/// An empty record, such as one whose permits are all back, has no time to tell its age by. Up to
/// this many are left alone, which also keeps any one record's tenancy number from wrapping fast.
pub(super) const FEW: u32 = 512;

/// Who wants space.
#[derive(Clone, Copy)]
pub(super) struct Need {
    /// The limit, or 0. It is not removed to make room, and nor is the record `keep`.
    pub limit: u32,
    pub keep: u32,
    /// Varies the sample.
    pub hash: u64,
}

/// Ordered from the first to go to the last.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Standing {
    Spare,
    InUse {
        slots_of_its_limit: Reverse<u64>,
        was_refused: bool,
        usage: (u64, u64),
    },
    Pinned,
}

impl Pool {
    /// `now` is the system's time.
    #[inline(always)]
    pub(super) fn standing_of_key(&self, record: &Record, state: State, now: u64) -> Standing {
        let Some(limit) = self.limit_of(record).filter(|it| !it.has(Flag::Discarded)) else {
            return match state.form() {
                Form::Locked => Standing::Pinned,
                _ => Standing::Spare,
            };
        };
        let (Entry { time, count }, now) = (state.entry(), limit.time_given(now));
        match state.form() {
            Form::Locked => Standing::Pinned,
            _ if holder_of(time).is_some() || self.paused_until(record) > now => Standing::Pinned,
            _ if time <= now => Standing::Spare,
            _ => Standing::InUse {
                slots_of_its_limit: Reverse(limit.get(Field::Slots)),
                was_refused: state.was_refused(),
                usage: match limit.has(Flag::RankedByTime) {
                    true => (time, 0),
                    false => (count, time),
                },
            },
        }
    }

    /// Whether all that pins a record is processes that have died.
    pub(super) fn is_abandoned(&self, record: &Record, state: State, now: u64) -> bool {
        let dead = |entry: Entry| {
            entry.count == 0 || holder_of(entry.time).is_some_and(|who| self.memory.is_dead(who))
        };
        (self.limit_of(record)).is_some_and(|it| self.paused_until(record) <= it.time_given(now))
            && match state.form() {
                Form::Inline => dead(state.entry()),
                Form::Listed => self.ring(record, 0).is_some_and(|ring| ring.all(dead)),
                Form::Vacant | Form::Locked => false,
            }
    }

    /// A ring stands for its key. Returns the link and state of what would have to go.
    #[inline(always)]
    fn tenant_of(&self, link: u32) -> Option<(u32, &Record, State)> {
        let slot = self.slot(link)?;
        let state = slot.state();
        if state.kind() == Kind::Ring
            && let Some(record) = self.slot(slot.next.get())
            && record.ring() == link
            && record.state().kind() == Kind::Key
        {
            return Some((slot.next.get(), record, record.state()));
        }
        Some((link, slot, state))
    }

    fn standing(&self, link: u32, need: Need, now: u64) -> Standing {
        let Some((link, slot, state)) = self.tenant_of(link) else {
            return Standing::Pinned;
        };
        match state.kind() {
            _ if link == need.keep || link == need.limit => Standing::Pinned,
            Kind::Key => match self.standing_of_key(slot, state, now) {
                Standing::Pinned if self.is_abandoned(slot, state, now) => Standing::Spare,
                standing => standing,
            },
            Kind::Limit if !self.limit(link).is_some_and(Limit::is_unused) => Standing::Pinned,
            Kind::Counts => Standing::Pinned,
            Kind::Limit | Kind::Ring | Kind::Busiest | Kind::Free | Kind::Nothing => {
                Standing::Spare
            }
        }
    }

    /// Takes a record from its key, unless a decision on that key gets there first.
    #[inline(always)]
    fn vacate(&self, link: u32, record: &Record, state: State) -> bool {
        let limit = self.limit_of(record);
        if !record.swap_state(state, state.vacated()) {
            return false;
        }
        self.unlink(link, record);
        let ring_slots = self.drop_ring(record);
        if let Some(limit) = limit {
            limit.subtract(Field::Keys, 1);
            limit.subtract(Field::Slots, 1 + ring_slots);
        }
        true
    }

    /// Puts what is at `link` on the free lists, unless it has just been pinned.
    fn remove(&self, link: u32, need: Need, now: u64) -> Option<()> {
        let (link, slot, state) = self.tenant_of(link)?;
        // A decision that has changed the key since `state` was read makes `vacate` fail.
        let standing = Some(self.standing(link, need, now)).filter(|it| *it != Standing::Pinned)?;
        match state.kind() {
            Kind::Key => {
                let limit = self.limit_of(slot);
                self.vacate(link, slot, state).then_some(())?;
                if let (Standing::InUse { .. }, Some(limit)) = (standing, limit)
                    && limit.add(Field::Evicted, 1) == 1
                {
                    self.first_evicted.store(limit.link, Relaxed);
                }
            }
            Kind::Free if self.is_listed(slot) => return Some(()),
            Kind::Limit => self.forget_limit(link, slot),
            // A killed process may have left it in its chain.
            Kind::Nothing => self.unlink(link, slot),
            Kind::Busiest => {
                _ = self
                    .limit(slot.next.get())
                    .inspect(|it| it.forget_list(link))
            }
            Kind::Free | Kind::Ring | Kind::Counts => {}
        }
        self.free(link, state.class())
    }

    /// Frees a little of what is no longer needed. For class 0, returns the first such record.
    #[inline(always)]
    fn sweep(&self, class: u32, need: Need, now: u64) -> Option<u32> {
        let (header, idle_since) = (self.header(), now.saturating_sub(IDLE_NANOS));
        let (made, mut hand) = (header.slots.get(), header.hand.get());
        let mut found = None;
        for _ in 0..(GLANCE << class.min(1)).min(made) {
            let link = if hand < made { hand + 1 } else { 1 };
            let slot = self.slot(link)?;
            let state = slot.state();
            hand = (link - 1).saturating_add(state.slots());
            let is_spare = match state.kind() {
                _ if link == need.keep || link == need.limit => false,
                Kind::Key => {
                    let is_resting = state.entry().time == 0 && header.chained.get() < FEW;
                    !is_resting && self.standing_of_key(slot, state, idle_since) == Standing::Spare
                }
                Kind::Free => !self.is_listed(slot) && !Self::is_padding(slot),
                Kind::Limit => self.limit(link).is_some_and(|it| it.has_expired(now)),
                Kind::Ring => self.tenant_of(link).is_some_and(|(it, ..)| it == link),
                Kind::Nothing => true,
                Kind::Counts | Kind::Busiest => false,
            };
            if link % 2 == 1
                && state.slots() == 1
                && (self.slot(link + 1).filter(|_| link < made))
                    .is_some_and(|it| it.glance().kind() == Kind::Free && Self::is_padding(it))
            {
                hand += 1;
            }
            if is_spare && state.kind() == Kind::Key {
                if !self.vacate(link, slot, state) {
                    continue;
                } else if class == 0 {
                    found = Some(link);
                    break;
                }
                self.free(link, 0);
            } else if is_spare {
                self.remove(link, need, now);
            }
        }
        header.hand.set(hand);
        found
    }

    /// A free block of that class that is on no list. The caller marks it before it unlocks.
    #[inline(always)]
    pub(super) fn allocate(&self, class: u32, need: Need) -> Result<u32, Unavailable> {
        let now = Clock::System.now();
        (self.sweep(class, need, now))
            .or_else(|| self.take_listed(class))
            .or_else(|| self.extend(class))
            .or_else(|| self.evict(class, need, false, now).0)
            .ok_or(Unavailable::Full)
    }

    /// A record for a limit that has its most keys, in place of one of those.
    #[inline(never)]
    pub(super) fn replace_a_key(&self, need: Need) -> Result<u32, Unavailable> {
        match self.evict(0, need, true, Clock::System.now()) {
            (Some(link), _) => Ok(link),
            (None, true) => Err(Unavailable::AtMaxKeys),
            // It has so little of the pool that the sample missed it.
            (None, false) => self.allocate(0, need),
        }
    }

    /// Clears the cheapest of a sample of runs. Also says whether the sample had any candidate.
    #[inline(never)]
    fn evict(&self, class: u32, need: Need, own_keys: bool, now: u64) -> (Option<u32>, bool) {
        (0..MOST_RACES)
            .find_map(|race| {
                let hash = need.hash.wrapping_add(race << 32);
                self.try_to_evict(class, Need { hash, ..need }, own_keys, now)
            })
            .unwrap_or((None, false))
    }

    /// None if a decision on the key that it chose got there first.
    #[inline(always)]
    fn try_to_evict(
        &self,
        class: u32,
        need: Need,
        own_keys: bool,
        now: u64,
    ) -> Option<(Option<u32>, bool)> {
        let (made, region_class) = (self.header().slots.get(), class.max(SMALLEST_REGION_CLASS));
        let regions = made.div_ceil(1 << region_class).max(1);
        let base_of = |attempt: u32| {
            let draw =
                |it: u32| (need.hash ^ u64::from(it)).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 32;
            let region = match regions {
                // A small pool is read in order, so that nothing is missed.
                ..=MOST_REGIONS => (draw(0) + u64::from(attempt)) % u64::from(regions),
                _ => (draw(attempt) * u64::from(regions)) >> 32,
            };
            u32::try_from(region).unwrap_or(0) << region_class
        };
        for base in (0..SAMPLED_REGIONS).map(base_of) {
            (base..base.saturating_add(8))
                .step_by(2)
                .for_each(|at| prefetch(self.slot(at + 1)));
        }
        let is_candidate = |link| {
            let owner = self
                .tenant_of(link)
                .filter(|(.., state)| state.kind() == Kind::Key);
            !own_keys
                || owner
                    .and_then(|it| self.limit_of(it.1))
                    .is_some_and(|it| it.link == need.limit)
        };
        let (mut cheapest, mut candidates) = ((Standing::Pinned, 0), 0);
        let attempts = MOST_REGIONS.min(regions);
        for attempt in 0..attempts {
            let base = base_of(attempt);
            let end = base.saturating_add(1 << region_class).min(made);
            let mut link = self.start_of(base).unwrap_or(u32::MAX);
            while link <= end && cheapest.0 != Standing::Spare {
                let (first, mut standing) = (link, Standing::Spare);
                let counts = is_candidate(first);
                for (each, next) in self.run(first, class) {
                    standing = standing.max(match counts && next - 1 <= made {
                        true => self.standing(each, need, now),
                        false => Standing::Pinned,
                    });
                    link = next;
                }
                if link - first < 1 << class {
                    break;
                }
                // A large ring fills several regions, and must not pass for a whole sample.
                candidates += u32::from(counts && first != cheapest.1);
                cheapest = cheapest.min((standing, first));
            }
            let has_seen_enough = attempt + 1 >= SAMPLED_REGIONS && candidates >= SAMPLED_REGIONS;
            if cheapest.0 == Standing::Spare
                || cheapest.0 != Standing::Pinned && (has_seen_enough || attempt + 1 == attempts)
            {
                return Some((Some(self.clear(cheapest.1, class, need, now)?), true));
            }
        }
        Some((None, candidates > 0))
    }

    /// The link of each thing from `first` on that a block of that class would cover, and the next.
    fn run(&self, first: u32, class: u32) -> impl Iterator<Item = (u32, u32)> {
        let (mut link, made) = (first, self.header().slots.get());
        std::iter::from_fn(move || {
            let slot = self
                .slot(link)
                .filter(|_| link - first < 1 << class && link <= made)?;
            let here = link;
            link = link.checked_add(slot.glance().slots())?;
            Some((here, link))
        })
    }

    fn clear(&self, first: u32, class: u32, need: Need, now: u64) -> Option<u32> {
        (self.run(first, class)).try_for_each(|(link, _)| self.remove(link, need, now))?;
        self.take_listed(class).or_else(|| self.join(first, class))
    }
}
