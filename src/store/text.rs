//! Bytes in the slots inside a block.

use super::atomics::Word64;
use super::pool::Pool;

/// The bytes in each word of a slot. `slots.rs` says why two are short.
const WIDTHS: [usize; 4] = [8, 4, 8, 4];
pub const BYTES_A_SLOT: usize = 24;

impl Pool {
    fn text_words(&self, link: u32, slots: u32) -> impl Iterator<Item = (&Word64, usize)> {
        let words = (0..slots).map_while(move |at| self.words(link.wrapping_add(at)));
        words.flatten().zip(WIDTHS.into_iter().cycle())
    }

    /// Fills the slots from `link` on, and returns how much of the text fitted.
    pub(super) fn write_text(&self, link: u32, slots: u32, mut text: &[u8]) -> usize {
        let whole = text.len();
        for (word, width) in self.text_words(link, slots) {
            let (mut bytes, (some, rest)) = ([0; 8], text.split_at(width.min(text.len())));
            bytes[..some.len()].copy_from_slice(some);
            word.set(u64::from_le_bytes(bytes));
            text = rest;
        }
        whole - text.len()
    }

    pub(super) fn read_text(&self, link: u32, slots: u32) -> impl Iterator<Item = u8> {
        let bytes = |(word, width): (&Word64, _)| word.get().to_le_bytes().into_iter().take(width);
        self.text_words(link, slots).flat_map(bytes)
    }
}
