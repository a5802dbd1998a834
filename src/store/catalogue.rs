//! Each limit's entry: its name, policy, counts and settings. It is a block, found through the
//! chains like a key, and it goes once it has no key and no process has it open.

use super::atomics::Word64;
use super::pool::{Pool, Unavailable};
use super::record::{Kind, Record};
use super::recycle::{FEW, Need};
use super::slots::LARGEST_CLASS;

/// While a pool has few limits, one that is unused stays listed for this long.
const LINGER_NANOS: u64 = 86_400 * 1_000_000_000;
const FIELD_SLOTS: u32 = 4;
/// The bytes of text in each word of a slot. `slots.rs` says why two are short.
const TEXT_WIDTHS: [usize; 4] = [8, 4, 8, 4];
const TEXT_BYTES_A_SLOT: usize = 24;
const LARGEST_ENTRY_CLASS: u32 = 5;

/// The words after an entry's head, in order. The head's `owner` is the length of the text, which
/// follows these: the policy, a newline and the name.
#[derive(Clone, Copy)]
#[allow(
    dead_code,
    reason = "the format has a place for what operating a limit needs"
)]
pub(super) enum Field {
    /// What its keys' hashes are mixed with.
    Salt,
    /// Its records, recovered or not.
    Keys,
    /// When a process last opened or closed it.
    LastUse,
    /// The space that its keys hold.
    Slots,
    /// A manual clock's time, as of its latest new key. On the system clock, the end of its
    /// latest aligned window.
    Time,
    Flags,
    Evicted,
    /// The first of its processes' blocks of counts.
    Counts,
    /// The counts of the processes that have closed it, in the order of `Count`.
    Allowed,
    Refused,
    Waited,
    Degraded,
    /// When an operator's amount ends, and that amount plus 1, or 0 for none.
    OverrideEnd,
    Override,
    NanosWaited,
    /// The first of a list of blocks for its keys' overrides and its busiest keys.
    Attachments,
}

#[derive(Clone, Copy)]
#[allow(dead_code, reason = "as for `Field`")]
pub enum Flag {
    /// The time to rest, and not the count, says which key is the least used.
    RankedByTime,
    ManualClock,
    /// It belonged to an object that has gone, so none of its keys counts.
    Discarded,
    /// The modes other than enforcing.
    DryRun,
    Off,
}

#[derive(Clone, Copy)]
pub(super) struct Limit<'a> {
    pub pool: &'a Pool,
    pub link: u32,
}

/// What a listing shows of a limit.
pub struct Listing {
    pub name: String,
    pub policy: String,
    pub counts: [u64; 4],
}

impl Limit<'_> {
    #[inline(always)]
    pub fn word(&self, index: u32) -> Option<&Word64> {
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
        match self.has(Flag::ManualClock) {
            true => self.get(Field::Time),
            false => system_now,
        }
    }

    pub fn is_unused(self) -> bool {
        let is_operated = self.has(Flag::DryRun) || self.has(Flag::Off);
        let has_state = [Field::Keys, Field::Override, Field::Attachments].map(|it| self.get(it));
        has_state == [0; 3] && !is_operated && !self.is_open_anywhere()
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

    fn text_words(&self) -> impl Iterator<Item = (&Word64, usize)> {
        let slots = (self.pool.slot(self.link)).map_or(0, |head| head.glance().slots());
        let words = (4 * FIELD_SLOTS..4 * slots.saturating_sub(1)).map_while(|at| self.word(at));
        words.zip(TEXT_WIDTHS.into_iter().cycle())
    }

    /// What does not fit is cut off.
    fn write_text(&self, mut text: &[u8]) -> Option<()> {
        let head = self.pool.slot(self.link)?;
        let mut written = 0;
        for (word, width) in self.text_words() {
            let (mut bytes, (some, rest)) = ([0; 8], text.split_at(width.min(text.len())));
            bytes[..some.len()].copy_from_slice(some);
            word.set(u64::from_le_bytes(bytes));
            (text, written) = (rest, written + some.len());
        }
        head.owner.set(u32::try_from(written).ok()?);
        Some(())
    }

    /// (policy, name), or None for an entry that is not for listing.
    pub fn text(&self) -> Option<(String, String)> {
        let length = self.pool.slot(self.link)?.owner.get() as usize;
        let words = self.text_words();
        let bytes =
            words.flat_map(|(word, width)| word.get().to_le_bytes().into_iter().take(width));
        let bytes: Vec<_> = bytes.take(length).collect();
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
        // With a little to spare, for an amount that grows by some digits.
        let text_slots = (text.len() + 8).div_ceil(TEXT_BYTES_A_SLOT);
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
        self.link(link, head, hash).ok_or(Unavailable::Full)?;
        Ok(limit)
    }

    pub(super) fn forget_limit(&self, link: u32, head: &Record) {
        self.unlink(link, head);
        (self.header().limits).set(self.header().limits.get().saturating_sub(1));
    }

    /// Every limit that has a name. It reads the whole pool.
    pub fn catalogue(&self) -> Vec<Listing> {
        let limits = self.each_object().filter_map(|(link, _)| self.limit(link));
        let listing = |limit: Limit| {
            let (policy, name) = limit.text()?;
            let counts = limit.totals();
            Some(Listing {
                name,
                policy,
                counts,
            })
        };
        limits.filter_map(listing).collect()
    }
}
