//! Finds a key's record: linear hashing over chains, growing by one chain at a time.
//!
//! A chain is sorted by reversed hash, so the records that a split moves are its tail. Reading
//! takes no lock and may miss during a change; a miss is confirmed under the table's lock, which
//! every change needs.

use std::sync::atomic::Ordering::{Acquire, Release};

use super::atomics::Word32;
use super::record::Record;
use super::table::Table;

/// Far longer than any real chain. It ends a walk that reuse or damage has sent in a circle.
const LONGEST_CHAIN: usize = 4096;

#[inline(always)]
fn chain_of(hash: u64, chains: u32) -> u32 {
    let mask = u32::MAX >> (chains | 1).leading_zeros();
    #[allow(clippy::cast_possible_truncation, reason = "the low bits choose")]
    let chain = hash as u32 & mask;
    std::hint::select_unpredictable(chain < chains, chain, chain & mask >> 1)
}

/// Starts loading something that will be needed soon.
#[inline(always)]
pub(super) fn prefetch<T>(place: Option<&T>) {
    #[cfg(target_arch = "x86_64")]
    if let Some(place) = place {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        // SAFETY: only a hint, and part of every x86-64 processor.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(std::ptr::from_ref(place).cast()) };
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = place;
}

impl Table {
    /// Overlaps the cache misses of lookups that are about to be made.
    #[inline(always)]
    pub fn warm<'a>(lookups: impl Iterator<Item = (&'a Self, u64)> + Clone) {
        for (table, hash) in lookups.clone() {
            prefetch(table.head(hash));
        }
        for (table, hash) in lookups {
            prefetch(table.head(hash).and_then(|head| table.record(head.get())));
        }
    }

    #[inline(always)]
    pub(super) fn record(&self, link: u32) -> Option<&Record> {
        self.records.get(&self.memory, link.checked_sub(1)?)
    }

    #[inline(always)]
    fn head(&self, hash: u64) -> Option<&Word32> {
        let chains = self.header().chains.get();
        if chains == 0 {
            return None;
        }
        self.heads.get(&self.memory, chain_of(hash, chains))
    }

    #[inline(always)]
    pub(super) fn find(&self, hash: u64) -> Option<&Record> {
        let mut link = self.head(hash)?;
        for _ in 0..LONGEST_CHAIN {
            let record = self.record(link.get())?;
            if record.hash.get() == hash {
                return Some(record);
            }
            link = &record.next;
        }
        None
    }

    /// `find`, with a short cut for calls with no key. The record may be another key's by now.
    #[inline(always)]
    pub(super) fn find_quickly(&self, hash: u64) -> Option<&Record> {
        let (keyless, last) = &self.keyless;
        if hash != *keyless {
            return self.find(hash);
        }
        // SAFETY: the pointer is null or one of this table's records, which never move.
        let remembered = unsafe { last.load(Acquire).as_ref() };
        match remembered {
            Some(record) if record.hash.get() == hash => Some(record),
            _ => self.find_keyless(),
        }
    }

    #[cold]
    fn find_keyless(&self) -> Option<&Record> {
        let record = self.find(self.keyless.0)?;
        self.keyless
            .1
            .store(std::ptr::from_ref(record).cast_mut(), Release);
        Some(record)
    }

    /// The link to the first record from `link` on that sorts at or after `hash`.
    #[inline(always)]
    fn seek<'a>(&'a self, mut link: &'a Word32, hash: u64) -> &'a Word32 {
        for _ in 0..LONGEST_CHAIN {
            let Some(record) = self.record(link.get()) else {
                break;
            };
            // In reversed order, the lowest bit that differs decides.
            let difference = record.hash.get() ^ hash;
            if hash & difference & difference.wrapping_neg() == 0 {
                break;
            }
            link = &record.next;
        }
        link
    }

    pub(super) fn link(&self, link: u32, record: &Record, hash: u64) -> Option<()> {
        let before = self.seek(self.head(hash)?, hash);
        record.hash.set(hash);
        record.next.set(before.get());
        before.set(link);
        Some(())
    }

    /// Does nothing if the record is not in its chain.
    pub(super) fn unlink(&self, link: u32, record: &Record) {
        let mut before = self.head(record.hash.get());
        for _ in 0..LONGEST_CHAIN {
            match before {
                Some(before) if before.get() == link => return before.set(record.next.get()),
                Some(other) => before = self.record(other.get()).map(|other| &other.next),
                None => return,
            }
        }
    }

    /// Where the records of chain `new` begin in the chain that it splits from.
    fn split_point(&self, new: u32) -> Option<&Word32> {
        let old = new ^ 1 << new.checked_ilog2()?;
        // Chains split in order, so a later split's records can be on their way.
        for (ahead, depth) in [(16, 0), (8, 1)] {
            let head = (old + ahead < new)
                .then(|| self.heads.get(&self.memory, old + ahead))
                .flatten();
            let first = head.and_then(|head| self.record(head.get()));
            prefetch(if depth == 0 {
                first
            } else {
                first.and_then(|first| self.record(first.next.get()))
            });
        }
        Some(self.seek(self.heads.get(&self.memory, old)?, new.into()))
    }

    pub(super) fn add_chain(&self) -> Option<()> {
        let new = self.header().chains.get();
        self.heads.grow(&self.memory, new, new.checked_add(1)?)?;
        let point = self.split_point(new);
        (self.heads.get(&self.memory, new)?).set(point.map_or(0, Word32::get));
        self.header().chains.set(new + 1);
        if let Some(point) = point {
            point.set(0);
        }
        Some(())
    }

    /// Cuts the tail that a process killed in `add_chain` left on both chains.
    pub(super) fn finish_split(&self) {
        let last = self.header().chains.get().checked_sub(1);
        if let Some(point) = last.and_then(|last| self.split_point(last)) {
            point.set(0);
        }
    }
}
