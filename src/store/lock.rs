//! Waiting for a lock whose holder may be dead or stopped.

use std::time::Duration;

use super::atomics::Word128;
use super::clock::system_now;
use super::host;
use super::memory::Memory;
use super::pool::Unavailable;
use super::record::halves;

/// The holder of a lock that a panic left: no member has this number, so it counts as dead.
pub const ABANDONED: u64 = crate::algorithm::LARGEST_COUNT;
const SPINS: u32 = 300;
/// Naps grow, so that many waiters leave the processor to the holder.
const FIRST_NAP: Duration = Duration::from_micros(50);
const LONGEST_NAP: Duration = Duration::from_millis(10);
/// Locks are held for well under a millisecond, but a busy host may keep a holder off the CPU. One
/// that is only waiting for the CPU gets this long again.
const PATIENCE_NANOS: u64 = 500_000_000;
/// The wait for a holder that has just outlasted that, so that every call does not pay it again.
const SHORT_PATIENCE_NANOS: u64 = 200_000;
const GRUDGE_NANOS: u64 = 2_000_000_000;

/// The last holder that was given up on, and when.
#[derive(Default)]
pub struct Grudge(Word128);

/// Calls `attempt` until it has the lock. It is given a holder known to be dead, which it may
/// displace, or 0; and it returns the present holder if it fails.
#[cold]
pub fn acquire<T: Send>(
    memory: &Memory,
    grudge: &Grudge,
    mut attempt: impl FnMut(u64) -> Result<T, u64>,
) -> Result<T, Unavailable> {
    let (mut dead, mut nap) = (0, FIRST_NAP);
    // The holder being waited for, and since when.
    let mut stuck = (0, 0);
    loop {
        let mut holder = 0;
        for _ in 0..SPINS {
            match attempt(dead) {
                Ok(locked) => return Ok(locked),
                Err(present) => holder = present,
            }
            #[cfg(test)]
            super::tests::spin();
            std::hint::spin_loop();
        }
        if holder != 0 && memory.is_dead(holder) {
            dead = holder;
            continue;
        }
        let now = system_now();
        if stuck.0 != holder || stuck.1 == 0 {
            stuck = (holder, now);
        }
        let (blamed, when) = halves(grudge.0.get());
        let known = blamed == holder && when > 0 && now.saturating_sub(when) < GRUDGE_NANOS;
        let patience = if known {
            SHORT_PATIENCE_NANOS
        } else {
            PATIENCE_NANOS
        };
        if now.saturating_sub(stuck.1) > patience {
            if let Memory::Shared(segment, _) = memory {
                segment.doubt(holder);
                if segment.is_runnable(holder) {
                    stuck.1 = now;
                    continue;
                }
            }
            if holder != 0 && memory.is_dead(holder) {
                continue;
            }
            grudge.0.set(u128::from(holder) << 64 | u128::from(now));
            return Err(Unavailable::Stalled);
        }
        host::block(&mut || std::thread::sleep(nap));
        nap = LONGEST_NAP.min(nap + nap / 4);
    }
}
