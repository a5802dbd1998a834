//! One limiter's keys. A key with one entry changes by a compare-and-swap, one with more under
//! its record's lock, and a new key is added under the table's lock.

use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicPtr};

use rapidhash::v3::{RapidSecrets, rapidhash_v3_inline};

use super::array::Array;
use super::atomics::{Word32, Word64};
use super::blocks::{CLASSES, Cell};
use super::inline::InlineUsage;
use super::lock::{self, Grudge};
use super::memory::Memory;
use super::record::{Form, Record, State};
use super::{Recycling, Segment, host};
use crate::algorithm::{Entry, Usage};

#[derive(Default)]
#[repr(C, align(64))]
pub struct Header {
    /// Read by every lookup, so it shares its cache line only with what seldom changes.
    pub(super) chains: Word32,
    pub(super) free_blocks: [Word32; CLASSES],
    _rest_of_line: [Word32; 15 - CLASSES],
    /// The member that holds the table's lock, or 0.
    lock: Word64,
    pub(super) evicted: Word64,
    pub(super) records: Word32,
    /// The last record that an insert looked at.
    pub(super) hand: Word32,
    pub(super) cells: Word32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unavailable {
    /// A live process has held a lock for too long.
    Stalled,
    /// There is no room, and no key that may be evicted.
    Full,
}

pub struct Table {
    pub(super) memory: Memory,
    secrets: RapidSecrets,
    pub(super) heads: Array<Word32, 0>,
    pub(super) records: Array<Record, 1>,
    pub(super) cells: Array<Cell, 2>,
    pub(super) max_keys: u32,
    /// The hash that calls with no key use, and the record that it last had.
    pub(super) keyless: (u64, AtomicPtr<Record>),
    grudge: Grudge,
    label: Box<str>,
    told_full: AtomicBool,
    told_unavailable: AtomicBool,
}

/// What a call does to one key. It may run more than once, and only the last run counts.
pub trait Step {
    type Output;
    /// Reads the clock itself, so that the time is never older than the usage.
    fn run(&self, usage: &mut impl Usage, paused_until: u64) -> Self::Output;
}

impl Table {
    /// The kind of key that stands for no key.
    pub const NO_KEY: u8 = b'n';

    pub fn private(label: &str, max_keys: u32) -> Self {
        Self::new(Memory::Private(Box::default()), label, max_keys)
    }

    pub fn shared(
        segment: &'static Segment,
        identity: u128,
        label: &str,
        max_keys: u32,
    ) -> io::Result<Self> {
        Ok(Self::new(
            Memory::in_segment(segment, identity)?,
            label,
            max_keys,
        ))
    }

    fn new(memory: Memory, label: &str, max_keys: u32) -> Self {
        let mut table = Self {
            secrets: *memory.secrets(),
            keyless: Default::default(),
            memory,
            heads: Array::default(),
            records: Array::default(),
            cells: Array::default(),
            max_keys: max_keys.min(super::MOST_KEYS),
            grudge: Grudge::default(),
            label: label.into(),
            told_full: AtomicBool::new(false),
            told_unavailable: AtomicBool::new(false),
        };
        table.keyless.0 = table.hash(Self::NO_KEY, &[]);
        table
    }

    #[inline(always)]
    pub(super) fn header(&self) -> &Header {
        self.memory.header()
    }

    /// The same for every `Table` over the same state in this process.
    pub fn id(&self) -> usize {
        std::ptr::from_ref(self.header()).addr()
    }

    /// The secretly seeded hash that stands in for a key. `kind` keeps types of key apart.
    #[inline(always)]
    pub fn hash(&self, kind: u8, key: &[u8]) -> u64 {
        rapidhash_v3_inline::<true, false, false>(key, &self.secrets) ^ u64::from(kind)
    }

    #[inline(always)]
    pub fn keyless_hash(&self) -> u64 {
        self.keyless.0
    }

    /// Who this process is to the table, or 0 if it cannot take part.
    #[inline(always)]
    pub fn member(&self) -> u64 {
        self.memory.member().unwrap_or(0)
    }

    pub fn is_dead(&self, member: u64) -> bool {
        self.memory.is_dead(member)
    }

    pub fn evicted(&self) -> u64 {
        self.header().evicted.get()
    }

