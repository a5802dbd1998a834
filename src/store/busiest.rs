//! A limit's busiest and most refused keys, in bounded space (the Space-Saving algorithm).
//!
//! A list has 170 places. A new key takes the place with the least score and inherits that score,
//! so any key with more than 1/170 of the calls is on the list. Each of two periods has a list of
//! all calls and one of refusals. A list is a block: its head's time is the period and its `owner`
//! the number of places in use, and its `next` the limit. It is the first to go in a shortage.
//! A place is a slot of figures and two of text.

use std::collections::HashMap;

use super::atomics::Word64;
use super::catalogue::{Field, Limit};
use super::record::{Kind, Record};
use super::text::BYTES_A_SLOT;

/// What is shown covers this period and the one before.
const PERIOD_NANOS: u64 = 150_000_000_000;
const LISTS: u32 = 4;
const SLOTS_A_PLACE: u32 = 3;
const CLASSES: (u32, u32) = (2, 9);
/// After a byte for its length.
pub const LONGEST_LABEL: usize = 2 * BYTES_A_SLOT - 1;

/// One call, which stands for `weight`.
pub struct Sample<'a> {
    /// Of the key alone, so that it is the same in every limit of the pool.
    pub hash: u64,
    pub label: &'a [u8],
    pub weight: u64,
    pub is_refusal: bool,
}

/// The counts are those since it came on a list.
#[derive(Default)]
pub struct BusyKey {
    pub hash: u64,
    pub label: Vec<u8>,
    pub allowed: u64,
    pub refused: u64,
}

#[derive(Clone, Copy)]
struct List<'a> {
    limit: Limit<'a>,
    link: u32,
    head: &'a Record,
}

impl<'a> List<'a> {
    fn capacity(self) -> u32 {
        (self.head.glance().slots() - 1) / SLOTS_A_PLACE
    }

    fn link_of(self, place: u32) -> u32 {
        self.link.wrapping_add(1 + place * SLOTS_A_PLACE)
    }

    /// (allowed, score, hash, refused) for each place in use.
    fn places(self) -> impl Iterator<Item = (u32, &'a [Word64; 4])> {
        (0..self.head.owner.get().min(self.capacity()))
            .map_while(move |place| Some((place, self.limit.pool.words(self.link_of(place))?)))
    }

    fn count(self, sample: &Sample) -> Option<()> {
        let (pool, in_use) = (self.limit.pool, self.head.owner.get());
        let (mut found, mut least) = (None, (u64::MAX, 0));
        for (place, figures @ [_, score, hash, _]) in self.places() {
            if hash.get() == sample.hash {
                found = Some(figures);
                break;
            }
            least = least.min((score.get(), place));
        }
        let [allowed, score, _, refused] = found.or_else(|| {
            let (score, place) = if in_use < self.capacity() {
                (0, in_use)
            } else {
                least
            };
            let figures = pool.words(self.link_of(place))?;
            let (mut text, label) = ([0; 1 + LONGEST_LABEL], sample.label.get(..LONGEST_LABEL));
            let label = label.unwrap_or(sample.label);
            text[0] = u8::try_from(label.len()).ok()?;
            text[1..=label.len()].copy_from_slice(label);
            (figures.iter().zip([0, score, sample.hash, 0])).for_each(|(word, it)| word.set(it));
            pool.write_text(self.link_of(place) + 1, 2, &text);
            self.head.owner.set(in_use.max(place + 1));
            Some(figures)
        })?;
        for word in [score, if sample.is_refusal { refused } else { allowed }] {
            word.set(
                word.get()
                    .saturating_add(sample.weight)
                    .min(u32::MAX.into()),
            );
        }
        Some(())
    }
}

