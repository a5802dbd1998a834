//! A decision's headers as Python objects, alone or among a response's own.

use std::sync::OnceLock;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyList, PyString, PyTuple};
use smallvec::SmallVec;

use super::decision::Decision;
use crate::web::headers::{self, Header, Quota, Style};

/// A header's name as text, and as ASGI wants it.
fn names_of(py: Python<'_>, header: Header) -> &'static (Py<PyString>, Py<PyBytes>) {
    static NAMES: OnceLock<[(Py<PyString>, Py<PyBytes>); 6]> = OnceLock::new();
    let both = |(_, name): (_, &str)| {
        let raw = PyBytes::new(py, name.to_lowercase().as_bytes());
        (PyString::new(py, name).unbind(), raw.unbind())
    };
    &NAMES.get_or_init(|| Header::ALL.map(both))[header as usize]
}

/// None is for a limit that sends no figures.
fn each(
    decision: &Decision,
    (style, quotas): (Option<&str>, &[Quota]),
    add: impl FnMut(Header, &str) -> PyResult<()>,
) -> PyResult<()> {
    let style = match style {
        None => Style::RetryAfterOnly,
        Some("x-ratelimit") => Style::XRateLimit,
        Some("ietf") => Style::Ietf {
            quotas,
            earns_steadily: decision.earns_steadily,
        },
        Some(other) => {
            let message = format!(r#"style must be "x-ratelimit" or "ietf", not {other:?}"#);
            return Err(PyValueError::new_err(message));
        }
    };
    headers::each(
        &decision.verdict,
        (decision.limit, decision.recovery),
        style,
        add,
    )
}

pub fn as_dict<'py>(
    py: Python<'py>,
    decision: &Decision,
    style: &str,
) -> PyResult<Bound<'py, PyDict>> {
    let all = PyDict::new(py);
    each(decision, (Some(style), &[]), |header, value| {
        all.set_item(&names_of(py, header).0, value)
    })?;
    Ok(all)
}

/// A header's name, at 0, or its value.
#[inline(always)]
pub fn item_of<'py>(pair: &Bound<'py, PyAny>, index: usize) -> PyResult<Bound<'py, PyAny>> {
    match pair.cast::<PyTuple>() {
        Ok(pair) => pair.get_item(index),
        Err(_) => pair.get_item(index),
    }
}

fn header_of(pair: &Bound<'_, PyAny>) -> PyResult<Option<Header>> {
    let name = item_of(pair, 0)?;
    Ok(match name.cast::<PyBytes>() {
        Ok(name) => Header::named(name.as_bytes()),
        Err(_) => Header::named(name.cast::<PyString>()?.to_string_lossy().as_bytes()),
    })
}

/// A response's pairs with one set of figures. Its own `Retry-After` stands.
pub fn among<'py>(
    theirs: &Bound<'py, PyList>,
    status: u16,
    decision: &Decision,
    style: (Option<&str>, &[Quota]),
    raw: bool,
) -> PyResult<()> {
    let py = theirs.py();
    let (mut figures, mut has_retry_after) = (SmallVec::<usize, 4>::new(), false);
    for (index, pair) in theirs.iter().enumerate() {
        match header_of(&pair)? {
            Some(Header::RetryAfter) => has_retry_after = true,
            Some(_) => figures.push(index),
            None => {}
        }
    }
    if status == 429 && decision.verdict.allowed() && !figures.is_empty() {
        return Ok(()); // Some other limit refused, so it is the tightest.
    }
    (figures.iter().rev()).try_for_each(|index| theirs.del_item(*index))?;
    each(decision, style, |header, value| {
        match names_of(py, header) {
            _ if header == Header::RetryAfter && has_retry_after => Ok(()),
            (_, name) if raw => theirs.append((name, PyBytes::new(py, value.as_bytes()))),
            (name, _) => theirs.append((name, value)),
        }
    })
}
