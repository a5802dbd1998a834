//! Carries keys' usage from one table to another.

use std::cell::RefCell;
use std::sync::Arc;

use super::Budget;
use crate::algorithm::{Ask, Entry, FOREVER, LARGEST_COUNT, Usage};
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

impl Budget {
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
