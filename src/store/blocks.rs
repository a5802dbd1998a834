//! What does not fit in a record: a pause, and a ring of entries.
//!
//! A block is a run of cells: one for its shape and pause, then a power of two of entries.
//! Blocks are made, replaced and freed under the table's lock.

use super::atomics::{Plain, Word64};
use super::record::Record;
use super::table::Table;
use crate::algorithm::{Entry, LARGEST_COUNT, Usage};

/// Class `n` holds `2 << n` entries, so the largest holds 1,024.
pub const CLASSES: usize = 10;

#[repr(C)]
pub struct Cell([Word64; 2]);

// SAFETY: `repr(C)` and only atomics.
unsafe impl Plain for Cell {}

/// A ring's size and occupied range, which change together in one write.
#[derive(Clone, Copy, Default)]
struct Shape {
    class: u16,
    first: u16,
    length: u16,
}

impl Shape {
    #[inline(always)]
    fn from_bits(bits: u64) -> Self {
        let field = |shift: u32| u16::try_from(bits >> shift & 0xFFFF).unwrap_or(0);
        let class = field(32).min(u16::try_from(CLASSES - 1).unwrap_or(0));
        Self {
            class,
            first: field(16),
            length: field(0).min(2 << class),
        }
    }

    #[inline(always)]
    fn bits(self) -> u64 {
        u64::from(self.class) << 32 | u64::from(self.first) << 16 | u64::from(self.length)
    }

    #[inline(always)]
    fn capacity(self) -> u16 {
        2 << self.class
    }
}

/// A block's entries. Changing them needs the record's lock.
pub struct Ring<'a> {
    table: &'a Table,
    record: &'a Record,
    block: u32,
    head: &'a Cell,
    shape: Shape,
    total: u64,
}

impl Table {
    /// A block's number is the index of its first cell, plus 1.
    #[inline(always)]
    fn block_head(&self, block: u32) -> Option<&Cell> {
        self.cells.get(&self.memory, block.checked_sub(1)?)
    }

    #[inline(always)]
    pub(super) fn paused_until(&self, record: &Record) -> u64 {
        (self.block_head(record.block.get())).map_or(0, |head| head.0[1].get())
    }

    pub(super) fn set_paused_until(&self, record: &Record, time: u64) -> Option<()> {
        if time != self.paused_until(record) {
            self.ensure_block(record)?.0[1].set(time);
        }
        Some(())
    }

    #[inline(always)]
    pub(super) fn ring<'a>(&'a self, record: &'a Record, total: u64) -> Option<Ring<'a>> {
        self.ring_in(record.block.get(), record, total)
    }

    #[inline(always)]
    fn ring_in<'a>(&'a self, block: u32, record: &'a Record, total: u64) -> Option<Ring<'a>> {
        let head = self.block_head(block)?;
        let shape = Shape::from_bits(head.0[0].get());
        Some(Ring {
            table: self,
            record,
            block,
            head,
            shape,
            total,
        })
    }

    pub(super) fn ensure_block(&self, record: &Record) -> Option<&Cell> {
        if record.block.get() == 0 {
            record.block.set(self.new_block(0)?);
        }
        self.block_head(record.block.get())
    }

    /// Empty and not paused.
    fn new_block(&self, class: u16) -> Option<u32> {
        let shape = Shape {
            class,
            ..Shape::default()
        };
        let free = self.header().free_blocks.get(usize::from(class))?;
        let mut block = free.get();
        if let Some(head) = self.block_head(block) {
            free.set(u32::try_from(head.0[0].get()).unwrap_or(0));
        } else {
            let start = self.header().cells.get();
            let end = start.checked_add(1 + u32::from(shape.capacity()))?;
            self.cells.grow(&self.memory, start, end)?;
            self.header().cells.set(end);
            block = start + 1;
        }
        let head = self.block_head(block)?;
        head.0[0].set(shape.bits());
        head.0[1].set(0);
        Some(block)
    }

