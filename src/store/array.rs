//! A growing array whose elements never move: chunks that double in size.

use std::ptr::{NonNull, null_mut};
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Release};

use super::atomics::{Plain, Word64};
use super::memory::Memory;

const FIRST_BITS: u32 = 3;
const LEVELS: usize = 29;
/// The largest `max_keys`.
pub const MOST_KEYS: u32 = 100_000_000;
/// The most that one call reserves, which keeps growth from stalling it.
const RESERVE_STEP_BYTES: u64 = 32 * 1024;
/// Reserved at the start, so that a filesystem which then fills up leaves room for a few limits.
const LEAST_BYTES: u64 = 15 * 1024;
/// Up to this size an array grows however full the filesystem is.
const ASSURED_BYTES: u64 = 128 * 1024;

/// Where an array's chunks are in a segment.
#[repr(C)]
pub struct Chunks {
    offsets: [Word64; LEVELS],
    /// How many elements have space behind them.
    reserved: Word64,
}

/// The `N`th array of a pool.
pub struct Array<T, const N: usize> {
    chunks: [AtomicPtr<T>; LEVELS],
}

impl<T, const N: usize> Default for Array<T, N> {
    fn default() -> Self {
        Self {
            chunks: [const { AtomicPtr::new(null_mut()) }; LEVELS],
        }
    }
}

/// The chunk that holds an index, and the index within it.
#[inline(always)]
fn locate(index: u64) -> (usize, u64) {
    let shifted = index + (1 << FIRST_BITS);
    let bits = shifted.ilog2();
    ((bits - FIRST_BITS) as usize, shifted ^ (1 << bits))
}

impl<T: Plain, const N: usize> Array<T, N> {
    const SIZE: u64 = size_of::<T>() as u64;

    fn chunk_bytes(level: usize) -> u64 {
        Self::SIZE << FIRST_BITS << level
    }

    /// None for an index that was never grown to, which only a damaged segment can ask for.
    #[inline(always)]
    pub fn get<'a>(&'a self, memory: &'a Memory, index: u32) -> Option<&'a T> {
        let (level, within) = locate(index.into());
        let chunk = match NonNull::new(self.chunks.get(level)?.load(Acquire)) {
            Some(chunk) => chunk,
            None => self.map(memory, level)?,
        };
        // SAFETY: a chunk is aligned, whole and valid while the pool's memory lives, `within`
        // is below its length, and any bytes are a valid `T`.
        Some(unsafe { chunk.add(usize::try_from(within).ok()?).as_ref() })
    }

    /// Maps a chunk that another process made.
    #[cold]
    fn map(&self, memory: &Memory, level: usize) -> Option<NonNull<T>> {
        let Memory::Shared(segment, contents) = memory else {
            return None;
        };
        let offset = Some(contents.arrays[N].offsets[level].get()).filter(|offset| *offset > 0)?;
        let chunk = segment.map(offset, Self::chunk_bytes(level)).ok()?.cast();
        self.chunks[level].store(chunk.as_ptr(), Release);
        Some(chunk)
    }

    /// Makes the indexes `from..to` usable, given that those below are. Needs the pool's lock.
    #[inline(always)]
    pub fn grow(&self, memory: &Memory, from: u32, to: u32) -> Option<()> {
        match memory {
            Memory::Private(private) => {
                for level in locate(from.into()).0..=locate(u64::from(to) - 1).0 {
                    let chunk = self.chunks.get(level)?;
                    if chunk.load(Acquire).is_null() {
                        let bytes = usize::try_from(Self::chunk_bytes(level)).ok()?;
                        chunk.store(private.allocate(bytes)?.cast().as_ptr(), Release);
                    }
                }
            }
            // A damaged count must not be able to fill the filesystem.
            Memory::Shared(_, contents) if contents.arrays[N].reserved.get() < u64::from(from) => {
                return None;
            }
            Memory::Shared(segment, contents) => {
                while contents.arrays[N].reserved.get()
                    < u64::from(to).max(LEAST_BYTES / Self::SIZE)
                {
                    Self::reserve_more(segment, &contents.arrays[N])?;
                }
            }
        }
        Some(())
    }

    #[cold]
    fn reserve_more(segment: &super::Segment, chunks: &Chunks) -> Option<()> {
        let reserved = chunks.reserved.get();
        let (level, within) = locate(reserved);
        let (offset, whole) = (chunks.offsets.get(level)?, Self::chunk_bytes(level));
        let step = RESERVE_STEP_BYTES.min(whole - within * Self::SIZE);
        segment
            .check_room(reserved.saturating_mul(Self::SIZE) >= ASSURED_BYTES)
            .ok()?;
        if offset.get() == 0 {
            offset.set(segment.allocate(whole).ok()?);
        }
        segment.map(offset.get(), whole).ok()?;
        segment
            .reserve(offset.get() + within * Self::SIZE, step)
            .ok()?;
        chunks.reserved.set(reserved + step / Self::SIZE);
        Some(())
    }
}
