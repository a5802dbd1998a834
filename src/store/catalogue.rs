//! Each limit's entry: its name, policy and counts. It is a block, found through the
//! chains like a key, and it goes once it has no key and no process has it open.

use super::atomics::Word64;
use super::pool::{Pool, Unavailable};
use super::record::{Kind, Record};
use super::recycle::{FEW, Need};
use super::slots::LARGEST_CLASS;
use super::text::BYTES_A_SLOT;
use crate::algorithm::KEPT_NANOS;

/// While a pool has few limits, one that is unused stays listed for this long.
const LINGER_NANOS: u64 = 86_400 * 1_000_000_000;
const FIELD_SLOTS: u32 = 7;
const LARGEST_ENTRY_CLASS: u32 = 6;

/// The words after an entry's head, in order. The head's `owner` is the length of the text, which
/// follows these: the policy, a newline and the name.
#[derive(Clone, Copy)]
pub(super) enum Field {
    /// What its keys' hashes are mixed with.
    Salt,
    /// Its records, recovered or not.
    Keys,
    /// When a process last opened or closed it.
    LastUse,
    /// The space that its keys hold.
    Slots,
    /// Its own clock's time, as of its latest new key. On the system clock, the end of its
    /// latest aligned window.
    Time,
    Flags,
    Evicted,
    /// The first of its processes' blocks of counts.
    Counts,
    /// The first of eight: the counts of the processes that have closed it, as a stripe has them.
    Totals,
    MicrosWaited = 16,
    /// Its neighbours in the list of limits. `Newer` is only a hint.
    Newer,
    /// When a process last reported it to a remote store.
    ReportedAt,
    Older,
    /// The first of four lists of keys.
    Busiest,
    /// What a limit that tunes itself last measured and chose, and when.
    WaitReadAt = 24,
    WaitMicros,
    LimitReadAt,
    CurrentLimit,
}

#[derive(Clone, Copy)]
pub enum Flag {
    /// The time to rest, and not the count, says which key is the least used.
    RankedByTime,
    /// Its times are not on the system clock.
    OwnClock,
    /// Its keys are kept for a while after they are over, in case that clock steps back.
    Kept,
    /// It belonged to an object that has gone, so none of its keys counts.
    Discarded,
}

#[derive(Clone, Copy)]
pub(super) struct Limit<'a> {
    pub pool: &'a Pool,
    pub link: u32,
}

impl<'a> Limit<'a> {
    #[inline(always)]
    pub fn word(&self, index: u32) -> Option<&'a Word64> {
        let words = self.pool.words(self.link.wrapping_add(1 + index / 4))?;
        Some(&words[index as usize % 4])
    }

    #[inline(always)]
    pub fn get(&self, field: Field) -> u64 {
        self.word(field as u32).map_or(0, Word64::get)
    }

    #[inline(always)]
    pub fn set(&self, field: Field, value: u64) {
        self.word(field as u32).inspect(|word| word.set(value));
    }

    /// Returns the sum.
    #[inline(always)]
    pub fn add(&self, field: Field, amount: u64) -> u64 {
        let sum = self.get(field).wrapping_add(amount);
        self.set(field, sum);
        sum
    }

    #[inline(always)]
    pub fn subtract(&self, field: Field, amount: u64) {
        self.set(field, self.get(field).saturating_sub(amount));
    }

    #[inline(always)]
    pub fn has(&self, flag: Flag) -> bool {
        self.get(Field::Flags) >> flag as u32 & 1 == 1
    }

    pub fn raise(&self, flag: Flag) {
        self.set(Field::Flags, self.get(Field::Flags) | 1 << flag as u32);
    }

    /// A time that its own clock has reached, given the system's.
    #[inline(always)]
    pub fn time_given(&self, system_now: u64) -> u64 {
        match self.has(Flag::OwnClock) {
            true => {
                (self.get(Field::Time)).saturating_sub(KEPT_NANOS * u64::from(self.has(Flag::Kept)))
            }
            false => system_now,
        }
    }

    pub fn is_unused(self) -> bool {
        self.get(Field::Keys) == 0 && !self.is_open_anywhere()
    }

    pub fn has_expired(self, now: u64) -> bool {
        let is_wanted = self
            .pool
            .slot(self.link)
            .is_some_and(|it| it.owner.get() > 0)
            && self.pool.header().limits.get() < FEW
            && now.saturating_sub(self.get(Field::LastUse)) < LINGER_NANOS;
        !is_wanted && self.is_unused()
    }

    /// Where its text starts, and how many slots that has.
    fn text_slots(&self) -> (u32, u32) {
        let slots = (self.pool.slot(self.link)).map_or(0, |head| head.glance().slots());
        (
            self.link.wrapping_add(1 + FIELD_SLOTS),
            slots.saturating_sub(1 + FIELD_SLOTS),
        )
    }

    /// What does not fit is cut off.
    fn write_text(&self, text: &[u8]) -> Option<()> {
        let (link, slots) = self.text_slots();
        let written = u32::try_from(self.pool.write_text(link, slots, text)).ok()?;
        self.pool
            .slot(self.link)
            .map(|head| head.owner.set(written))
    }

    fn neighbour(&self, field: Field) -> Option<Self> {
        self.pool.limit(u32::try_from(self.get(field)).ok()?)
    }

    /// (policy, name), or None for an entry that is not for listing.
    pub fn text(&self) -> Option<(String, String)> {
        let length = self.pool.slot(self.link)?.owner.get() as usize;
        let (link, slots) = self.text_slots();
        let bytes: Vec<_> = self.pool.read_text(link, slots).take(length).collect();
        let text = String::from_utf8_lossy(&bytes);
        (text.split_once('\n')).map(|(policy, name)| (policy.into(), name.into()))
    }
}

