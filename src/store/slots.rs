//! A pool's space: 32-byte slots, used singly as records or in blocks.
//!
//! A block of class `n` is `1 << n` slots, aligned to its size, and its first slot says what it
//! is. The others never read as a key, and hold a small number where a record has its `next`: a
//! lookup with no lock may still be on its way through what was a record. A link is an index plus 1.
//! All changes need the pool's lock.

use super::atomics::Word64;
use super::pool::Pool;
use super::record::{Kind, Record};

/// The largest block is 32 KB.
pub const CLASSES: usize = 11;
pub const LARGEST_CLASS: u32 = 10;
/// Records in the first slots get a cache line each, so that busy keys on different cores do not
/// collide. The other half of the line is used only in a shortage.
const SPREAD: u32 = 64 * 1024;
/// In place of a list's epoch: a free block that is on no list, and one that should stay off them.
const UNLISTED: u64 = 1 << 32;
const PADDING: u64 = 2 << 32;
/// Leaves a link's top bit for `Record::owner`.
const MOST_SLOTS: u32 = 1 << 30;

impl Pool {
    #[inline(always)]
    pub(super) fn slot(&self, link: u32) -> Option<&Record> {
        self.slots.get(&self.memory, link.checked_sub(1)?)
    }

    /// A slot inside a block.
    #[inline(always)]
    pub(super) fn words(&self, link: u32) -> Option<&[Word64; 4]> {
        // SAFETY: the two types have one size, the record's alignment is the greater, and both
        // are only atomics.
        (self.slot(link)).map(|slot| unsafe { &*std::ptr::from_ref(slot).cast() })
    }

    /// The link of the record or block that a slot is part of.
    pub(super) fn start_of(&self, index: u32) -> Option<u32> {
        // From the top down, each of these is the start of something unless it is already covered.
        (0..=LARGEST_CLASS).rev().find_map(|class| {
            let start = index >> class << class;
            (index - start < self.slot(start + 1)?.glance().slots()).then_some(start + 1)
        })
    }

    /// Each record and block. With no lock, what changes meanwhile may be missed.
    pub(super) fn each_object(&self) -> impl Iterator<Item = (u32, &Record)> {
        let (mut link, slots) = (1_u32, self.header().slots.get());
        std::iter::from_fn(move || {
            let (here, slot) = (link, self.slot(link).filter(|_| link <= slots)?);
            link = link.checked_add(slot.glance().slots())?;
            Some((here, slot))
        })
    }

    pub(super) fn mark(&self, link: u32, kind: Kind, class: u32, time: u64) -> Option<&Record> {
        let slot = self.slot(link)?;
        slot.set_state(slot.state().as_head(kind, class, time));
        Some(slot)
    }

    pub(super) fn free(&self, link: u32, class: u32) -> Option<()> {
        let header = self.header();
        let list = header.free.get(class as usize)?;
        let head = self.mark(link, Kind::Free, class, header.list_epoch.get().into())?;
        head.next.set(list.get());
        list.set(link);
        Some(())
    }

    pub(super) fn is_listed(&self, head: &Record) -> bool {
        head.glance().entry().time == u64::from(self.header().list_epoch.get())
    }

    pub(super) fn is_padding(head: &Record) -> bool {
        head.glance().entry().time == PADDING
    }

    /// The blocks stay free, and the sweep lists them again as it passes.
    pub(super) fn drop_free_lists(&self) {
        let header = self.header();
        header.free.iter().for_each(|list| list.set(0));
        (header.list_epoch).set(header.list_epoch.get().wrapping_add(1));
    }

    /// A block of that class from the lists, cut from a larger one if need be.
    #[inline(always)]
    pub(super) fn take_listed(&self, class: u32) -> Option<u32> {
        (class..=LARGEST_CLASS).find_map(|larger| {
            let list = &self.header().free[larger as usize];
            let link = list.get();
            let head = self.slot(link)?;
            let state = head.glance();
            if state.kind() != Kind::Free || state.class() != larger || !self.is_listed(head) {
                list.set(0); // Only damage does this.
                return None;
            }
            list.set(head.next.get());
            self.cut(link, larger, class)
        })
    }

    /// Makes a free block that is on no list smaller, and frees the rest.
    #[inline(always)]
    pub(super) fn cut(&self, link: u32, from: u32, to: u32) -> Option<u32> {
        if from > to {
            let rest = || (to..from).map(|class| (link.wrapping_add(1 << class), class));
            let is_padding = |class| class == 0 && link <= SPREAD;
            // These are inside the block until its head says otherwise.
            for (other, class) in rest() {
                self.begin_block(
                    other,
                    class,
                    if is_padding(class) { PADDING } else { UNLISTED },
                )?;
            }
            self.mark(link, Kind::Free, to, UNLISTED)?;
            for (other, class) in rest().filter(|(_, class)| !is_padding(*class)) {
                self.free(other, class)?;
            }
        }
        Some(link)
    }

    /// The slot may have been a record once, and has since lost count of its tenancies.
    fn begin_block(&self, link: u32, class: u32, time: u64) -> Option<()> {
        let (slot, tenancies) = (self.slot(link)?, &self.header().tenancies);
        tenancies.set(tenancies.get().wrapping_add(1));
        let state = slot.state().in_tenancy(tenancies.get());
        slot.set_state(state.as_head(Kind::Free, class, time));
        Some(())
    }

    /// Makes one free block of the free ones that fill it.
    pub(super) fn join(&self, link: u32, class: u32) -> Option<u32> {
        self.drop_free_lists();
        // The sweep must not resume inside it, where it would take entries for unused slots.
        self.header().hand.set(link - 1);
        self.mark(link, Kind::Free, class, UNLISTED).map(|_| link)
    }

    /// A block from new space, if the memory has any.
    #[inline(always)]
    pub(super) fn extend(&self, class: u32) -> Option<u32> {
        let slots = &self.header().slots;
        let mut made = slots.get();
        let whole = class.max(u32::from(made < SPREAD));
        let start = made.checked_next_multiple_of(1 << whole)?;
        let end = start
            .checked_add(1 << whole)
            .filter(|end| *end <= MOST_SLOTS)?;
        #[cfg(test)]
        (end <= super::tests::room()).then_some(())?;
        self.slots.grow(&self.memory, made, end)?;
        while made < start {
            let gap = made.trailing_zeros();
            self.mark(made + 1, Kind::Free, gap, UNLISTED)?;
            slots.set(made + (1 << gap));
            self.free(made + 1, gap)?;
            made += 1 << gap;
        }
        // A new slot is all zeroes, which is a single one that belongs to nothing.
        if whole > 0 {
            self.mark(start + 1, Kind::Free, whole, UNLISTED)?;
        }
        slots.set(end);
        self.cut(start + 1, whole, class)
    }
}
