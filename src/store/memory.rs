//! Where a pool's bytes come from: this process's heap, or a segment.

use std::hash::{BuildHasher, RandomState};
use std::ptr::NonNull;
use std::sync::LazyLock;

use memmap2::{MmapOptions, MmapRaw};
use rapidhash::v3::RapidSecrets;

use super::array::Chunks;
use super::atomics::Word128;
use super::log::Log;
use super::pool::Header;
use super::process;
use super::segment::Segment;

/// From this size, private memory comes straight from the OS, which zeroes pages only on use.
const MAPPED_FROM_BYTES: usize = 64 * 1024;

/// The pool in a segment.
#[repr(C)]
pub struct Contents {
    pub header: Header,
    pub arrays: [Chunks; 4],
}

#[derive(Default)]
#[repr(C, align(64))]
struct Line([Word128; 4]);

#[allow(dead_code, reason = "held so that it is freed with the pool")]
enum Allocation {
    Heap(Vec<Line>),
    Mapped(MmapRaw),
}

#[derive(Default)]
pub struct Private {
    header: Header,
    allocations: Log<Allocation>,
}

impl Private {
    /// Zeroed, aligned to a line, and valid until `self` is dropped.
    pub fn allocate(&self, bytes: usize) -> Option<NonNull<u8>> {
        let allocation = if bytes >= MAPPED_FROM_BYTES {
            Allocation::Mapped(MmapOptions::new().len(bytes).map_anon().ok()?.into())
        } else {
            let lines = std::iter::repeat_with(Line::default);
            Allocation::Heap(lines.take(bytes.div_ceil(size_of::<Line>())).collect())
        };
        NonNull::new(match self.allocations.push(allocation) {
            Allocation::Heap(lines) => lines.as_ptr().cast_mut().cast(),
            Allocation::Mapped(memory) => memory.as_mut_ptr(),
        })
    }
}

pub enum Memory {
    Private(Box<Private>),
    Shared(&'static Segment, &'static Contents),
}

impl Memory {
    #[inline(always)]
    pub fn header(&self) -> &Header {
        match self {
            Self::Private(private) => &private.header,
            Self::Shared(_, contents) => &contents.header,
        }
    }

    pub fn secrets(&self) -> &'static RapidSecrets {
        static PRIVATE: LazyLock<RapidSecrets> =
            LazyLock::new(|| RapidSecrets::seed(RandomState::new().hash_one(0)));
        match self {
            Self::Private(_) => &PRIVATE,
            Self::Shared(segment, _) => &segment.secrets,
        }
    }

    /// What this process signs locks and permits with. None if it cannot join the segment.
    #[inline(always)]
    pub fn member(&self) -> Option<u64> {
        match self {
            Self::Private(_) => Some(process::generation()),
            Self::Shared(segment, _) => segment.member().ok(),
        }
    }

    /// To a forked child's copy of private memory, the parent is dead.
    pub fn is_dead(&self, member: u64) -> bool {
        match self {
            Self::Private(_) => member != process::generation(),
            Self::Shared(segment, _) => segment.is_dead(member),
        }
    }
}