    /// Gives the record another block, or none, and frees the one it had.
    fn replace_block(&self, record: &Record, block: u32) {
        let old = record.block.get();
        record.block.set(block);
        if let Some(head) = self.block_head(old) {
            let class = Shape::from_bits(head.0[0].get()).class;
            let free = &self.header().free_blocks[usize::from(class)];
            head.0[0].set(free.get().into());
            free.set(old);
        }
    }

    pub(super) fn drop_block(&self, record: &Record) {
        self.replace_block(record, 0);
    }
}

impl<'a> Ring<'a> {
    #[inline(always)]
    fn cell(&self, index: usize) -> Option<&'a Cell> {
        let slot = (usize::from(self.shape.first) + index) & usize::from(self.shape.capacity() - 1);
        let cell = self.block.wrapping_add(u32::try_from(slot).ok()?);
        self.table.cells.get(&self.table.memory, cell)
    }

    #[inline(always)]
    fn write(&self, index: usize, entry: Entry) {
        // The time goes first: alone, it can only make units come back later.
        if let Some(Cell([time, count])) = self.cell(index) {
            time.set(entry.time);
            count.set(entry.count);
        }
    }

    #[inline(always)]
    fn reshape(&mut self, first: u16, length: u16) {
        (self.shape.first, self.shape.length) = (first, length);
        self.head.0[0].set(self.shape.bits());
    }

    #[inline(always)]
    fn recount(&mut self, removed: u64, added: u64) {
        self.total = (self.total.saturating_sub(removed) + added).min(LARGEST_COUNT);
    }

    #[inline(always)]
    pub fn paused_until(&self) -> u64 {
        self.head.0[1].get()
    }

    /// Makes `entry` the only one.
    pub fn restart(&mut self, entry: Entry) {
        self.reshape(0, 0);
        self.write(0, entry);
        self.reshape(0, 1);
    }

    pub fn all(&self, test: impl Fn(Entry) -> bool) -> bool {
        (0..self.entries()).all(|index| test(self.get(index)))
    }

    /// The true total, for when the lock's holder died and took its own with it.
    pub fn sum(&self) -> u64 {
        let counts = (0..self.entries()).map(|index| self.get(index).count);
        counts.sum::<u64>().min(LARGEST_COUNT)
    }

    #[cold]
    fn doubled(table: &'a Table, record: &'a Record, total: u64) -> Option<Self> {
        let old = table.ring(record, total)?;
        let copy = || {
            let mut new = table.ring_in(table.new_block(old.shape.class + 1)?, record, total)?;
            (0..old.entries()).for_each(|index| new.write(index, old.get(index)));
            new.reshape(0, old.shape.length);
            new.head.0[1].set(old.head.0[1].get());
            table.replace_block(record, new.block);
            Some(new)
        };
        table.locked(copy).ok()?
    }
}

impl Usage for Ring<'_> {
    #[inline(always)]
    fn entries(&self) -> usize {
        self.shape.length.into()
    }

    #[inline(always)]
    fn total(&self) -> u64 {
        self.total
    }

    #[inline(always)]
    fn get(&self, index: usize) -> Entry {
        self.cell(index).map_or_else(Entry::default, |cell| Entry {
            time: cell.0[0].get(),
            count: cell.0[1].get() & LARGEST_COUNT,
        })
    }

    #[inline(always)]
    fn set(&mut self, index: usize, entry: Entry) {
        self.recount(self.get(index).count, entry.count);
        self.write(index, entry);
    }

    #[inline(always)]
    fn push(&mut self, entry: Entry) -> bool {
        if self.shape.length == self.shape.capacity() {
            match Self::doubled(self.table, self.record, self.total) {
                Some(larger) => *self = larger,
                None => return false,
            }
        }
        self.write(self.entries(), entry);
        self.reshape(self.shape.first, self.shape.length + 1);
        self.recount(0, entry.count);
        true
    }

    #[inline(always)]
    fn pop_oldest(&mut self) {
        self.recount(self.get(0).count, 0);
        self.reshape(self.shape.first.wrapping_add(1), self.shape.length - 1);
    }

    #[inline(always)]
    fn pop_newest(&mut self) {
        self.recount(self.get(self.entries() - 1).count, 0);
        self.reshape(self.shape.first, self.shape.length - 1);
    }
}