impl Pool {
    #[inline(always)]
    pub(super) fn limit(&self, link: u32) -> Option<Limit<'_>> {
        (self.slot(link)?.glance().kind() == Kind::Limit).then_some(Limit { pool: self, link })
    }

    #[inline(always)]
    pub(super) fn limit_of(&self, record: &Record) -> Option<Limit<'_>> {
        self.limit(match record.ring() {
            0 => record.owner.get(),
            ring => self.slot(ring)?.owner.get(),
        })
    }

    /// Needs the pool's lock. An entry that is there takes the new text, for amounts may change.
    pub(super) fn find_or_add_limit(
        &self,
        (hash, salt): (u64, u64),
        text: &str,
        flags: &[Flag],
    ) -> Result<Limit<'_>, Unavailable> {
        let found = self.link_of(hash).and_then(|link| self.limit(link));
        if let Some(limit) = found.filter(|limit| limit.get(Field::Salt) == salt) {
            limit.write_text(text.as_bytes());
            return Ok(limit);
        }
        // With some to spare, for a longer amount and for notes.
        let text_slots = (text.len() + 96 * usize::from(!text.is_empty())).div_ceil(BYTES_A_SLOT);
        let slots = (1 + FIELD_SLOTS as usize + text_slots).next_power_of_two();
        let class = slots.ilog2().min(LARGEST_ENTRY_CLASS).min(LARGEST_CLASS);
        self.grow_chains()?;
        let (limit, keep) = (0, 0);
        let link = self.allocate(class, Need { limit, keep, hash })?;
        let limit = Limit { pool: self, link };
        (0..4 * FIELD_SLOTS)
            .filter_map(|at| limit.word(at))
            .for_each(|word| word.set(0));
        limit.set(Field::Salt, salt);
        flags.iter().for_each(|flag| limit.raise(*flag));
        let head = self
            .mark(link, Kind::Limit, class, 0)
            .ok_or(Unavailable::Full)?;
        limit.write_text(text.as_bytes());
        (self.header().limits).set(self.header().limits.get().saturating_add(1));
        let newest = &self.header().newest_limit;
        limit.set(Field::Older, newest.get().into());
        newest.set(link);
        (limit.neighbour(Field::Older)).inspect(|older| older.set(Field::Newer, link.into()));
        self.link(link, head, hash).ok_or(Unavailable::Full)?;
        Ok(limit)
    }

    pub(super) fn forget_limit(&self, link: u32, head: &Record) {
        self.unlink(link, head);
        let (limit, newest) = (Limit { pool: self, link }, &self.header().newest_limit);
        let leads_here = |it: &Limit| it.get(Field::Older) == u64::from(link);
        let (older, mut newer) = (limit.get(Field::Older), None);
        if newest.get() == link {
            newest.set(u32::try_from(older).unwrap_or(0));
        } else {
            newer = (limit.neighbour(Field::Newer).filter(leads_here))
                .or_else(|| self.limits().find(leads_here));
            newer.inspect(|newer| newer.set(Field::Older, older));
        }
        (limit.neighbour(Field::Older))
            .inspect(|older| older.set(Field::Newer, newer.map_or(0, |it| it.link.into())));
        limit.free_lists();
        (self.header().limits).set(self.header().limits.get().saturating_sub(1));
    }

    /// The newest first.
    pub(super) fn limits(&self) -> impl Iterator<Item = Limit<'_>> {
        let newest = self.limit(self.header().newest_limit.get());
        let most = self.header().slots.get() as usize; // Damage may have made a circle.
        std::iter::successors(newest, |limit| limit.neighbour(Field::Older)).take(most)
    }
}
