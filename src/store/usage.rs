//! A key's entries as an algorithm sees them, whether they are in the record or in its block.

use super::Step;
use super::blocks::Ring;
use crate::algorithm::{Entry, Usage};

pub struct KeyUsage<'a>(pub(super) Held<'a>);

pub(super) enum Held<'a> {
    /// A copy of the one entry, with time 0 for none. Changes count only once it is swapped in.
    Inline {
        entry: Entry,
        /// A second entry was pushed, so the step must run again on a ring.
        overflowed: bool,
    },
    Ring(Ring<'a>),
}

impl KeyUsage<'_> {
    /// Runs `step` on a copy of `entry`. Returns what it left, as an error if it wanted a ring.
    #[inline(always)]
    pub(super) fn try_inline<S: Step>(
        entry: Entry,
        paused_until: u64,
        step: &S,
    ) -> (S::Output, Result<Entry, Entry>) {
        let overflowed = false;
        let mut usage = Self(Held::Inline { entry, overflowed });
        let result = step.run(&mut usage, paused_until);
        match usage.0 {
            Held::Inline { entry, overflowed } if !overflowed => (result, Ok(entry)),
            _ => (result, Err(usage.newest())),
        }
    }
}

impl Usage for KeyUsage<'_> {
    #[inline(always)]
    fn entries(&self) -> usize {
        match &self.0 {
            Held::Inline { entry, .. } => usize::from(entry.time != 0),
            Held::Ring(ring) => ring.entries(),
        }
    }

    #[inline(always)]
    fn get(&self, index: usize) -> Entry {
        match &self.0 {
            Held::Inline { entry, .. } => *entry,
            Held::Ring(ring) => ring.get(index),
        }
    }

    #[inline(always)]
    fn set(&mut self, index: usize, new: Entry) {
        match &mut self.0 {
            Held::Inline { entry, .. } => *entry = new,
            Held::Ring(ring) => ring.set(index, new),
        }
    }

    #[inline(always)]
    fn push(&mut self, new: Entry) -> bool {
        match &mut self.0 {
            Held::Inline { entry, .. } if entry.time == 0 => *entry = new,
            Held::Inline { overflowed, .. } => {
                *overflowed = true;
                return false;
            }
            Held::Ring(ring) => return ring.push(new),
        }
        true
    }

    #[inline(always)]
    fn pop_oldest(&mut self) {
        match &mut self.0 {
            Held::Inline { entry, .. } => *entry = Entry::default(),
            Held::Ring(ring) => ring.pop_oldest(),
        }
    }

    #[inline(always)]
    fn pop_newest(&mut self) {
        match &mut self.0 {
            Held::Inline { entry, .. } => *entry = Entry::default(),
            Held::Ring(ring) => ring.pop_newest(),
        }
    }

    #[inline(always)]
    fn total(&self) -> u64 {
        match &self.0 {
            Held::Inline { entry, .. } => entry.count,
            Held::Ring(ring) => ring.total(),
        }
    }
}
