//! A decision as HTTP response headers.

use std::time::{SystemTime, UNIX_EPOCH};

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBytes, PyString};

use super::decision::Decision;
use crate::algorithm::FOREVER;

const SECOND: u64 = 1_000_000_000;

/// A header's name, made once in each form.
pub struct Name(
    &'static str,
    PyOnceLock<Py<PyString>>,
    PyOnceLock<Py<PyBytes>>,
);

impl Name {
    const fn new(name: &'static str) -> Self {
        Self(name, PyOnceLock::new(), PyOnceLock::new())
    }

    pub fn text(&self, py: Python<'_>) -> &Py<PyString> {
        self.1
            .get_or_init(py, || PyString::new(py, self.0).unbind())
    }

    pub fn raw(&self, py: Python<'_>) -> &Py<PyBytes> {
        (self.2).get_or_init(py, || {
            PyBytes::new(py, self.0.to_lowercase().as_bytes()).unbind()
        })
    }
}

static LIMIT: Name = Name::new("X-RateLimit-Limit");
static REMAINING: Name = Name::new("X-RateLimit-Remaining");
static RESET: Name = Name::new("X-RateLimit-Reset");
static IETF_POLICY: Name = Name::new("RateLimit-Policy");
static IETF_STATE: Name = Name::new("RateLimit");
static RETRY_AFTER: Name = Name::new("Retry-After");

/// Times are whole seconds, rounded up.
pub fn each(
    decision: &Decision,
    style: &str,
    mut add: impl FnMut(&'static Name, &str) -> PyResult<()>,
) -> PyResult<()> {
    let Decision {
        verdict,
        limit,
        recovery,
    } = *decision;
    let retry = (!verdict.allowed() && verdict.retry != FOREVER).then_some(verdict.retry);
    let mut digits = itoa::Buffer::new();
    match style {
        "x-ratelimit" => {
            let now = SystemTime::now()
                .duration_since(UNIX_EPOCH)
                .unwrap_or_default();
            let reset = (now.as_nanos() + u128::from(verdict.reset)).div_ceil(SECOND.into());
            add(&LIMIT, digits.format(limit))?;
            add(&REMAINING, digits.format(verdict.remaining))?;
            add(
                &RESET,
                digits.format(u64::try_from(reset).unwrap_or(FOREVER)),
            )?;
        }
        "ietf" => {
            let policy = match recovery {
                FOREVER => format!(r#""default";q={limit};qu="concurrent-requests""#),
                0 => format!(r#""default";q={limit}"#),
                _ => format!(r#""default";q={limit};w={}"#, recovery.div_ceil(SECOND)),
            };
            add(&IETF_POLICY, &policy)?;
            // Draft 12 renames `r` and `t`. Unknown parameters are ignored, so both are sent.
            // On a refusal the time is when more quota comes, which `Retry-After` must not precede.
            let (left, time) = (
                verdict.remaining,
                retry.unwrap_or(verdict.reset).div_ceil(SECOND),
            );
            add(
                &IETF_STATE,
                &format!(r#""default";r={left};t={time};a={left};w={time}"#),
            )?;
        }
        _ => {
            let message = format!(r#"style must be "x-ratelimit" or "ietf", not {style:?}"#);
            return Err(PyValueError::new_err(message));
        }
    }
    retry.map_or(Ok(()), |retry| {
        add(&RETRY_AFTER, digits.format(retry.div_ceil(SECOND).max(1)))
    })
}
