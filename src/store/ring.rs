//! What does not fit in a record: a pause, and a ring of entries.
//!
//! A ring is a block with two entries in each slot after its head. The head's time is the pause,
//! its `hash` the shape, its `owner` the limit and its `next` the record. Rings are made, replaced
//! and freed under the pool's lock.

use super::Step;
use super::atomics::Word64;
use super::catalogue::Field;
use super::pool::{Pool, Unavailable};
use super::record::{Kind, Record};
use super::recycle::Need;
use crate::algorithm::{Entry, LARGEST_COUNT, Usage};

/// The Lua twins keep as many.
const MOST_ENTRIES: u32 = 1024;

/// A ring's entries. Changing them needs the record's lock.
pub struct Ring<'a> {
    pool: &'a Pool,
    record: &'a Record,
    link: u32,
    head: &'a Record,
    capacity: u32,
    /// The occupied range, which changes in one write.
    first: u32,
    length: u32,
    total: u64,
    is_cramped: bool,
    /// For one that is read with no lock, and so takes no change: whether a step has tried one.
    tried_change: Option<bool>,
}

impl Pool {
    #[inline(always)]
    pub(super) fn paused_until(&self, record: &Record) -> u64 {
        (self.slot(record.ring())).map_or(0, |head| head.glance().entry().time)
    }

    pub(super) fn set_paused_until(&self, record: &Record, time: u64) -> Result<(), Unavailable> {
        if time != self.paused_until(record) {
            let head = self.ensure_ring(record, 1)?;
            head.set_state(head.state().as_head(Kind::Ring, head.state().class(), time));
        }
        Ok(())
    }

    #[inline(always)]
    pub(super) fn ring<'a>(&'a self, record: &'a Record, total: u64) -> Option<Ring<'a>> {
        self.ring_at(record.ring(), record, total)
    }

    #[inline(always)]
    fn ring_at<'a>(&'a self, link: u32, record: &'a Record, total: u64) -> Option<Ring<'a>> {
        let head = self.slot(link)?;
        let capacity = (2 * (head.glance().slots() - 1)).clamp(1, MOST_ENTRIES);
        let half = |shift: u32| u32::try_from(head.hash.get() >> shift & 0xFFFF).unwrap_or(0);
        Some(Ring {
            pool: self,
            record,
            link,
            head,
            capacity,
            first: half(16).min(capacity - 1),
            length: half(0).min(capacity),
            total,
            is_cramped: false,
            tried_change: None,
        })
    }

    /// Returns its head. `class` is for one that has to be made.
    pub(super) fn ensure_ring(&self, record: &Record, class: u32) -> Result<&Record, Unavailable> {
        if record.ring() == 0 {
            record.set_ring(self.new_ring(record, class)?);
        }
        self.slot(record.ring()).ok_or(Unavailable::Full)
    }

    /// Empty, with the record's pause.
    fn new_ring(&self, record: &Record, class: u32) -> Result<u32, Unavailable> {
        let hash = record.hash.get();
        let (limit, keep) =
            (self.limit_of(record).zip(self.link_of(hash))).ok_or(Unavailable::Full)?;
        let need = Need {
            limit: limit.link,
            keep,
            hash: hash ^ u64::from(self.header().hand.get()) << 32,
        };
        let link = self.allocate(class, need)?;
        let head = self.slot(link).ok_or(Unavailable::Full)?;
        head.hash.set(0);
        head.owner.set(limit.link);
        head.next.set(keep);
        self.mark(link, Kind::Ring, class, self.paused_until(record));
        limit.add(Field::Slots, 1 << class);
        Ok(link)
    }

    /// Returns how many slots it had.
    fn free_ring(&self, link: u32) -> u64 {
        let state = self.slot(link).map(Record::state);
        state
            .filter(|it| it.kind() == Kind::Ring)
            .map_or(0, |state| {
                self.free(link, state.class());
                state.slots().into()
            })
    }

    /// For a record that has been vacated.
    #[inline(always)]
    pub(super) fn drop_ring(&self, record: &Record) -> u64 {
        match record.ring() {
            0 => 0,
            ring => {
                record.owner.set(0);
                self.free_ring(ring)
            }
        }
    }
}

impl<'a> Ring<'a> {
    #[inline(always)]
    fn wrapped(&self, position: u32) -> u32 {
        position.checked_sub(self.capacity).unwrap_or(position)
    }

