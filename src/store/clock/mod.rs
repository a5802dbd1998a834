//! Nanoseconds that every process on the host agrees on, or that a test sets.

#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod cycles;

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Acquire;
use std::sync::{Arc, LazyLock};
use std::time::{SystemTime, UNIX_EPOCH};

#[derive(Clone, Default)]
pub enum Clock {
    #[default]
    System,
    /// Since the Unix epoch. It may step back.
    Calendar,
    Manual(Arc<AtomicU64>),
}

impl Clock {
    /// A `now` is never this far behind an `exact_now`.
    pub const SLACK: u64 = 50_000;

    /// The time, possibly some tens of nanoseconds stale.
    #[inline(always)]
    pub fn now(&self) -> u64 {
        match self {
            #[cfg(all(target_os = "linux", target_arch = "x86_64"))]
            Self::System => cycles::now(),
            _ => self.exact_now(),
        }
    }

    #[inline(always)]
    pub fn exact_now(&self) -> u64 {
        match self {
            Self::System => system_now(),
            Self::Calendar => {
                let calendar = SystemTime::now().duration_since(UNIX_EPOCH);
                u64::try_from(calendar.unwrap_or_default().as_nanos()).unwrap_or(0)
            }
            Self::Manual(nanos) => nanos.load(Acquire),
        }
    }

    /// When the calendar next reaches a multiple of `window`. A manual clock's 0 is the epoch.
    pub fn next_edge(&self, now: u64, window: u64) -> u64 {
        if !matches!(self, Self::System) {
            return now - now % window + window;
        }
        // The calendar is read first, so the result is never before the true edge. If it were,
        // a sliver of a window would open there with a whole limit of its own.
        let phase = Self::Calendar.exact_now() % window;
        system_now() + window - phase
    }
}

/// How far this process's time namespace has put the boot clock ahead of the host's.
pub fn clock_offset() -> i64 {
    static OFFSET: LazyLock<i64> = LazyLock::new(|| {
        let offsets = std::fs::read_to_string("/proc/self/timens_offsets").unwrap_or_default();
        let line = offsets.lines().find(|line| line.starts_with("boottime"));
        let numbers = line
            .unwrap_or("")
            .split_whitespace()
            .flat_map(str::parse::<i64>);
        numbers.fold(0, |seconds, next| seconds * 1_000_000_000 + next)
    });
    *OFFSET
}

/// Counts from the host's boot, and on through a suspend.
#[cfg(unix)]
#[inline(never)]
pub(super) fn system_now() -> u64 {
    use rustix::time::{ClockId, clock_gettime};
    #[cfg(target_os = "linux")]
    let time = clock_gettime(ClockId::Boottime);
    #[cfg(not(target_os = "linux"))]
    let time = clock_gettime(ClockId::Monotonic);
    let own = time.tv_sec.unsigned_abs() * 1_000_000_000 + time.tv_nsec.unsigned_abs();
    own.saturating_sub_signed(clock_offset())
}

/// `Instant` reads this same counter, but does not give a value that processes can share.
#[cfg(windows)]
pub(super) fn system_now() -> u64 {
    use windows_sys::Win32::System::Performance::{
        QueryPerformanceCounter, QueryPerformanceFrequency,
    };
    let (mut ticks, mut per_second) = (0, 1);
    // SAFETY: each call writes one integer through a valid pointer.
    unsafe {
        QueryPerformanceCounter(&raw mut ticks);
        QueryPerformanceFrequency(&raw mut per_second);
    }
    u64::try_from(i128::from(ticks) * 1_000_000_000 / i128::from(per_second)).unwrap_or(0)
}
