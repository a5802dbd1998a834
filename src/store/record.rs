//! One key's place in a table. A record never moves, and is reused for other keys.

use super::atomics::{Plain, Word32, Word64, Word128};
use crate::algorithm::{Entry, LARGEST_COUNT};

#[repr(C)]
pub struct Record {
    state: Word128,
    pub hash: Word64,
    /// The next record in the chain, plus 1.
    pub next: Word32,
    /// The block with this key's pause and entries, if it has one.
    pub block: Word32,
}

// SAFETY: `repr(C)` and only atomics.
unsafe impl Plain for Record {}

impl Record {
    #[inline(always)]
    pub fn state(&self) -> State {
        let (high, time) = halves(self.state.get());
        State { high, time }
    }

    /// The state, possibly torn. Only `commit` can tell.
    #[inline(always)]
    pub fn glance(&self) -> State {
        let (high, time) = self.state.glance();
        State { high, time }
    }

    /// Makes `entry` the key's only one, if the state is still `seen`. No change writes nothing.
    #[inline(always)]
    pub fn commit(&self, seen: State, entry: Entry) -> bool {
        if entry == seen.entry() {
            self.state() == seen
        } else {
            self.swap_state(seen, seen.with(Form::Inline, entry))
        }
    }

    #[inline(always)]
    pub fn set_state(&self, state: State) {
        self.state.set(state.bits());
    }

    #[inline(always)]
    pub fn swap_state(&self, expected: State, state: State) -> bool {
        self.state.swap_if(expected.bits(), state.bits())
    }
}

/// (high, low)
#[inline(always)]
#[allow(clippy::cast_possible_truncation, reason = "that is the point")]
pub fn halves(word: u128) -> (u64, u64) {
    ((word >> 64) as u64, word as u64)
}

/// The word that one compare-and-swap changes: a time, a count, a form and a tenancy number.
///
/// The tenancy changes with each key that uses the record, so a late swap cannot charge the next.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct State {
    high: u64,
    time: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    /// Belongs to no key.
    Vacant,
    /// The time and count are the key's only entry, or 0 for none.
    Inline,
    /// The entries are in the block. The time is the newest's and the count is their sum.
    Listed,
    /// As `Listed`, but the count is the member that is changing the block.
    Locked,
}

const FORM_SHIFT: u32 = 48;
const TENANCY_SHIFT: u32 = 50;

impl State {
    #[inline(always)]
    fn bits(self) -> u128 {
        u128::from(self.high) << 64 | u128::from(self.time)
    }

    #[inline(always)]
    pub fn form(self) -> Form {
        match self.high >> FORM_SHIFT & 3 {
            0 => Form::Vacant,
            1 => Form::Inline,
            2 => Form::Listed,
            _ => Form::Locked,
        }
    }

    #[inline(always)]
    pub fn entry(self) -> Entry {
        Entry {
            time: self.time,
            count: self.high & LARGEST_COUNT,
        }
    }

    /// The same tenancy with other contents.
    #[inline(always)]
    pub fn with(self, form: Form, entry: Entry) -> Self {
        let tenancy = self.high >> TENANCY_SHIFT << TENANCY_SHIFT;
        Self {
            high: tenancy | (form as u64) << FORM_SHIFT | entry.count & LARGEST_COUNT,
            time: entry.time,
        }
    }

    pub fn same_tenancy(self, other: Self) -> bool {
        self.high >> TENANCY_SHIFT == other.high >> TENANCY_SHIFT
    }

    pub fn vacated(self) -> Self {
        let high = self.high.wrapping_add(1 << TENANCY_SHIFT);
        Self { high, time: 0 }.with(Form::Vacant, Entry::default())
    }
}
