//! How one process tells the waiters of others that something has changed.

use std::time::Duration;

use super::atomics::{Word32, Word128};
use super::clock::system_now;
use super::memory::Memory;
use super::pool::Pool;
use super::record::halves;

const RECENT: u32 = 32;
/// In place of a member: more than one process has waiters.
const SEVERAL: u64 = u64::MAX;

#[derive(Default)]
#[repr(C, align(64))]
pub struct Bell {
    /// Until when there may be waiters, and whose. A time needs no undoing after a kill.
    waiters: Word128,
    begun: Word32,
    rung: Word32,
    /// The latest rings: each one's number, and the hash of its key.
    recent: [Word128; RECENT as usize],
}

/// What one listener has heard so far.
pub struct Heard(u32, [u128; RECENT as usize]);

fn joined(high: u64, low: u64) -> u128 {
    u128::from(high) << 64 | u128::from(low)
}

impl Pool {
    #[inline(always)]
    fn bell(&self) -> &Bell {
        &self.header().bell
    }

    pub fn is_shared(&self) -> bool {
        matches!(self.memory, Memory::Shared(..))
    }

    pub fn expect_waiters_until(&self, time: u64) {
        let (waiters, me) = (
            &self.bell().waiters,
            self.memory.member().unwrap_or(SEVERAL),
        );
        loop {
            let seen = waiters.get();
            let (until, whose) = halves(seen);
            let is_alone = whose == me || until <= system_now();
            let new = joined(until.max(time), if is_alone { me } else { SEVERAL });
            if waiters.swap_if(seen, new) {
                return;
            }
        }
    }

    #[inline(always)]
    pub fn may_others_wait(&self) -> bool {
        self.bell().waiters.glance().0 != 0 && self.others_are_expected()
    }

    #[cold]
    fn others_are_expected(&self) -> bool {
        let seen = self.bell().waiters.get();
        let (until, whose) = halves(seen);
        if self.memory.member() == Some(whose) {
            return false;
        }
        until > system_now() || !self.bell().waiters.swap_if(seen, 0)
    }

    /// Whether a key on the system clock has an entry that is not yet over.
    pub fn is_live(&self, hash: u64) -> bool {
        (self.find(hash)).is_some_and(|record| record.state().entry().time > system_now())
    }

    pub fn ring_bell(&self, hash: u64) {
        let bell = self.bell();
        let number = bell.begun.add(1);
        bell.recent[(number % RECENT) as usize].set(joined(number.into(), hash));
        bell.rung.add(1);
        #[cfg(target_os = "linux")]
        {
            use rustix::thread::futex::{Flags, wake};
            _ = wake(bell.rung.raw(), Flags::empty(), i32::MAX.cast_unsigned());
        }
    }

    /// More rings than listeners can tell apart, so that each wakes all its waiters.
    pub(super) fn ring_for_every_key(&self) {
        self.bell().rung.add(RECENT);
        self.ring_bell(0);
    }

    pub fn heard_so_far(&self) -> Heard {
        let bell = self.bell();
        Heard(bell.rung.get(), bell.recent.each_ref().map(Word128::get))
    }

    /// Sleeps until the bell rings, and returns the keys. None if there were too many to tell.
    pub fn listen(&self, heard: &mut Heard, longest: Duration) -> Option<Vec<u64>> {
        #[cfg(target_os = "linux")]
        {
            use rustix::thread::futex::{Flags, wait};
            let longest = longest.try_into().ok();
            _ = wait(
                self.bell().rung.raw(),
                Flags::empty(),
                heard.0,
                longest.as_ref(),
            );
        }
        #[cfg(not(target_os = "linux"))]
        std::thread::sleep(longest.min(Duration::from_millis(2)));
        let before = std::mem::replace(heard, self.heard_so_far());
        let news = (heard.1.iter().zip(before.1)).filter(|(now, before)| **now != *before);
        (heard.0.wrapping_sub(before.0) <= RECENT)
            .then(|| news.map(|(now, _)| halves(*now).1).collect())
    }
}
