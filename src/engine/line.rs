//! Order among the processes that wait on one key. The first waiter of each stands in line.
//!
//! A line is a key of its own, with an entry for each place. A place lapses unless it is renewed,
//! so a process that is killed or stopped holds nobody up for long.

use std::sync::Arc;

use smallvec::SmallVec;

use super::Claim;
use crate::algorithm::{Entry, LARGEST_COUNT, Usage};
use crate::store::{Clock, MOST_KEYS, Pool, Step, Table};

/// How late a place may be renewed, in nanoseconds.
pub const GRACE_NANOS: u64 = 80_000_000;
/// A rank is a priority, inverted, above a time of arrival. The least goes first.
pub const ARRIVAL_BITS: u32 = 48;
const PRIORITY: u64 = 0xFFFF;

/// An entry's count is the arrival, and the lowest bits of its time are the priority.
fn place(rank: u64, until: u64) -> Entry {
    Entry {
        time: until & !PRIORITY | rank >> ARRIVAL_BITS,
        count: rank & LARGEST_COUNT,
    }
}

fn rank_of(place: &Entry) -> u64 {
    (place.time & PRIORITY) << ARRIVAL_BITS | place.count
}

fn hash_of_line(hash: u64) -> u64 {
    hash.rotate_left(17) ^ 0x6C69_6E65_6C69_6E65
}

#[derive(Clone, Copy)]
struct Change {
    rank: u64,
    /// When the place of that rank is to lapse. 0 gives it up.
    until: u64,
    /// No other place is left longer than this.
    latest: u64,
}

impl Step for Change {
    /// When the first of the places ahead lapses, if there are any.
    type Output = Option<u64>;

    fn run(&self, usage: &mut impl Usage, _: u64) -> Option<u64> {
        let now = Clock::System.exact_now();
        let mut places = SmallVec::<Entry, 8>::new();
        while usage.entries() > 0 {
            let other = usage.get(0);
            usage.pop_oldest();
            if other.time > now && rank_of(&other) != self.rank {
                places.push(place(rank_of(&other), other.time.min(self.latest)));
            }
        }
        let ahead = places.iter().filter(|it| rank_of(it) < self.rank);
        let lapse = ahead.map(|it| it.time).min();
        places.extend((self.until > 0).then(|| place(self.rank, self.until)));
        places.sort_unstable_by_key(|it| it.time);
        places.into_iter().for_each(|it| _ = usage.push(it));
        lapse
    }
}

pub struct Line {
    table: Table,
    /// The key that is waited on.
    hash: u64,
}

impl Line {
    /// None if no other process can reach the key, or there is no room.
    pub fn of(claim: &Claim) -> Option<Self> {
        let pool = Some(claim.budget.table.pool()).filter(|pool| pool.is_shared())?;
        let table = Table::open(pool, b"waiters", "", &[], MOST_KEYS).ok()?;
        let hash = claim.hash;
        Some(Self { table, hash })
    }

    /// Whether another process may be waiting on that key.
    #[inline(always)]
    pub fn is_taken(claim: &Claim) -> bool {
        let pool = claim.budget.table.pool();
        pool.may_others_wait() && pool.is_live(hash_of_line(claim.hash))
    }

    pub fn pool(&self) -> &Arc<Pool> {
        self.table.pool()
    }

    /// Takes or renews a place, for a waiter that will look again in `nanos`. Returns how long the
    /// places ahead of it are good for, if there are any.
    pub fn stand(&self, rank: u64, nanos: u64) -> Option<u64> {
        let now = Clock::System.exact_now();
        let until = now + nanos + GRACE_NANOS;
        self.pool().expect_waiters_until(until);
        (self.change(rank, until, u64::MAX)).map(|lapse| lapse.saturating_sub(now))
    }

    pub fn leave(&self, rank: u64) {
        if self.change(rank, 0, u64::MAX).is_none()
            && self.pool().may_others_wait()
            && self.pool().is_live(hash_of_line(self.hash))
        {
            self.call();
        }
    }

    /// Wakes everyone in line. Those who do not answer in time lose their places.
    pub fn call(&self) {
        self.change(0, 0, Clock::System.exact_now() + GRACE_NANOS);
        self.pool().ring_bell(self.hash);
    }

    /// A line that cannot be reached holds nobody back.
    fn change(&self, rank: u64, until: u64, latest: u64) -> Option<u64> {
        let change = Change {
            rank,
            until,
            latest,
        };
        (self
            .table
            .update(hash_of_line(self.hash), &change, &Clock::System))
        .ok()?
    }
}
