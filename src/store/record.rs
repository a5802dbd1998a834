//! One slot of a pool: a key's record, or the head of a block. A slot never moves, and is reused.

use super::atomics::{Plain, Word32, Word64, Word128};
use super::slots::LARGEST_CLASS;
use crate::algorithm::{Entry, LARGEST_COUNT};

const HAS_RING: u32 = 1 << 31;

#[repr(C)]
pub struct Record {
    state: Word128,
    pub hash: Word64,
    /// The link of the key's limit, or with `HAS_RING` that of its ring, which has the limit's.
    pub owner: Word32,
    /// The link of the next record in the chain.
    pub next: Word32,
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

    /// The link of its ring, or 0.
    #[inline(always)]
    pub fn ring(&self) -> u32 {
        self.owner.get().saturating_sub(HAS_RING)
    }

    pub fn set_ring(&self, link: u32) {
        self.owner.set(HAS_RING | link);
    }

    /// Makes `entry` the key's only one, if the state is still `seen`. No change writes nothing.
    #[inline(always)]
    pub fn commit(&self, seen: State, entry: Entry, is_refusal: bool) -> bool {
        if entry == seen.entry() && (!is_refusal || seen.was_refused()) {
            self.state() == seen
        } else {
            let state = seen.with(Form::Inline, entry).marked(is_refusal);
            self.swap_state(seen, state)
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

/// The word that one compare-and-swap changes: a time, a count, a form, whether the last call
/// was refused, and a tenancy number.
///
/// The tenancy changes with each key that uses the record, so a late swap cannot charge the next.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct State {
    high: u64,
    time: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    /// Belongs to no key. The count is a `Kind` and a class.
    Vacant,
    /// The time and count are the key's only entry, or 0 for none.
    Inline,
    /// The entries are in the ring. The time is the newest's and the count is their sum.
    Listed,
    /// As `Listed`, but the count is the member that is changing the ring.
    Locked,
}

/// What a slot is the start of.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// A single slot that is new, or between two keys.
    Nothing,
    Free,
    Ring,
    Limit,
    Counts,
    Busiest,
    Key,
}

const FORM_SHIFT: u32 = 48;
const REFUSED_SHIFT: u32 = 50;
const TENANCY_SHIFT: u32 = 51;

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
        let tenancy = self.high >> REFUSED_SHIFT << REFUSED_SHIFT;
        Self {
            high: tenancy | (form as u64) << FORM_SHIFT | entry.count & LARGEST_COUNT,
            time: entry.time,
        }
    }

    /// `with`, for the end of a call. One that only looks leaves the mark of a refusal as it is.
    #[inline(always)]
    pub fn after(self, form: Form, entry: Entry, is_refusal: bool) -> Self {
        (self.with(form, entry)).marked(is_refusal || self.was_refused() && entry == self.entry())
    }

    #[inline(always)]
    fn marked(self, was_refused: bool) -> Self {
        let high = self.high & !(1 << REFUSED_SHIFT) | u64::from(was_refused) << REFUSED_SHIFT;
        Self { high, ..self }
    }

    #[inline(always)]
    pub fn was_refused(self) -> bool {
        self.high >> REFUSED_SHIFT & 1 == 1
    }

    pub fn has_entries_in_ring(self) -> bool {
        matches!(self.form(), Form::Listed | Form::Locked)
    }

    #[inline(always)]
    pub fn kind(self) -> Kind {
        match (self.form(), self.high >> 8 & 0xFF) {
            (Form::Vacant, 1) => Kind::Free,
            (Form::Vacant, 2) => Kind::Ring,
            (Form::Vacant, 3) => Kind::Limit,
            (Form::Vacant, 4) => Kind::Counts,
            (Form::Vacant, 5) => Kind::Busiest,
            (Form::Vacant, _) => Kind::Nothing,
            _ => Kind::Key,
        }
    }

    #[inline(always)]
    pub fn class(self) -> u32 {
        match self.form() {
            Form::Vacant => u32::from(self.high.to_le_bytes()[0]).min(LARGEST_CLASS),
            _ => 0,
        }
    }

    /// How many slots belong to what starts here.
    #[inline(always)]
    pub fn slots(self) -> u32 {
        1 << self.class()
    }

    pub fn as_head(self, kind: Kind, class: u32, time: u64) -> Self {
        let count = (kind as u64) << 8 | u64::from(class);
        self.with(Form::Vacant, Entry { time, count })
    }

    pub fn in_tenancy(self, number: u32) -> Self {
        let high = u64::from(number) << TENANCY_SHIFT;
        Self { high, ..self }
    }

    pub fn same_tenancy(self, other: Self) -> bool {
        self.high >> TENANCY_SHIFT == other.high >> TENANCY_SHIFT
    }

    pub fn vacated(self) -> Self {
        let high = self.high.wrapping_add(1 << TENANCY_SHIFT);
        (Self { high, time: 0 }.with(Form::Vacant, Entry::default())).marked(false)
    }
}
