//! Chooses the calls that are counted by key: every one at first, and fewer as they come faster.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// Every call is chosen while no more than this many are recent.
const EXACT_CALLS: u64 = 8192;
/// A call stops being recent in about this time.
const MEMORY_NANOS: u64 = 4_000_000_000;
const LONGEST_MEAN_GAP: u64 = 1024;

/// Only one thread at a time uses it, or else it loses a few counts.
#[derive(Default)]
#[repr(align(64))]
pub struct Sampler {
    /// The calls to pass over before the next sample.
    left: AtomicU64,
    /// The calls that were to be passed over since the last.
    gap: AtomicU64,
    recent: AtomicU64,
    sampled_at: AtomicU64,
}

impl Sampler {
    pub fn never() -> Self {
        let left = u64::MAX.into();
        Self {
            left,
            ..Self::default()
        }
    }

    /// Counts a call. If it is chosen, `weigh` must follow, or the next call is chosen too.
    #[inline(always)]
    pub fn is_due(&self) -> bool {
        let left = self.left.load(Relaxed);
        if left > 0 {
            self.left.store(left - 1, Relaxed);
        }
        left == 0
    }

    /// For a chosen call that could not be counted: the next one stands for it too.
    pub fn postpone(&self) {
        self.gap.store(self.gap.load(Relaxed) + 1, Relaxed);
    }

    /// How many calls the chosen one stands for.
    pub fn weigh(&self, now: u64) -> u64 {
        let since = now.saturating_sub(self.sampled_at.swap(now, Relaxed));
        // After a flood, a lone caller must not get the blame for the last of it.
        let weight = 1 + self.gap.load(Relaxed) * u64::from(since < MEMORY_NANOS);
        let kept = 1.0 / (1.0 + since as f64 / MEMORY_NANOS as f64);
        #[allow(
            clippy::cast_possible_truncation,
            clippy::cast_sign_loss,
            reason = "it shrinks"
        )]
        let recent = (self.recent.load(Relaxed) as f64 * kept).round() as u64 + weight;
        // A random gap, so that traffic which repeats itself cannot keep step with it.
        let random = (now ^ recent).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 32;
        let gap = random % (2 * (recent / EXACT_CALLS).min(LONGEST_MEAN_GAP) + 1);
        self.recent.store(recent, Relaxed);
        self.gap.store(gap, Relaxed);
        self.left.store(gap, Relaxed);
        weight
    }
}