impl<'a> Limit<'a> {
    fn list_word(self, number: u32) -> Option<&'a Word64> {
        self.word(Field::Busiest as u32 + number)
    }

    fn list(self, number: u32) -> Option<List<'a>> {
        let link = u32::try_from(self.list_word(number)?.get()).ok()?;
        let head = self
            .pool
            .slot(link)
            .filter(|it| it.glance().kind() == Kind::Busiest)?;
        let limit = self;
        Some(List { limit, link, head })
    }

    /// A list of that period with room for another key, if that is to be had with no eviction.
    fn roomy_list(self, number: u32, period: u64) -> Option<List<'a>> {
        let (pool, old) = (self.pool, self.list(number));
        let class = old.map_or(CLASSES.0, |old| old.head.glance().class() + 1);
        if let Some(old) = old.filter(|old| old.head.glance().entry().time != period) {
            old.head.owner.set(0);
            pool.mark(old.link, Kind::Busiest, class - 1, period);
        }
        if old.is_some_and(|old| old.head.owner.get() < old.capacity()) || class > CLASSES.1 {
            return old;
        }
        let Some(link) = pool.take_listed(class).or_else(|| pool.extend(class)) else {
            return old;
        };
        let in_use = old.map_or(0, |old| old.capacity());
        for at in 1..=in_use * SLOTS_A_PLACE {
            let words = pool
                .words(old?.link + at)?
                .iter()
                .zip(pool.words(link + at)?);
            words.for_each(|(from, to)| to.set(from.get()));
        }
        pool.slot(link)?.next.set(self.link);
        pool.mark(link, Kind::Busiest, class, period)?
            .owner
            .set(in_use);
        self.list_word(number)?.set(link.into());
        old.map(|old| pool.free(old.link, class - 1));
        self.list(number)
    }

    /// Needs the pool's lock.
    pub fn count_busy(self, sample: &Sample, now: u64) {
        let period = now / PERIOD_NANOS;
        for of_refusals in 0..=u32::from(sample.is_refusal) {
            let number = u32::from(period % 2 == 1) * 2 + of_refusals;
            self.roomy_list(number, period)
                .and_then(|list| list.count(sample));
        }
    }

    /// Needs the pool's lock. The caller frees the block.
    pub fn forget_list(self, link: u32) {
        let words = (0..LISTS).filter_map(|number| self.list_word(number));
        words
            .filter(|it| it.get() == u64::from(link))
            .for_each(|it| it.set(0));
    }

    /// Needs the pool's lock.
    pub fn free_lists(self) {
        for (number, list) in (0..LISTS).filter_map(|at| Some((at, self.list(at)?))) {
            self.list_word(number).inspect(|word| word.set(0));
            self.pool.free(list.link, list.head.glance().class());
        }
    }

    /// Takes no lock, so a place that changes hands meanwhile may be misread.
    pub fn busiest(self, now: u64) -> Vec<BusyKey> {
        let mut keys = HashMap::<u64, BusyKey>::new();
        for period in [0, 2] {
            // Either list may have lost count of a key that the other has kept.
            let mut counts = HashMap::<u64, (u64, u64)>::new();
            let lists = (period..period + 2).filter_map(|number| self.list(number));
            let is_recent =
                |it: &List| it.head.glance().entry().time >= (now / PERIOD_NANOS).max(1) - 1;
            for list in lists.filter(is_recent) {
                for (place, [allowed, _, hash, refused]) in list.places() {
                    let (hash, mut text) =
                        (hash.get(), self.pool.read_text(list.link_of(place) + 1, 2));
                    let most = counts.entry(hash).or_default();
                    *most = (most.0.max(allowed.get()), most.1.max(refused.get()));
                    let length = text.next().unwrap_or(0).into();
                    let label = text.take(length).collect();
                    keys.entry(hash).or_insert(BusyKey {
                        hash,
                        label,
                        ..BusyKey::default()
                    });
                }
            }
            for (hash, (allowed, refused)) in counts {
                let key = keys.entry(hash).or_default();
                key.allowed = key.allowed.saturating_add(allowed);
                key.refused = key.refused.saturating_add(refused);
            }
        }
        keys.into_values().collect()
    }
}
