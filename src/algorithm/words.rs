//! A controller's numbers, kept as a key's entries so that workers share them.
//!
//! Each count is the top of a float, which keeps eleven digits. Every time is when they are forgotten.

use bytemuck::Pod;

use super::{Entry, Usage};

const DROPPED_BITS: u32 = 16;

/// For a struct of nothing but floats.
#[inline(always)]
pub fn of(numbers: &mut impl Pod) -> &mut [f64] {
    bytemuck::cast_slice_mut(std::slice::from_mut(numbers))
}

/// When they are forgotten. None, with `words` untouched, if they are not all there.
#[inline(always)]
pub fn read(usage: &impl Usage, now: u64, words: &mut [f64]) -> Option<u64> {
    let until = usage.newest().time;
    (usage.entries() == words.len() && until > now).then(|| {
        for (at, word) in words.iter_mut().enumerate() {
            *word = number_in(usage.get(at));
        }
        until
    })
}

#[inline(always)]
pub fn number_in(entry: Entry) -> f64 {
    Some(f64::from_bits(entry.count << DROPPED_BITS))
        .filter(|it| it.is_finite())
        .unwrap_or(0.0)
}

/// False if there is no room.
#[inline(always)]
pub fn write(usage: &mut impl Usage, until: u64, words: &[f64]) -> bool {
    words.iter().enumerate().all(|(at, word)| {
        let entry = Entry {
            time: until,
            count: word.to_bits() >> DROPPED_BITS,
        };
        if at < usage.entries() {
            usage.set(at, entry);
        }
        at < usage.entries() || usage.push(entry)
    })
}