    /// `update` for the usual case: a known key with one entry and no race. Otherwise None.
    #[inline(always)]
    pub fn update_quickly<S: Step>(&self, hash: u64, step: &S) -> Option<S::Output> {
        let record = self
            .find_quickly(hash)
            .filter(|record| record.block.get() == 0)?;
        let state = record.glance();
        if state.form() != Form::Inline || record.hash.get() != hash {
            return None;
        }
        let (output, left) = InlineUsage::run(state.entry(), 0, step);
        match !left.overflowed && record.commit(state, left.entry) {
            true => Some(output),
            false => None,
        }
    }

    /// Applies `step` to a key atomically. A step that changes nothing writes nothing.
    #[inline(always)]
    pub fn update<S: Step>(
        &self,
        hash: u64,
        step: &S,
        recycling: &dyn Recycling,
    ) -> Result<S::Output, Unavailable> {
        let mut found = self.find(hash);
        loop {
            // The state is read before the hash, so a swap succeeds only on this key's record.
            let current = found.map(|record| (record, record.state()));
            let current = current.filter(|(record, _)| record.hash.get() == hash);
            let output = match current.map(|(record, state)| (record, state, state.form())) {
                Some((record, state, Form::Inline)) => self.update_inline(record, state, step),
                Some((record, state, Form::Listed | Form::Locked)) => {
                    self.update_listed(record, state, step)
                }
                None | Some((_, _, Form::Vacant)) => self.insert(hash, step, recycling),
            };
            match output.inspect_err(|why| self.tell_unavailable(*why))? {
                Some(output) => return Ok(output),
                None => found = self.find(hash),
            }
        }
    }

    /// This and the next two return None if the record changed and the caller must look again.
    #[inline(always)]
    fn update_inline<S: Step>(
        &self,
        record: &Record,
        state: State,
        step: &S,
    ) -> Result<Option<S::Output>, Unavailable> {
        let paused_until = self.paused_until(record);
        let (output, left) = InlineUsage::run(state.entry(), paused_until, step);
        // With no room for a ring, what the step made of one entry stands.
        if left.overflowed && self.spill(record, state)? {
            return Ok(None);
        }
        // The pause may have been read from a block that had just changed hands.
        let settled = self.paused_until(record) == paused_until && record.commit(state, left.entry);
        Ok(settled.then_some(output))
    }

    #[inline(always)]
    fn update_listed<S: Step>(
        &self,
        record: &Record,
        state: State,
        step: &S,
    ) -> Result<Option<S::Output>, Unavailable> {
        let member = self.memory.member().ok_or(Unavailable::Stalled)?;
        let lock = |state: State| {
            let (time, count) = (state.entry().time, member);
            record.swap_state(state, state.with(Form::Locked, Entry { time, count }))
        };
        let mut unlocked = state;
        if state.form() != Form::Listed || !lock(state) {
            let attempt = |dead| match record.state() {
                now if !now.same_tenancy(state) || now.form() == Form::Inline => Ok(None),
                now if now.form() == Form::Locked && now.entry().count != dead => {
                    Err(now.entry().count)
                }
                now => lock(now).then_some(Some(now)).ok_or(0),
            };
            match lock::acquire(&self.memory, &self.grudge, attempt)? {
                Some(now) => unlocked = now,
                None => return Ok(None),
            }
        }
        let (time, count) = (unlocked.entry().time, lock::ABANDONED);
        Ok(self.abandoning_on_panic(
            member,
            #[inline(always)]
            || self.update_ring(record, unlocked, step),
            || record.set_state(state.with(Form::Locked, Entry { time, count })),
        ))
    }

