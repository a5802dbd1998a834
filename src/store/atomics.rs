//! The only types that live in a pool's memory. Any bit pattern is a valid value of each.

use std::sync::atomic::Ordering::{Acquire, Release, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64};

use portable_atomic::AtomicU128;

/// # Safety
/// The type is `repr(C)` and made only of the atomics here, with an alignment of at most 64.
pub unsafe trait Plain: Sync + 'static {}

/// Where tests switch threads or kill the writer.
#[inline(always)]
fn step() {
    #[cfg(test)]
    super::tests::step();
}

macro_rules! shared_word {
    ($name:ident, $atomic:ty, $int:ty) => {
        #[derive(Default)]
        #[repr(transparent)]
        pub struct $name($atomic);

        // SAFETY: a bare atomic integer.
        unsafe impl Plain for $name {}

        #[allow(dead_code, reason = "not every width needs every operation")]
        impl $name {
            #[inline(always)]
            pub fn get(&self) -> $int {
                step();
                self.0.load(Acquire)
            }

            #[inline(always)]
            pub fn set(&self, value: $int) {
                step();
                self.0.store(value, Release);
            }

            #[inline(always)]
            pub fn swap_if(&self, expected: $int, value: $int) -> bool {
                step();
                (self.0.compare_exchange(expected, value, SeqCst, Acquire)).is_ok()
            }

            /// Returns the sum.
            #[inline(always)]
            pub fn add(&self, amount: $int) -> $int {
                step();
                self.0.fetch_add(amount, SeqCst).wrapping_add(amount)
            }

            pub fn raise_to(&self, value: $int) {
                step();
                self.0.fetch_max(value, SeqCst);
            }
        }
    };
}

shared_word!(Word32, AtomicU32, u32);
shared_word!(Word64, AtomicU64, u64);
shared_word!(Word128, AtomicU128, u128);

#[cfg(target_os = "linux")]
impl Word32 {
    /// For a futex.
    pub fn raw(&self) -> &std::sync::atomic::AtomicU32 {
        &self.0
    }
}

impl Word128 {
    /// (high, low), each half atomic by itself. On x86-64 a whole load costs an indirect call.
    #[inline(always)]
    pub fn glance(&self) -> (u64, u64) {
        #[cfg(target_arch = "x86_64")]
        {
            let half = |offset: usize| {
                let value;
                step();
                // SAFETY: an aligned 8-byte load inside the word, which x86-64 makes atomic and
                // orders before later loads. Rust's own atomics may not mix sizes.
                unsafe {
                    std::arch::asm!(
                        "mov {value}, [{half}]",
                        half = in(reg) self.0.as_ptr().byte_add(offset),
                        value = lateout(reg) value,
                        options(nostack, preserves_flags),
                    );
                }
                value
            };
            (half(8), half(0))
        }
        #[cfg(not(target_arch = "x86_64"))]
        super::record::halves(self.get())
    }
}
