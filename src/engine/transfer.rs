//! Carries keys' usage from one table to another.

use std::cell::RefCell;
use std::sync::Arc;

use super::Budget;
use super::steps::Forget;
use crate::algorithm::{Ask, Entry, FOREVER, LARGEST_COUNT, Outcome, Usage, Verdict};
use crate::store::{Step, Unavailable};

/// Copies a key's entries out, and returns its pause.
struct Read(RefCell<Vec<Entry>>);

impl Step for Read {
    type Output = u64;

    fn run(&self, usage: &mut impl Usage, paused_until: u64) -> u64 {
        *self.0.borrow_mut() = (0..usage.entries()).map(|at| usage.get(at)).collect();
        paused_until
    }
}

/// Adds an entry, and says whether it did. The first goes only to a key that has none.
struct Append(Entry, bool);

impl Step for Append {
    type Output = bool;

    fn run(&self, usage: &mut impl Usage, _: u64) -> bool {
        let Self(entry, is_first) = *self;
        if is_first && usage.entries() > 0 {
            return false;
        }
        if !usage.push(entry) {
            let Entry { time, count } = usage.newest();
            let (time, count) = (
                time.max(entry.time),
                (count + entry.count).min(LARGEST_COUNT),
            );
            usage.set(usage.entries() - 1, Entry { time, count });
        }
        true
    }
}

/// Makes an entry the only one, or with None leaves none. Says whether the key was ever paused.
struct Replace(Option<Entry>);

impl Step for Replace {
    type Output = bool;

    fn run(&self, usage: &mut impl Usage, paused_until: u64) -> bool {
        let was_paused = Forget.run(usage, paused_until);
        self.0.inspect(|entry| _ = usage.push(*entry));
        was_paused
    }
}

/// Takes up to that much of what is owed until a time that has yet to come.
struct Collect(u64, u64);

impl Step for Collect {
    type Output = u64;

    fn run(&self, usage: &mut impl Usage, _: u64) -> u64 {
        let (Self(most, now), Entry { time, count }) = (self, usage.newest());
        let taken = count.min(*most) * u64::from(time > *now);
        if taken > 0 {
            usage.replace(Entry {
                time,
                count: count - taken,
            });
            usage.trim();
        }
        taken
    }
}

impl Budget {
    /// For a budget that counts debts. Only one caller gets each unit.
    pub fn take_debt(&self, hash: u64, most: u64) -> u64 {
        let collect = Collect(most, self.clock.now());
        let known = self
            .table
            .has(hash)
            .then(|| self.table.update(hash, &collect, &self.clock));
        known.and_then(Result::ok).unwrap_or(0)
    }

    /// Takes on a remote store's figures for a key. A window's units all come back with its last.
    pub fn mirror(&self, hash: u64, verdict: &Verdict, cost: u64) -> Result<(), Unavailable> {
        let (traits, now) = (self.policy.traits(), self.clock.exact_now());
        // A lenient verdict says nothing of a pause.
        let cost = cost * u64::from(!verdict.is_lenient);
        let is_paused = verdict.outcome == Outcome::Paused;
        let time = now.saturating_add(verdict.reset);
        let count = if traits.earns_steadily {
            0
        } else {
            verdict.used
        };
        let entry = (verdict.used > 0).then_some(Entry { time, count });
        // A pause hides when the usage is over, and the stand-in counts its own permits.
        let was_paused = match traits.holds_permits || is_paused {
            true => {
                self.table
                    .update(hash, &Read(RefCell::default()), &self.clock)?
                    > 0
            }
            false => self.table.update(hash, &Replace(entry), &self.clock)?,
        };
        if is_paused {
            self.pause(hash, verdict.retry)
        } else if was_paused && cost > 0 && verdict.allowed() {
            self.unpause(hash)
        } else {
            Ok(())
        }
    }

    /// Gives a key a pause, and these entries unless it has some. Says whether it had none.
    pub fn adopt(
        &self,
        hash: u64,
        entries: &[Entry],
        paused_until: u64,
    ) -> Result<bool, Unavailable> {
        if paused_until > self.clock.exact_now() {
            self.table.pause(hash, Some(paused_until), &self.clock)?;
        }
        for (at, entry) in entries.iter().enumerate() {
            if !self
                .table
                .update(hash, &Append(*entry, at == 0), &self.clock)?
            {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Adds every key's usage to `heir`'s, if that is in the same pool. What was granted here is
    /// then given back there.
    pub fn hand_keys_to(&self, heir: &Self) -> Result<(), Unavailable> {
        let (from, to) = (&self.table, &heir.table);
        if from.pool_id() != to.pool_id() || from.successor.set(Arc::clone(to)).is_err() {
            return Ok(());
        }
        for hash in from.live_keys(&self.clock).collect::<Vec<_>>() {
            let (read, new_hash) = (Read(RefCell::default()), to.salted(from.salted(hash)));
            let paused_until = from.update(hash, &read, &self.clock)?;
            if !heir.adopt(new_hash, &read.0.borrow(), paused_until)? {
                let look = Ask {
                    cost: 0,
                    spend: false,
                    longest_turn: FOREVER,
                };
                let used = self.decide::<true>(hash, look).used;
                heir.charge(new_hash, used)?;
            }
        }
        Ok(())
    }
}