    /// Runs `step` on a record that was `state` until this call locked it, and unlocks it.
    #[inline(always)]
    fn update_ring<S: Step>(&self, record: &Record, state: State, step: &S) -> Option<S::Output> {
        let mut total = state.entry().count;
        if state.form() == Form::Locked {
            total = self.ring(record, 0).map_or(0, |ring| ring.sum());
        }
        let Some(mut usage) = self.ring(record, total) else {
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
        record.set_state(state.with(form, Entry { time, count }));
        Some(output)
    }

    #[inline(always)]
    fn insert<S: Step>(
        &self,
        hash: u64,
        step: &S,
        recycling: &dyn Recycling,
    ) -> Result<Option<S::Output>, Unavailable> {
        let inserted = self.locked(|| {
            if self.find_in_use(hash).is_some() {
                return Ok(None);
            }
            let (output, left) = InlineUsage::run(Entry::default(), 0, step);
            if left.entries() > 0 {
                self.add(hash, left.entry, recycling)?;
            }
            Ok(Some(output))
        });
        self.tell_if_evicting();
        inserted?
    }

    /// Under the table's lock, where a miss is certain.
    fn find_in_use(&self, hash: u64) -> Option<&Record> {
        self.find(hash)
            .filter(|record| record.state().form() != Form::Vacant)
    }

    fn add(
        &self,
        hash: u64,
        entry: Entry,
        recycling: &dyn Recycling,
    ) -> Result<&Record, Unavailable> {
        // A new record goes ahead of any vacant one that a killed process left under this hash.
        let (link, record) = self
            .vacant_record(hash, recycling)
            .ok_or(Unavailable::Full)?;
        self.link(link, record, hash).ok_or(Unavailable::Full)?;
        record.set_state(record.state().with(Form::Inline, entry));
        Ok(record)
    }

    /// Moves a key's one entry to its block, to make room for a second. False if it cannot.
    #[cold]
    fn spill(&self, record: &Record, state: State) -> Result<bool, Unavailable> {
        self.locked(|| {
            // Nobody reads the ring of an inline key, and only this lock's holder can list it.
            if record.state() == state {
                self.ensure_block(record)?;
                self.ring(record, 0)?.restart(state.entry());
                record.swap_state(state, state.with(Form::Listed, state.entry()));
            }
            Some(())
        })
        .map(|room| room.is_some())
    }

    /// Extends a key's pause to `until`, or with None ends it.
    pub fn pause(
        &self,
        hash: u64,
        until: Option<u64>,
        recycling: &dyn Recycling,
    ) -> Result<(), Unavailable> {
        let paused = self.locked(|| {
            let record = match (self.find_in_use(hash), until) {
                (Some(record), _) => record,
                (None, Some(_)) => self.add(hash, Entry::default(), recycling)?,
                (None, None) => return Ok(()),
            };
            let until = until.map_or(0, |until| until.max(self.paused_until(record)));
            self.set_paused_until(record, until)
                .ok_or(Unavailable::Full)
        });
        self.tell_if_evicting();
        paused?
    }

    /// Runs `change` under the table's lock. It must not wait for a record's lock.
    #[inline(always)]
    pub(super) fn locked<R>(&self, change: impl FnOnce() -> R) -> Result<R, Unavailable> {
        let member = self.memory.member().ok_or(Unavailable::Stalled)?;
        let lock = &self.header().lock;
        if !lock.swap_if(0, member) {
            let attempt = |dead| match lock.get() {
                holder if (holder == 0 || holder == dead) && lock.swap_if(holder, member) => {
                    Ok(holder)
                }
                holder => Err(holder),
            };
            if lock::acquire(&self.memory, &self.grudge, attempt)? != 0 {
                self.finish_split();
            }
        }
        let result = self.abandoning_on_panic(member, change, || lock.set(lock::ABANDONED));
        lock.set(0);
        Ok(result)
    }

    /// If `work` panics, `abandon` leaves its lock as a dead process would, to be repaired.
    #[inline(always)]
    fn abandoning_on_panic<R>(
        &self,
        member: u64,
        work: impl FnOnce() -> R,
        abandon: impl FnOnce(),
    ) -> R {
        let guard = scopeguard::guard((), |()| {
            if self.member() == member {
                abandon();
            }
        });
        let result = work();
        scopeguard::ScopeGuard::into_inner(guard);
        result
    }

    #[inline(always)]
    fn tell_if_evicting(&self) {
        if self.evicted() > 0
            && !self.told_full.load(Relaxed)
            && !self.told_full.swap(true, Relaxed)
        {
            host::warn(&format!(
                "the limit {:?} is full at {} keys, so new keys now replace the least used. \
                 Raise max_keys, or give its store more space.",
                self.label,
                self.header().records.get(),
            ));
        }
    }

    #[cold]
    fn tell_unavailable(&self, why: Unavailable) {
        if !self.told_unavailable.swap(true, Relaxed) {
            host::warn(&format!(
                "the limit {:?} is refusing calls: {why}",
                self.label
            ));
        }
    }
}

impl std::fmt::Display for Unavailable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Stalled => "a stopped process holds one of its locks",
            Self::Full => "it has no room left, and no key that it may evict",
        })
    }
}
