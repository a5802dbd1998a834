//! What an operator has set for a pool's limits: one list of words, replaced as a whole.
//!
//! There are two copies. A writer fills the one that is not in use and then counts the version up,
//! so readers take no lock and a killed writer has changed nothing.

use super::atomics::Word64;
use super::pool::{Pool, Unavailable};

const MOST_WORDS: u32 = 1 << 18;

impl Pool {
    #[inline(always)]
    pub fn settings_version(&self) -> u32 {
        self.header().settings_version.get()
    }

    /// A copy's first word is its length.
    fn settings_word(&self, version: u32, index: u32) -> Option<&Word64> {
        match version % 2 {
            0 => self.even_settings.get(&self.memory, index),
            _ => self.odd_settings.get(&self.memory, index),
        }
    }

    pub fn settings(&self) -> (u32, Vec<u64>) {
        loop {
            let version = self.settings_version();
            let word = |index| self.settings_word(version, index).map(Word64::get);
            let length = u32::try_from(word(0).unwrap_or(0)).unwrap_or(0);
            let words = (1..=length.min(MOST_WORDS)).map_while(word).collect();
            if self.settings_version() == version {
                return (version, words);
            }
        }
    }

    /// False if they are no longer of that version.
    pub fn replace_settings(&self, version: u32, words: &[u64]) -> Result<bool, Unavailable> {
        let length = u32::try_from(words.len())
            .ok()
            .filter(|it| *it <= MOST_WORDS);
        let (length, next) = (length.ok_or(Unavailable::Full)?, version.wrapping_add(1));
        let replace = || {
            if self.settings_version() != version {
                return Some(false);
            }
            match next % 2 {
                0 => self.even_settings.grow(&self.memory, 0, length + 1),
                _ => self.odd_settings.grow(&self.memory, 0, length + 1),
            }?;
            for (index, word) in (0..).zip([u64::from(length)].iter().chain(words)) {
                self.settings_word(next, index)?.set(*word);
            }
            self.header().settings_version.set(next);
            Some(true)
        };
        let is_replaced = self.locked(replace)?.ok_or(Unavailable::Full)?;
        self.ring_for_every_key();
        Ok(is_replaced)
    }
}
