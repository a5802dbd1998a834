//! One limit's keys in a pool. A key with one entry changes by a compare-and-swap, one with more
//! under its record's lock, and a new key is added under the pool's lock.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr};
use std::sync::{Arc, OnceLock};

use super::catalogue::{Field, Flag, Limit};
use super::clock::system_now;
use super::counts::Tally;
use super::index::prefetch;
use super::inline::InlineUsage;
use super::pool::{Pool, Unavailable};
use super::record::{Form, Kind, Record, State};
use super::recycle::{Need, Standing};
use super::{Clock, Listing, MOST_KEYS, host, lock};
use crate::algorithm::{Entry, Usage};

/// It keeps its limit in the catalogue, for the process that opened it.
pub struct Table {
    /// Points into the pool, so it comes first and goes first.
    pub(super) tally: Tally,
    pool: Arc<Pool>,
    link: u32,
    salt: u64,
    opener: u64,
    max_keys: u32,
    /// The hash that calls with no key use, and the record that it last had.
    keyless: (u64, AtomicPtr<Record>),
    /// The table that its keys have been handed to.
    pub successor: OnceLock<Arc<Table>>,
    told_unavailable: AtomicBool,
}

/// What a call does to one key. It may run more than once, and only the last run counts.
pub trait Step {
    type Output;
    /// Reads the clock itself, so that the time is never older than the usage.
    fn run(&self, usage: &mut impl Usage, paused_until: u64) -> Self::Output;

    /// A key whose last call was refused is among the last to be evicted.
    #[inline(always)]
    fn is_refusal(_output: &Self::Output) -> bool {
        false
    }
}

#[inline(always)]
fn lock_ring(record: &Record, state: State, member: u64) -> bool {
    let (time, count) = (state.entry().time, member);
    record.swap_state(state, state.with(Form::Locked, Entry { time, count }))
}

impl Drop for Table {
    fn drop(&mut self) {
        // A visit may be over, and with it the right to lock. The next to open it tidies up.
        if !self.pool.is_visit() && self.is_own() {
            _ = self.pool.locked(|| {
                let limit = self.limit()?;
                limit.set(Field::LastUse, system_now());
                limit.close(self.opener);
                Some(())
            });
        }
    }
}

impl Table {
    /// The kind of key that stands for no key.
    pub const NO_KEY: u8 = b'n';

    /// `text` is for the catalogue: a policy, a newline and a name, or nothing to go unlisted.
    pub fn open(
        pool: &Arc<Pool>,
        identity: &[u8],
        text: &str,
        flags: &[Flag],
        max_keys: u32,
    ) -> Result<Self, Unavailable> {
        let (hash, salt) = (
            pool.hash(identity),
            pool.hash(&[identity, b"salt"].concat()),
        );
        Self::open_found(pool, salt, max_keys, || {
            pool.find_or_add_limit((hash, salt), text, flags)
        })
    }

    /// For an operator, who knows a limit only from the catalogue.
    pub fn open_listed(pool: &Arc<Pool>, listing: &Listing) -> Result<Self, Unavailable> {
        let found = || {
            pool.limit(listing.link)
                .filter(|it| it.get(Field::Salt) == listing.salt)
        };
        Self::open_found(pool, listing.salt, MOST_KEYS, || {
            found().ok_or(Unavailable::Full)
        })
    }

