//! The usage of a key that has at most one entry, which fits in its record.

use super::Step;
use crate::algorithm::{Entry, Usage};

/// A copy of the entry, with time 0 for none. Changes count only once it is swapped in.
pub struct InlineUsage {
    pub entry: Entry,
    /// A second entry was pushed, so the step should run again on a ring.
    pub overflowed: bool,
    /// There is no room for a ring.
    is_cramped: bool,
}

impl InlineUsage {
    #[inline(always)]
    pub fn run<S: Step>(
        entry: Entry,
        paused_until: u64,
        step: &S,
        is_cramped: bool,
    ) -> (S::Output, Self) {
        let overflowed = false;
        let mut usage = Self {
            entry,
            overflowed,
            is_cramped,
        };
        (step.run(&mut usage, paused_until), usage)
    }
}

impl Usage for InlineUsage {
    #[inline(always)]
    fn entries(&self) -> usize {
        usize::from(self.entry.time != 0)
    }

    #[inline(always)]
    fn get(&self, _: usize) -> Entry {
        self.entry
    }

    #[inline(always)]
    fn set(&mut self, _: usize, entry: Entry) {
        self.entry = entry;
    }

    #[inline(always)]
    fn push(&mut self, entry: Entry) -> bool {
        let room = self.entry.time == 0;
        if room {
            self.entry = entry;
        }
        self.overflowed |= !room;
        room
    }

    #[inline(always)]
    fn is_cramped(&self) -> bool {
        self.is_cramped
    }

    #[inline(always)]
    fn pop_oldest(&mut self) {
        self.entry = Entry::default();
    }

    #[inline(always)]
    fn pop_newest(&mut self) {
        self.pop_oldest();
    }

    #[inline(always)]
    fn total(&self) -> u64 {
        self.entry.count
    }

    #[inline(always)]
    fn newest(&self) -> Entry {
        self.entry
    }

    #[inline(always)]
    fn replace(&mut self, entry: Entry) {
        self.entry = entry;
    }
}
