//! Any one of the algorithms, with its settings.

use std::fmt;

use super::{Algorithm, Bucket, FOREVER, FixedWindow, Permits, Sliding};

#[derive(Clone, Copy, Debug)]
pub enum Policy {
    Bucket(Bucket),
    Fixed(FixedWindow),
    Sliding(Sliding),
    Permits(Permits),
    /// Lets everything pass and keeps nothing.
    Off {
        limit: u64,
    },
}

impl Policy {
    /// Part of the name that state is stored under.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Bucket(bucket) if bucket.paces => "leaky_bucket",
            Self::Bucket(_) => "token_bucket",
            Self::Fixed(_) => "fixed_window",
            Self::Sliding(sliding) if sliding.slices > 0 => "sliding_window",
            Self::Sliding(_) => "sliding_log",
            Self::Permits(_) => "concurrency",
            Self::Off { .. } => "off",
        }
    }

    pub fn limit(&self) -> u64 {
        match self {
            Self::Bucket(bucket) => bucket.limit(),
            Self::Fixed(FixedWindow { limit, .. })
            | Self::Sliding(Sliding { limit, .. })
            | Self::Permits(Permits { limit })
            | Self::Off { limit } => *limit,
        }
    }

    /// A bucket's `per` or a window's length; otherwise 0.
    pub fn period(&self) -> u64 {
        match self {
            Self::Bucket(bucket) => bucket.per,
            Self::Fixed(FixedWindow { window, .. }) | Self::Sliding(Sliding { window, .. }) => {
                *window
            }
            Self::Permits(_) | Self::Off { .. } => 0,
        }
    }

    /// The time in which a whole limit comes back.
    pub fn recovery(&self) -> u64 {
        match self {
            Self::Bucket(bucket) => bucket.time_to_refill(),
            Self::Permits(_) => FOREVER,
            _ => self.period(),
        }
    }

    pub fn paces(&self) -> bool {
        matches!(self, Self::Bucket(bucket) if bucket.paces)
    }

    pub fn holds_permits(&self) -> bool {
        matches!(self, Self::Permits(_))
    }

    /// The least time in which `units` can come back, beyond those that are there now.
    pub fn least_wait(&self, units: u64) -> u64 {
        let after_first = units.saturating_sub(1);
        let whole_windows = after_first.checked_div(self.limit()).unwrap_or(0);
        match self {
            Self::Bucket(bucket) => bucket.time_to_earn(after_first),
            // A first window or slice may be about to end.
            _ => whole_windows.saturating_mul(self.period()),
        }
    }
}

fn seconds(nanos: u64) -> f64 {
    nanos as f64 / 1e9
}

/// As the Python constructor is called. Automatic names contain this, so it must not change.
impl fmt::Display for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (limit, period) = (self.limit(), seconds(self.period()));
        match self {
            Self::Bucket(Bucket { rate, paces, .. }) => {
                let class = if *paces { "LeakyBucket" } else { "TokenBucket" };
                write!(f, "{class}(rate={rate}, capacity={limit}, per={period})")
            }
            Self::Fixed(FixedWindow { aligned, .. }) => {
                let aligned = if *aligned { ", aligned=True" } else { "" };
                write!(f, "FixedWindow(limit={limit}, window={period}{aligned})")
            }
            Self::Sliding(Sliding { slices: 0, .. }) => {
                write!(f, "SlidingLog(limit={limit}, window={period})")
            }
            Self::Sliding(Sliding { slices, .. }) => write!(
                f,
                "SlidingWindow(limit={limit}, window={period}, slices={slices})"
            ),
            Self::Permits(_) => write!(f, "Concurrency(limit={limit})"),
            Self::Off { .. } => write!(f, "Off"),
        }
    }
}
