//! Tells a forked child from its parent, without a system call.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

static GENERATION: AtomicU64 = AtomicU64::new(1);
static FORKS: AtomicU64 = AtomicU64::new(0);
static EPOCH: AtomicU64 = AtomicU64::new(1);

/// Greater in a forked child than in its parent. Never 0.
#[inline(always)]
pub fn generation() -> u64 {
    let generation = GENERATION.load(Acquire);
    #[cfg(test)]
    let generation = generation + super::tests::deaths();
    generation
}

/// Changes at `fork`, in the parent and the child alike.
pub fn forks() -> u64 {
    FORKS.load(Acquire)
}

/// Changes at `fork` and at `next_epoch`: whenever limiters must look up their state again.
#[inline(always)]
pub fn epoch() -> u64 {
    EPOCH.load(Acquire)
}

pub fn next_epoch() {
    EPOCH.fetch_add(1, Release);
}

/// Call once. It hooks the C library, because uWSGI forks without telling Python.
pub fn watch_forks() {
    #[cfg(unix)]
    {
        extern "C" fn before() {
            FORKS.fetch_add(1, Release);
        }
        extern "C" fn in_child() {
            GENERATION.fetch_add(1, Release);
            next_epoch();
        }
        // SAFETY: the handlers only touch atomics, and Python never unloads an extension.
        unsafe { libc::pthread_atfork(Some(before), None, Some(in_child)) };
    }
}
