//! Where a table's bytes come from: this process's heap, or a segment.

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::ptr::NonNull;
use std::sync::LazyLock;

use memmap2::{MmapOptions, MmapRaw};
use rapidhash::v3::RapidSecrets;

use super::array::Chunks;
use super::atomics::{Plain, Word64, Word128};
use super::log::Log;
use super::process;
use super::segment::{Node, Segment};
use super::table::Header;
use super::tally::{Counts, PRIVATE_STRIPES};

/// From this size, private memory comes straight from the OS, which zeroes pages only on use.
const MAPPED_FROM_BYTES: usize = 64 * 1024;

/// A table's entry in a segment.
#[repr(C)]
pub struct Listing {
    pub header: Header,
    identity: Word128,
    next: Word64,
    pub process_counts: Word64,
    pub arrays: [Chunks; 3],
}

// SAFETY: `repr(C)` and only atomics.
unsafe impl Plain for Listing {}

impl Node for Listing {
    fn next(&self) -> &Word64 {
        &self.next
    }
}

#[derive(Default)]
#[repr(C, align(64))]
struct Line([Word128; 4]);

#[allow(dead_code, reason = "held so that it is freed with the table")]
enum Allocation {
    Heap(Vec<Line>),
    Mapped(MmapRaw),
}

#[derive(Default)]
pub struct Private {
    header: Header,
    pub counts: [Counts; PRIVATE_STRIPES],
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
    Shared(&'static Segment, &'static Listing),
}

impl Memory {
    pub fn in_segment(segment: &'static Segment, identity: u128) -> io::Result<Self> {
        let listing = segment.find_or_add(
            segment.list_of(identity)?,
            |listing: &Listing| listing.identity.get() == identity,
            |listing| listing.identity.set(identity),
        )?;
        Ok(Self::Shared(segment, listing))
    }

    #[inline(always)]
    pub fn header(&self) -> &Header {
        match self {
            Self::Private(private) => &private.header,
            Self::Shared(_, listing) => &listing.header,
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
