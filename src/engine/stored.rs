//! Calls on state that a store keeps as bytes: the same steps as on a table.
//!
//! The bytes are the end of any pause, and then each entry's time and count, as little-endian
//! 64-bit numbers. Times are nanoseconds since the Unix epoch.

use smallvec::SmallVec;

use super::steps::{Adjust, Change, Decide};
use super::{Budget, Claim};
use crate::algorithm::{
    Ask, Entry, FOREVER, LARGEST_COUNT, Op, Policy, Usage, Verdict, with_algorithm,
};
use crate::store::{Clock, Step};

/// As a ring has.
const MOST_ENTRIES: usize = 1024;

#[derive(Clone, Default, PartialEq)]
pub struct State {
    paused_until: u64,
    entries: SmallVec<Entry, 2>,
}

impl State {
    /// None if no store wrote these bytes. No bytes are a new key.
    pub fn read(bytes: &[u8]) -> Option<Self> {
        let (words, []) = bytes.as_chunks() else {
            return None;
        };
        let Some((pause, rest)) = words.split_first() else {
            return Some(Self::default());
        };
        let (pairs, []) = rest.as_chunks() else {
            return None;
        };
        let entry = |pair: &[[u8; 8]; 2]| {
            let [time, count] = pair.map(u64::from_le_bytes);
            (count <= LARGEST_COUNT).then_some(Entry { time, count })
        };
        let entries = pairs.iter().map(entry).collect::<Option<_>>()?;
        Some(Self {
            paused_until: u64::from_le_bytes(*pause),
            entries,
        })
    }

    pub fn bytes(&self) -> Vec<u8> {
        let entries = self.entries.iter().flat_map(|it| [it.time, it.count]);
        [self.paused_until]
            .into_iter()
            .chain(entries)
            .flat_map(u64::to_le_bytes)
            .collect()
    }

    /// When it is the same as a new key.
    pub fn ends_at(&self) -> u64 {
        self.paused_until.max(self.newest().time)
    }
}

impl Usage for State {
    fn entries(&self) -> usize {
        self.entries.len()
    }

    fn get(&self, index: usize) -> Entry {
        self.entries[index]
    }

    fn set(&mut self, index: usize, entry: Entry) {
        self.entries[index] = entry;
    }

    fn push(&mut self, entry: Entry) -> bool {
        (self.entries.len() < MOST_ENTRIES)
            .then(|| self.entries.push(entry))
            .is_some()
    }

    fn is_cramped(&self) -> bool {
        false
    }

    fn pop_oldest(&mut self) {
        self.entries.remove(0);
    }

    fn pop_newest(&mut self) {
        self.entries.pop();
    }

    fn total(&self) -> u64 {
        self.entries
            .iter()
            .map(|it| it.count)
            .sum::<u64>()
            .min(LARGEST_COUNT)
    }
}

impl Claim<'_> {
    /// The boot clock means nothing after a reboot.
    pub fn lasting_clock(&self) -> Clock {
        match &self.budget.clock {
            Clock::System => Clock::Calendar,
            other => other.clone(),
        }
    }

    /// `given` is the longest turn, a pause or a receipt. Only a decision has a verdict.
    pub fn step(&self, op: Op, given: u64, state: &mut State) -> Verdict {
        let budget = &Budget {
            clock: self.lasting_clock(),
            overrides: None,
            ..self.budget.clone()
        };
        let (paused_until, asked) = (state.paused_until, budget.as_asked(self.cost).1);
        let mut adjust = |cost, change| {
            with_algorithm!(&budget.policy, algorithm => Adjust { budget, algorithm, cost, change }.run(state, 0), ());
        };
        match op {
            Op::Peek | Op::Take => {
                let longest_turn = if budget.is_lenient() { FOREVER } else { given };
                let (ask, exact_clock) = (
                    Ask {
                        cost: asked,
                        spend: op == Op::Take,
                        longest_turn,
                    },
                    true,
                );
                let verdict = with_algorithm!(
                    &budget.policy,
                    algorithm => Decide::<_, true> { budget, algorithm, ask, exact_clock }.run(state, paused_until),
                    Verdict::default()
                );
                return budget.soften(verdict, ask);
            }
            Op::Charge => adjust(asked, Change::Charge),
            Op::Refund => adjust(self.cost, Change::GiveBack(None)),
            Op::Revoke | Op::Release => adjust(self.cost, Change::GiveBack(Some(given))),
            Op::Pause => state.paused_until = paused_until.max(budget.clock.now() + given),
            Op::Unpause => state.paused_until = 0,
            Op::Reset => *state = State::default(),
        }
        Verdict::default()
    }
}
