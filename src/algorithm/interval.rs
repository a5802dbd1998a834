//! The time that one unit takes to come back, as an exact fraction of nanoseconds.

use num_rational::Ratio;

use super::LONGEST;

/// Keeps a remainder small enough for an entry's count, and for Lua's doubles.
const FINEST: u64 = 1 << 32;

/// A time of `nanos` less `short` ticks, where `short` is under one nanosecond's worth.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Span {
    pub nanos: u64,
    pub short: u64,
}

/// `ticks / ticks_per_nano` nanoseconds.
#[derive(Clone, Copy, Debug)]
pub struct Interval {
    pub ticks: u128,
    pub ticks_per_nano: u64,
}

impl Interval {
    /// For `rate` units every `per` nanoseconds, both above 0. None if it is over `LONGEST`.
    pub fn new(rate: f64, per: u64) -> Option<Self> {
        // The simplest fraction that the float stands for, so that 1/3 is a third.
        let rate = Ratio::<i64>::approximate_float(rate).filter(|rate| *rate.numer() > 0)?;
        let exact = Ratio::new(
            u128::from(per) * u128::from(rate.denom().unsigned_abs()),
            u128::from(rate.numer().unsigned_abs()),
        );
        let (whole, (ticks, denominator)) = (exact.to_integer(), exact.into_raw());
        if whole > u128::from(LONGEST) {
            return None;
        }
        Some(match u64::try_from(denominator) {
            Ok(ticks_per_nano) if ticks_per_nano <= FINEST => Self {
                ticks,
                ticks_per_nano,
            },
            // Rounded to the slow side, by less than 2^-32 ns.
            _ => Self {
                ticks: whole * u128::from(FINEST)
                    + (ticks % denominator * u128::from(FINEST)).div_ceil(denominator),
                ticks_per_nano: FINEST,
            },
        })
    }

    pub(super) fn ticks_of(&self, span: Span) -> u128 {
        (u128::from(span.nanos) * u128::from(self.ticks_per_nano))
            .saturating_sub(u128::from(span.short))
    }

    /// Saturates.
    pub(super) fn span_of(&self, ticks: u128) -> Span {
        let per_nano = u128::from(self.ticks_per_nano);
        let nanos = ticks.div_ceil(per_nano);
        match u64::try_from(nanos) {
            Ok(whole) => Span {
                nanos: whole,
                short: u64::try_from(nanos * per_nano - ticks).unwrap_or(0),
            },
            Err(_) => Span {
                nanos: u64::MAX,
                short: 0,
            },
        }
    }

    pub(super) fn times(&self, units: u64) -> Span {
        self.span_of(self.ticks.saturating_mul(u128::from(units)))
    }

    #[inline(always)]
    pub(super) fn add(&self, a: Span, b: Span) -> Span {
        let (nanos, short) = (a.nanos.saturating_add(b.nanos), a.short + b.short);
        let carry = short >= self.ticks_per_nano;
        Span {
            nanos: nanos.saturating_sub(u64::from(carry)),
            short: short - if carry { self.ticks_per_nano } else { 0 },
        }
    }
}
