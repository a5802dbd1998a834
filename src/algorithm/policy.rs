//! Any one of the algorithms, with its settings.

use std::fmt;

use super::{
    Algorithm, Bucket, FixedWindow, LARGEST_AMOUNT, LearntLimit, Permits, Quota, Sliding, Traits,
    traits,
};

#[derive(Clone, Copy, Debug)]
pub enum Policy {
    Bucket(Bucket),
    Fixed(FixedWindow),
    Sliding(Sliding),
    Permits(Permits),
    Quota(Quota),
    Learnt(LearntLimit),
    /// Lets everything pass and keeps nothing.
    Off {
        limit: u64,
    },
}

impl Policy {
    #[inline(always)]
    pub fn traits(&self) -> &'static Traits {
        with_algorithm!(self, algorithm => algorithm.traits(), &traits::OFF)
    }

    #[inline(always)]
    pub fn limit(&self) -> u64 {
        match self {
            Self::Off { limit } => *limit,
            _ => with_algorithm!(self, algorithm => algorithm.limit(), 0),
        }
    }

    pub fn period(&self) -> u64 {
        with_algorithm!(self, algorithm => algorithm.period(), 0)
    }

    #[inline(always)]
    pub fn recovery(&self) -> u64 {
        with_algorithm!(self, algorithm => algorithm.recovery(), 0)
    }

    /// With another amount for its period. A bucket's capacity changes in proportion to its rate.
    #[allow(
        clippy::cast_possible_truncation,
        clippy::cast_sign_loss,
        reason = "it is in range"
    )]
    pub fn with_amount(&self, amount: f64) -> Option<Self> {
        let limit = (0.0..=LARGEST_AMOUNT as f64)
            .contains(&amount)
            .then_some(amount as u64)?;
        Some(match *self {
            Self::Bucket(bucket) => Self::Bucket(bucket.at_rate(amount)?),
            Self::Fixed(window) => Self::Fixed(FixedWindow { limit, ..window }),
            Self::Sliding(sliding) => Self::Sliding(sliding.with_limit(limit)),
            Self::Permits(_) => Self::Permits(Permits { limit }),
            Self::Quota(quota) => Self::Quota(Quota { limit, ..quota }),
            Self::Learnt(_) => return None,
            Self::Off { .. } => Self::Off { limit },
        })
    }

    /// The least time in which `units` can come back, beyond those that are there now.
    pub fn least_wait(&self, units: u64) -> u64 {
        with_algorithm!(self, algorithm => algorithm.time_to_earn(units.saturating_sub(1)), 0)
    }
}

/// As the Python constructor is called. Names of format 1 contain this, so it must not change.
impl fmt::Display for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let arguments = with_algorithm!(self, algorithm => algorithm.arguments(), String::new());
        write!(f, "{}({arguments})", self.traits().class)
    }
}
