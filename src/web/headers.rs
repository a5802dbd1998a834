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

/// A limit and its recovery, which is as in `Policy`, or 0 if it is not known.
pub type Quota = (u64, u64);

#[derive(Clone, Copy)]
pub enum Style<'a> {
    RetryAfterOnly,
    XRateLimit,
    /// `quotas` are all that apply to the request. The state is given for the tightest alone.
    Ietf {
        quotas: &'a [Quota],
        earns_steadily: bool,
    },
}

fn ietf_name((limit, recovery): Quota, is_alone: bool) -> String {
    match recovery {
        _ if is_alone => "default".into(),
        FOREVER => format!("{limit}-at-once"),
        _ => format!("{limit}-in-{}s", recovery.div_ceil(SECOND)),
    }
}

fn ietf_policy((limit, recovery): Quota, is_alone: bool) -> String {
    let name = ietf_name((limit, recovery), is_alone);
    match recovery {
        FOREVER => format!(r#""{name}";q={limit};qu="concurrent-requests""#),
        0 => format!(r#""{name}";q={limit}"#),
        _ => format!(r#""{name}";q={limit};w={}"#, recovery.div_ceil(SECOND)),
    }
}

/// Times are whole seconds, rounded up.
pub fn each<E>(
    verdict: &Verdict,
    (limit, recovery): Quota,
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
        Style::Ietf {
            quotas,
            earns_steadily,
        } => {
            let mut all = [quotas, &[(limit, recovery)]].concat();
            all.sort_unstable_by_key(|(limit, recovery)| (*recovery, *limit));
            all.dedup();
            let is_alone = all.len() == 1;
            let policies: Vec<_> = all.iter().map(|it| ietf_policy(*it, is_alone)).collect();
            add(Header::IetfPolicy, &policies.join(", "))?;
            // With nothing left, a client waits this long. A bucket need not refill for that.
            let reset = match earns_steadily && verdict.remaining == 0 {
                true => (verdict.reset).saturating_sub(recovery - recovery / limit.max(1)),
                false => verdict.reset,
            };
            // Draft 12 renames `r` and `t`. Unknown parameters are ignored, so both are sent.
            // On a refusal the time is when more quota comes, which `Retry-After` must not precede.
            let (left, time) = (verdict.remaining, retry.unwrap_or(reset).div_ceil(SECOND));
            let name = ietf_name((limit, recovery), is_alone);
            let state = format!(r#""{name}";r={left};t={time};a={left};w={time}"#);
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
