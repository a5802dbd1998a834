//! A verdict as HTTP response headers.

use std::time::{SystemTime, UNIX_EPOCH};

use crate::algorithm::{FOREVER, Verdict};

const SECOND: u64 = 1_000_000_000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Header {
    Limit,
    Remaining,
    Reset,
    IetfPolicy,
    IetfState,
    RetryAfter,
}

impl Header {
    pub const ALL: [(Self, &str); 6] = [
        (Self::Limit, "X-RateLimit-Limit"),
        (Self::Remaining, "X-RateLimit-Remaining"),
        (Self::Reset, "X-RateLimit-Reset"),
        (Self::IetfPolicy, "RateLimit-Policy"),
        (Self::IetfState, "RateLimit"),
        (Self::RetryAfter, "Retry-After"),
    ];

    pub fn named(name: &[u8]) -> Option<Self> {
        let is_it = |(_, own): &(Self, &str)| own.as_bytes().eq_ignore_ascii_case(name);
        Self::ALL.into_iter().find(is_it).map(|(header, _)| header)
    }
}

#[derive(Clone, Copy)]
pub enum Style {
    RetryAfterOnly,
    XRateLimit,
    Ietf,
}

/// Times are whole seconds, rounded up. `recovery` is as in `Policy`, or 0 if it is not known.
pub fn each<E>(
    verdict: &Verdict,
    (limit, recovery): (u64, u64),
    style: Style,
    mut add: impl FnMut(Header, &str) -> Result<(), E>,
) -> Result<(), E> {
    let retry = (!verdict.allowed() && verdict.retry != FOREVER).then_some(verdict.retry);
    let mut digits = itoa::Buffer::new();
    match style {
        Style::RetryAfterOnly => {}
        Style::XRateLimit => {
            let now = SystemTime::now().duration_since(UNIX_EPOCH);
            let reset = now.unwrap_or_default().as_nanos() + u128::from(verdict.reset);
            let reset = u64::try_from(reset.div_ceil(SECOND.into())).unwrap_or(FOREVER);
            add(Header::Limit, digits.format(limit))?;
            add(Header::Remaining, digits.format(verdict.remaining))?;
            add(Header::Reset, digits.format(reset))?;
        }
        Style::Ietf => {
            let policy = match recovery {
                FOREVER => format!(r#""default";q={limit};qu="concurrent-requests""#),
                0 => format!(r#""default";q={limit}"#),
                _ => format!(r#""default";q={limit};w={}"#, recovery.div_ceil(SECOND)),
            };
            add(Header::IetfPolicy, &policy)?;
            // Draft 12 renames `r` and `t`. Unknown parameters are ignored, so both are sent.
            // On a refusal the time is when more quota comes, which `Retry-After` must not precede.
            let (left, time) = (
                verdict.remaining,
                retry.unwrap_or(verdict.reset).div_ceil(SECOND),
            );
            let state = format!(r#""default";r={left};t={time};a={left};w={time}"#);
            add(Header::IetfState, &state)?;
        }
    }
    retry.map_or(Ok(()), |retry| {
        add(
            Header::RetryAfter,
            digits.format(retry.div_ceil(SECOND).max(1)),
        )
    })
}
