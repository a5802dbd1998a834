//! The system clock at less than half its cost, where the kernel itself runs it from the
//! processor's cycle counter: a real reading, carried forward for a few microseconds.
//!
//! Every rounding is to the slow side, so the result is never ahead of the system clock.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use portable_atomic::AtomicU128;

use super::system_now;

/// How long one reading is carried: about 20 µs.
const REACH_CYCLES: u64 = 1 << 16;
const BASELINE_NANOS: u64 = 10_000_000;
/// A reading that took longer was interrupted, and is useless for measuring the rate.
const CLEAN_READ_CYCLES: u64 = 2000;
const SCALE_BITS: u32 = 32;

#[repr(align(64))]
struct Anchor {
    /// The cycle count at the reading, and `REPLACING` while the reading is being replaced.
    cycles: AtomicU64,
    nanos: AtomicU64,
    /// Nanoseconds a cycle, shifted by `SCALE_BITS`.
    scale: AtomicU64,
}

static ANCHOR: Anchor = Anchor {
    cycles: AtomicU64::new(NO_ANCHOR),
    nanos: AtomicU64::new(0),
    scale: AtomicU64::new(0),
};
const NO_ANCHOR: u64 = 1 << 63;
const REPLACING: u64 = NO_ANCHOR + 1;
/// The (cycles, nanos) that the rate is measured from.
static BASELINE: AtomicU128 = AtomicU128::new(0);
static LAST_MEASURED_SCALE: AtomicU64 = AtomicU64::new(0);

#[inline(always)]
fn cycles() -> u64 {
    // SAFETY: every x86-64 processor has the instruction, and it touches no memory.
    unsafe { std::arch::x86_64::_rdtsc() }
}

#[inline(always)]
pub fn now() -> u64 {
    let since = ANCHOR.cycles.load(Acquire);
    let (nanos, scale) = (ANCHOR.nanos.load(Acquire), ANCHOR.scale.load(Acquire));
    let elapsed = cycles().wrapping_sub(since);
    if elapsed < REACH_CYCLES && ANCHOR.cycles.load(Relaxed) == since {
        nanos + ((elapsed * scale) >> SCALE_BITS)
    } else {
        read_again(since)
    }
}

#[cold]
fn read_again(stale: u64) -> u64 {
    let before = cycles();
    let nanos = system_now();
    let after = cycles();
    let won = || {
        ANCHOR
            .cycles
            .compare_exchange(stale, REPLACING, Acquire, Relaxed)
    };
    if stale != REPLACING && after.wrapping_sub(before) < CLEAN_READ_CYCLES && won().is_ok() {
        measure_rate(after, nanos);
        ANCHOR.nanos.store(nanos, Release);
        let usable = ANCHOR.scale.load(Relaxed) > 0;
        let anchor = if usable { after } else { NO_ANCHOR };
        ANCHOR.cycles.store(anchor, Release);
    }
    nanos
}

/// A rate is used only once two measurements agree, which a suspend or a migration would upset.
fn measure_rate(cycles: u64, nanos: u64) {
    let (old_cycles, old_nanos) = super::super::record::halves(BASELINE.load(Relaxed));
    if nanos.saturating_sub(old_nanos) < BASELINE_NANOS {
        return;
    }
    BASELINE.store(u128::from(cycles) << 64 | u128::from(nanos), Relaxed);
    let measured = (u128::from(nanos - old_nanos) << SCALE_BITS)
        / u128::from(cycles.wrapping_sub(old_cycles).max(1));
    let measured = u64::try_from(measured).unwrap_or(0);
    let agrees = LAST_MEASURED_SCALE
        .swap(measured, Relaxed)
        .abs_diff(measured)
        < measured / 2048;
    let fast_enough = measured < (super::Clock::SLACK << SCALE_BITS) / REACH_CYCLES;
    let trusted = agrees && fast_enough && (ANCHOR.scale.load(Relaxed) > 0 || kernel_uses_cycles());
    // NTP may slow the system clock by up to one part in 2,000.
    let scale = if trusted {
        measured - measured / 1024
    } else {
        0
    };
    ANCHOR.scale.store(scale, Release);
}

/// The kernel picks the counter only if it is steady and the same on every core.
fn kernel_uses_cycles() -> bool {
    static ANSWER: std::sync::OnceLock<bool> = std::sync::OnceLock::new();
    *ANSWER.get_or_init(|| {
        std::fs::read("/sys/devices/system/clocksource/clocksource0/current_clocksource")
            .is_ok_and(|source| source == b"tsc\n")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stays_just_behind_the_system_clock() {
        let end = system_now() + 6 * BASELINE_NANOS;
        while let before = system_now()
            && before < end
        {
            let (cheap, after) = (now(), system_now());
            assert!(cheap <= after && cheap + super::super::Clock::SLACK > before);
        }
    }
}