    /// (time, count)
    #[inline(always)]
    fn cell(&self, index: usize) -> Option<&'a [Word64; 2]> {
        let position = self.wrapped(self.first + u32::try_from(index).ok()?);
        let words = self.pool.words(self.link.wrapping_add(1 + position / 2))?;
        words.as_chunks().0.get(position as usize % 2)
    }

    #[inline(always)]
    fn may_change(&mut self) -> bool {
        self.tried_change = self.tried_change.map(|_| true);
        self.tried_change.is_none()
    }

    /// Runs `step` with no lock. None if it would change anything, or if the ring has moved on.
    #[inline(always)]
    pub fn look<S: Step>(mut self, step: &S) -> Option<S::Output> {
        self.tried_change = Some(false);
        let paused_until = self.paused_until();
        let output = step.run(&mut self, paused_until);
        let is_same = self.head.hash.get() == self.shape() && self.record.ring() == self.link;
        (is_same && self.tried_change == Some(false)).then_some(output)
    }

    #[inline(always)]
    fn shape(&self) -> u64 {
        u64::from(self.first << 16 | self.length)
    }

    #[inline(always)]
    fn write(&mut self, index: usize, entry: Entry) {
        // The time goes first: alone, it can only make units come back later.
        if self.may_change()
            && let Some([time, count]) = self.cell(index)
        {
            time.set(entry.time);
            count.set(entry.count);
        }
    }

    #[inline(always)]
    fn reshape(&mut self, first: u32, length: u32) {
        (self.first, self.length) = (first, length);
        if self.may_change() {
            self.head.hash.set(self.shape());
        }
    }

    #[inline(always)]
    fn recount(&mut self, removed: u64, added: u64) {
        self.total = (self.total.saturating_sub(removed) + added).min(LARGEST_COUNT);
    }

    #[inline(always)]
    pub fn paused_until(&self) -> u64 {
        self.head.glance().entry().time
    }

    /// Makes `entry` the only one.
    pub fn restart(&mut self, entry: Entry) {
        self.reshape(0, 0);
        self.write(0, entry);
        self.reshape(0, 1);
    }

    pub fn all(&self, test: impl Fn(Entry) -> bool) -> bool {
        (0..self.entries()).all(|index| test(self.get(index)))
    }

    /// The true total, for when the lock's holder died and took its own with it.
    pub fn sum(&self) -> u64 {
        let counts = (0..self.entries()).map(|index| self.get(index).count);
        counts.sum::<u64>().min(LARGEST_COUNT)
    }

    #[cold]
    fn doubled(pool: &'a Pool, record: &'a Record, total: u64) -> Option<Self> {
        let old = pool.ring(record, total)?;
        let copy = || {
            let link = pool.new_ring(record, old.head.glance().class() + 1).ok()?;
            let mut new = pool.ring_at(link, record, total)?;
            (0..old.entries()).for_each(|index| new.write(index, old.get(index)));
            new.reshape(0, old.length);
            record.set_ring(link);
            let freed = pool.free_ring(old.link);
            pool.limit_of(record)?.subtract(Field::Slots, freed);
            Some(new)
        };
        pool.locked(copy).ok()?
    }
}

impl Usage for Ring<'_> {
    #[inline(always)]
    fn entries(&self) -> usize {
        self.length as usize
    }

    #[inline(always)]
    fn total(&self) -> u64 {
        self.total
    }

    #[inline(always)]
    fn get(&self, index: usize) -> Entry {
        (self.cell(index)).map_or_else(Entry::default, |[time, count]| Entry {
            time: time.get(),
            count: count.get() & LARGEST_COUNT,
        })
    }

    #[inline(always)]
    fn set(&mut self, index: usize, entry: Entry) {
        self.recount(self.get(index).count, entry.count);
        self.write(index, entry);
    }

    #[inline(always)]
    fn push(&mut self, entry: Entry) -> bool {
        if !self.may_change() {
            return true;
        } else if self.length == MOST_ENTRIES {
            return false;
        } else if self.length == self.capacity {
            let Some(larger) = Self::doubled(self.pool, self.record, self.total) else {
                self.is_cramped = true;
                return false;
            };
            *self = larger;
        }
        self.write(self.entries(), entry);
        self.reshape(self.first, self.length + 1);
        self.recount(0, entry.count);
        true
    }

    fn is_cramped(&self) -> bool {
        self.is_cramped
    }

    #[inline(always)]
    fn pop_oldest(&mut self) {
        self.recount(self.get(0).count, 0);
        self.reshape(self.wrapped(self.first + 1), self.length - 1);
    }

    #[inline(always)]
    fn pop_newest(&mut self) {
        self.recount(self.get(self.entries() - 1).count, 0);
        self.reshape(self.first, self.length - 1);
    }
}
