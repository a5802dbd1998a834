//! Finds a key's record: linear hashing over chains, growing by one chain at a time.
//!
//! A chain is sorted by reversed hash, so the records that a split moves are its tail. Reading
//! takes no lock and may miss during a change; a miss is confirmed under the pool's lock, which
//! every change needs.

use super::atomics::Word32;
use super::pool::{Pool, Unavailable};
use super::record::Record;

/// Far longer than any real chain. It ends a walk that reuse or damage has sent in a circle.
const LONGEST_CHAIN: usize = 4096;
/// The model checks need chains that collide and split within a few keys.
const MOST_CHAINS_A_KEY: u32 = if cfg!(test) { 4 } else { 32 };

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

/// A lookup that passes another key's record may have to fetch it from the core that last wrote
/// it. So a pool has many chains a key while it is small enough to stay in the cores' caches.
fn chains_for(keys: u32) -> u32 {
    const SMALL: u32 = 32 * 1024;
    let many = keys.saturating_mul(MOST_CHAINS_A_KEY).min(2 * SMALL);
    many.max(keys.saturating_add(1 + keys.min(SMALL)).saturating_mul(2))
}

impl Pool {
    #[inline(always)]
    pub(super) fn head(&self, hash: u64) -> Option<&Word32> {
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
            let record = self.slot(link.get())?;
            if record.hash.get() == hash {
                return Some(record);
            }
            link = &record.next;
        }
        None
    }

    /// Needs the lock.
    pub(super) fn link_of(&self, hash: u64) -> Option<u32> {
        let link = self.seek(self.head(hash)?, hash).get();
        (self.slot(link)?.hash.get() == hash).then_some(link)
    }

    /// The link to the first record from `link` on that sorts at or after `hash`.
    #[inline(always)]
    fn seek<'a>(&'a self, mut link: &'a Word32, hash: u64) -> &'a Word32 {
        for _ in 0..LONGEST_CHAIN {
            let Some(record) = self.slot(link.get()) else {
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
        let chained = &self.header().chained;
        chained.set(chained.get().saturating_add(1));
        Some(())
    }

    /// Does nothing if the record is not in its chain.
    pub(super) fn unlink(&self, link: u32, record: &Record) {
        let mut before = self.head(record.hash.get());
        for _ in 0..LONGEST_CHAIN {
            match before {
                Some(before) if before.get() == link => {
                    let chained = &self.header().chained;
                    chained.set(chained.get().saturating_sub(1));
                    return before.set(record.next.get());
                }
                Some(other) => before = self.slot(other.get()).map(|other| &other.next),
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
            let first = head.and_then(|head| self.slot(head.get()));
            prefetch(if depth == 0 {
                first
            } else {
                first.and_then(|first| self.slot(first.next.get()))
            });
        }
        Some(self.seek(self.heads.get(&self.memory, old)?, new.into()))
    }

    /// For one more key. Chains beyond the first only add speed, so a lack of them is no error.
    #[inline(always)]
    pub(super) fn grow_chains(&self) -> Result<(), Unavailable> {
        let header = self.header();
        // A damaged count must not be able to fill the filesystem.
        let keys = header.chained.get().min(header.slots.get());
        let missing = chains_for(keys).saturating_sub(header.chains.get());
        let grown = (0..missing.min(MOST_CHAINS_A_KEY)).try_for_each(|_| self.add_chain());
        (grown.is_some() || header.chains.get() > 0)
            .then_some(())
            .ok_or(Unavailable::Full)
    }

    fn add_chain(&self) -> Option<()> {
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