    fn open_found<'a>(
        pool: &'a Arc<Pool>,
        salt: u64,
        max_keys: u32,
        find: impl FnOnce() -> Result<Limit<'a>, Unavailable>,
    ) -> Result<Self, Unavailable> {
        let opener = pool.memory.member().ok_or(Unavailable::Stalled)?;
        let (link, tally) = pool.locked(|| {
            let limit = find()?;
            limit.set(Field::LastUse, system_now());
            // SAFETY: the table holds the pool, and lends the tally to nobody.
            Ok((limit.link, unsafe { limit.open(opener, salt) }?))
        })??;
        let mut table = Self {
            tally,
            pool: Arc::clone(pool),
            link,
            salt,
            opener,
            max_keys,
            keyless: Default::default(),
            successor: OnceLock::new(),
            told_unavailable: AtomicBool::new(false),
        };
        table.keyless.0 = table.hash(Self::NO_KEY, &[]);
        Ok(table)
    }

    /// False for a forked child's copy, which does not keep the limit in the catalogue.
    pub fn is_own(&self) -> bool {
        self.member() == self.opener
    }

    #[inline(always)]
    pub(super) fn limit(&self) -> Option<Limit<'_>> {
        (self.pool.limit(self.link)).filter(|limit| limit.get(Field::Salt) == self.salt)
    }

    #[inline(always)]
    pub fn pool(&self) -> &Arc<Pool> {
        &self.pool
    }

    /// The same for every table of one pool. With a hash, it tells one key from any other.
    pub fn pool_id(&self) -> usize {
        self.pool.id()
    }

    /// The secretly seeded hash that stands in for a key. `kind` keeps types of key apart.
    #[inline(always)]
    pub fn hash(&self, kind: u8, key: &[u8]) -> u64 {
        self.salted(self.pool.hash(key) ^ u64::from(kind))
    }

    /// Turns the hash of a key alone into its hash in this table, or back.
    #[inline(always)]
    pub fn salted(&self, hash: u64) -> u64 {
        hash ^ self.salt
    }

    #[inline(always)]
    pub fn keyless_hash(&self) -> u64 {
        self.keyless.0
    }

    /// Who this process is to the table, or 0 if it cannot take part.
    #[inline(always)]
    pub fn member(&self) -> u64 {
        self.pool.memory.member().unwrap_or(0)
    }

    pub fn is_dead(&self, member: u64) -> bool {
        self.pool.memory.is_dead(member)
    }

    /// When the aligned window that is open at `now` ends, given the calendar's word for it.
    ///
    /// A calendar that steps back would open the last part of a window again, with a whole limit.
    /// Such a part is joined to the window after it.
    pub fn agree_on_edge(&self, now: u64, edge: u64, window: u64) -> u64 {
        let limit = self.limit();
        let Some(latest) = limit.as_ref().and_then(|it| it.word(Field::Time as u32)) else {
            return edge;
        };
        let known = latest.get();
        let is_sliver = known > 0 && edge < known.saturating_add(window / 2);
        if now >= known {
            latest.swap_if(known, if is_sliver { edge + window } else { edge });
        }
        latest.get()
    }

    /// Gives up every key's space, for a limit that nothing can name again.
    pub fn discard(&self) {
        _ = (self.pool).locked(|| {
            self.limit()
                .inspect(|it| it.raise(Flag::Discarded))
                .map(drop)
        });
    }

    /// The hashes of the keys that are recovering, paused or holding permits. Takes no lock.
    pub fn live_keys(&self, clock: &Clock) -> impl Iterator<Item = u64> {
        let (pool, now) = (&*self.pool, clock.exact_now());
        if let Some(limit) = self.limit().filter(|it| it.has(Flag::OwnClock)) {
            limit.set(Field::Time, now);
        }
        let records = self.limit().map_or(0, |limit| limit.get(Field::Keys));
        let is_own = |record: &&Record| {
            record.glance().kind() == Kind::Key
                && pool.limit_of(record).is_some_and(|it| it.link == self.link)
        };
        (pool.each_object().map(|(_, record)| record).filter(is_own))
            .take(usize::try_from(records).unwrap_or(usize::MAX))
            .filter(move |it| pool.standing_of_key(it, it.state(), now) != Standing::Spare)
            .map(|record| record.hash.get())
    }

    /// Takes no lock, so it may miss a key while the pool changes.
    pub fn has(&self, hash: u64) -> bool {
        self.pool.find(hash).is_some()
    }

    /// Overlaps the cache misses of lookups that are about to be made.
    #[inline(always)]
    pub fn warm<'a>(lookups: impl Iterator<Item = (&'a Self, u64)> + Clone) {
        for (table, hash) in lookups.clone() {
            prefetch(table.pool.head(hash));
        }
        for (Self { pool, .. }, hash) in lookups {
            prefetch(pool.head(hash).and_then(|head| pool.slot(head.get())));
        }
    }

    /// `find`, which remembers the record for no key. The record may be another key's by now.
    #[inline(always)]
    fn find_quickly(&self, hash: u64) -> Option<&Record> {
        let (keyless, last) = &self.keyless;
        if hash != *keyless {
            return self.pool.find(hash);
        }
        // SAFETY: the pointer is null or one of the pool's slots, which never move.
        let remembered = unsafe { last.load(Acquire).as_ref() };
        match remembered {
            Some(record) if record.hash.get() == hash => Some(record),
            _ => self.find_keyless(),
        }
    }

    #[cold]
    fn find_keyless(&self) -> Option<&Record> {
        let record = self.pool.find(self.keyless.0)?;
        (self.keyless.1).store(std::ptr::from_ref(record).cast_mut(), Release);
        Some(record)
    }

    /// `update` for the usual case: a known key, and no race. Otherwise None.
    #[inline(always)]
    pub fn update_quickly<S: Step + Copy>(&self, hash: u64, step: &S) -> Option<S::Output> {
        let record = self.find_quickly(hash)?;
        if record.ring() != 0 {
            return self.update_ring_quickly(record, hash, *step);
        }
        let state = record.glance();
        if state.form() != Form::Inline || record.hash.get() != hash {
            return None;
        }
        let (output, left) = InlineUsage::run(state.entry(), 0, step, false);
        match !left.overflowed && record.commit(state, left.entry, S::is_refusal(&output)) {
            true => Some(output),
            false => None,
        }
    }

    /// A key that was refused last time is likely to be again, which needs no lock.
    #[inline(never)]
    fn update_ring_quickly<S: Step>(
        &self,
        record: &Record,
        hash: u64,
        step: S,
    ) -> Option<S::Output> {
        let state = record.state();
        if state.form() != Form::Listed || record.hash.get() != hash {
            return None;
        }
        if state.was_refused()
            && let Some(output) = self.pool.ring(record, state.entry().count)?.look(&step)
            && record.state() == state
        {
            return Some(output);
        }
        let member = self.pool.memory.member()?;
        lock_ring(record, state, member)
            .then(|| self.update_locked(record, state, member, &step))?
    }

    /// Applies `step` to a key atomically.
    #[inline(always)]
    pub fn update<S: Step>(
        &self,
        hash: u64,
        step: &S,
        clock: &Clock,
    ) -> Result<S::Output, Unavailable> {
        loop {
            // The state is read before the hash, so a swap succeeds only on this key's record.
            let current = self.pool.find(hash).map(|record| (record, record.state()));
            let current = current.filter(|(record, _)| record.hash.get() == hash);
            let output = match current.map(|(record, state)| (record, state, state.form())) {
                Some((record, state, Form::Inline)) => self.update_inline(record, state, step),
                Some((record, state, Form::Listed | Form::Locked)) => {
                    self.update_listed(record, state, step)
                }
                None | Some((_, _, Form::Vacant)) => self.insert(hash, step, clock),
            };
            self.tell_if_evicting();
            if let Some(output) = output.inspect_err(|why| self.tell_unavailable(*why))? {
                return Ok(output);
            }
        }
    }

    /// This and the next ones return None if the record changed and the caller must look again.
    #[inline(always)]
    fn update_inline<S: Step>(
        &self,
        record: &Record,
        state: State,
        step: &S,
    ) -> Result<Option<S::Output>, Unavailable> {
        let paused_until = self.pool.paused_until(record);
        let (mut output, mut left) = InlineUsage::run(state.entry(), paused_until, step, false);
        if left.overflowed {
            if self.spill(record, state)? {
                return Ok(None);
            }
            (output, left) = InlineUsage::run(state.entry(), paused_until, step, true);
        }
        // The pause may have been read from a ring that had just changed hands.
        let settled = self.pool.paused_until(record) == paused_until
            && record.commit(state, left.entry, S::is_refusal(&output));
        Ok(settled.then_some(output))
    }

    #[inline(always)]
    fn update_listed<S: Step>(
        &self,
        record: &Record,
        state: State,
        step: &S,
    ) -> Result<Option<S::Output>, Unavailable> {
        let member = self.pool.memory.member().ok_or(Unavailable::Stalled)?;
        let lock = |state| lock_ring(record, state, member);
        let mut unlocked = state;
        if state.form() != Form::Listed || !lock(state) {
            let attempt = |dead| match record.state() {
                now if !now.same_tenancy(state) || !now.has_entries_in_ring() => Ok(None),
                now if now.form() == Form::Locked && now.entry().count != dead => {
                    Err(now.entry().count)
                }
                now => lock(now).then_some(Some(now)).ok_or(0),
            };
            match lock::acquire(&self.pool.memory, &self.pool.grudge, attempt)? {
                Some(now) => unlocked = now,
                None => return Ok(None),
            }
        }
        Ok(self.update_locked(record, unlocked, member, step))
    }

    #[inline(always)]
    fn update_locked<S: Step>(
        &self,
        record: &Record,
        state: State,
        member: u64,
        step: &S,
    ) -> Option<S::Output> {
        let (time, count) = (state.entry().time, lock::ABANDONED);
        self.pool.abandoning_on_panic(
            member,
            #[inline(always)]
            || self.update_ring(record, state, step),
            || record.set_state(state.with(Form::Locked, Entry { time, count })),
        )
    }

    /// Runs `step` on a record that was `state` until this call locked it, and unlocks it.
    #[inline(always)]
    fn update_ring<S: Step>(&self, record: &Record, state: State, step: &S) -> Option<S::Output> {
        let mut total = state.entry().count;
        if state.form() == Form::Locked {
            total = self.pool.ring(record, 0).map_or(0, |ring| ring.sum());
        }
        let Some(mut usage) = self.pool.ring(record, total) else {
            record.set_state(state.with(Form::Inline, Entry::default()));
            return None;
        };
        let paused_until = usage.paused_until();
        let output = step.run(&mut usage, paused_until);
        let form = if usage.entries() > 1 {
            Form::Listed
        } else {
            Form::Inline
        };
        let (time, count) = (usage.newest().time, usage.total());
        record.set_state(state.after(form, Entry { time, count }, S::is_refusal(&output)));
        Some(output)
    }

    #[inline(always)]
    fn insert<S: Step>(
        &self,
        hash: u64,
        step: &S,
        clock: &Clock,
    ) -> Result<Option<S::Output>, Unavailable> {
        self.pool.locked(|| {
            if self.find_in_use(hash).is_some() {
                return Ok(None);
            }
            let (output, left) = InlineUsage::run(Entry::default(), 0, step, false);
            if left.entries() > 0 {
                self.add(hash, left.entry, clock)?;
            }
            // A step that writes several entries at once runs again, now that it can have a ring.
            Ok((!left.overflowed).then_some(output))
        })?
    }

    /// Under the pool's lock, where a miss is certain.
    #[inline(always)]
    fn find_in_use(&self, hash: u64) -> Option<&Record> {
        (self.pool.find(hash)).filter(|record| record.state().form() != Form::Vacant)
    }

    fn add(&self, hash: u64, entry: Entry, clock: &Clock) -> Result<&Record, Unavailable> {
        let (pool, limit) = (&*self.pool, self.limit().ok_or(Unavailable::Full)?);
        if !matches!(clock, Clock::System) {
            limit.set(Field::Time, clock.now());
        }
        let need = Need {
            limit: self.link,
            keep: 0,
            hash,
        };
        pool.grow_chains()?;
        let link = match limit.get(Field::Keys) < u64::from(self.max_keys) {
            true => pool.allocate(0, need)?,
            false => pool.replace_a_key(need)?,
        };
        let record = pool.slot(link).ok_or(Unavailable::Full)?;
        // Counted first: a limit must outlast its keys, even if this process is killed.
        limit.add(Field::Keys, 1);
        limit.add(Field::Slots, 1);
        let state = record.glance();
        if state.kind() != Kind::Nothing {
            record.set_state(state.vacated());
        }
        record.owner.set(self.link);
        // It goes ahead of any vacant record that a killed process left under this hash.
        pool.link(link, record, hash).ok_or(Unavailable::Full)?;
        record.set_state(record.glance().with(Form::Inline, entry));
        Ok(record)
    }

    /// Moves a key's one entry to a ring, to make room for a second. False if it cannot.
    #[cold]
    fn spill(&self, record: &Record, state: State) -> Result<bool, Unavailable> {
        let room = self.pool.locked(|| {
            // Nobody reads the ring of an inline key, and only this lock's holder can list it.
            if record.state() == state {
                // Room for six, as a key that has come twice seldom stops there.
                self.pool.ensure_ring(record, 2).ok()?;
                self.pool.ring(record, 0)?.restart(state.entry());
                record.swap_state(state, state.with(Form::Listed, state.entry()));
            }
            Some(())
        });
        room.map(|room| room.is_some())
    }

    /// Extends a key's pause to `until`, or with None ends it.
    pub fn pause(&self, hash: u64, until: Option<u64>, clock: &Clock) -> Result<(), Unavailable> {
        let paused = self.pool.locked(|| {
            let record = match (self.find_in_use(hash), until) {
                (Some(record), _) => record,
                (None, Some(_)) => self.add(hash, Entry::default(), clock)?,
                (None, None) => return Ok(()),
            };
            let until = until.map_or(0, |until| until.max(self.pool.paused_until(record)));
            self.pool.set_paused_until(record, until)
        });
        self.tell_if_evicting();
        paused?
    }

    #[inline(always)]
    fn tell_if_evicting(&self) {
        if self.pool.first_evicted.load(Relaxed) != 0 {
            let link = self.pool.first_evicted.swap(0, Relaxed);
            if link != 0 {
                host::warn(&format!(
                    "{} is full, so new keys now replace its least used. \
                     Raise max_keys, or give its store more space.",
                    self.describe(link),
                ));
            }
        }
    }

    #[cold]
    fn tell_unavailable(&self, why: Unavailable) {
        if !self.told_unavailable.swap(true, Relaxed) {
            let effect = match why {
                Unavailable::Full => "is letting new keys pass uncounted",
                _ => "is refusing calls",
            };
            host::warn(&format!("{} {effect}: {why}", self.describe(self.link)));
        }
    }

    fn describe(&self, link: u32) -> String {
        match self.pool.limit(link).and_then(|limit| limit.text()) {
            Some((_, name)) => format!("the limit {name:?}"),
            None => "a private limit".into(),
        }
    }
}
