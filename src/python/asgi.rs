//! The usual ASGI request and response, read without the interpreter. For anything unusual these
//! return None, and `tidegate._web` deals with it.

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyList, PyString, PyTuple};

use super::decision::Decision;

/// Whether these are a list of pairs of which no name is `unusual`.
fn all_usual(headers: &Bound<'_, PyList>, unusual: impl Fn(&[u8]) -> bool) -> bool {
    let is_usual = |header: Bound<'_, PyAny>| {
        let name = header.cast::<PyTuple>().ok()?.get_borrowed_item(0).ok()?;
        Some(!unusual(name.cast::<PyBytes>().ok()?.as_bytes()))
    };
    headers.iter().all(|header| is_usual(header) == Some(true))
}

fn item<'py>(dict: &Bound<'py, PyDict>, name: &Bound<'py, PyString>) -> Option<Bound<'py, PyAny>> {
    dict.get_item(name).ok()?
}

/// The IPv4 address of a client that names no proxy, unless the request may be a preflight.
#[pyfunction]
#[pyo3(signature = (scope, /))]
pub fn direct_client<'py>(scope: &Bound<'py, PyAny>) -> Option<Bound<'py, PyString>> {
    let (py, scope) = (scope.py(), scope.cast::<PyDict>().ok()?);
    let method = item(scope, intern!(py, "method"))?;
    let headers = item(scope, intern!(py, "headers"))?;
    let client = item(scope, intern!(py, "client"))?;
    let host = client.cast::<PyTuple>().ok()?.get_item(0).ok()?;
    let host = host.cast_into::<PyString>().ok()?;
    let address = host.to_str().ok()?;
    let is_direct = !address.is_empty()
        && !address.contains(':')
        && *method.cast::<PyString>().ok()? != "OPTIONS"
        && all_usual(headers.cast().ok()?, |name| name == b"x-forwarded-for");
    is_direct.then_some(host)
}

/// A copy of a response's first message with the decision's headers, if it has none of their kind.
#[pyfunction]
#[pyo3(signature = (message, decision, style, /))]
pub fn with_headers<'py>(
    message: &Bound<'py, PyAny>,
    decision: &Decision,
    style: &str,
) -> PyResult<Option<Bound<'py, PyDict>>> {
    let key = intern!(message.py(), "headers");
    let Ok(message) = message.cast::<PyDict>() else {
        return Ok(None);
    };
    let theirs = item(message, key).and_then(|headers| headers.cast_into::<PyList>().ok());
    let Some(theirs) = theirs.filter(|theirs| !style.is_empty() && all_usual(theirs, may_be_ours))
    else {
        return Ok(None);
    };
    let (copy, headers) = (message.copy()?, theirs.get_slice(0, theirs.len()));
    decision.append_raw_headers(&headers, style)?;
    copy.set_item(key, headers)?;
    Ok(Some(copy))
}

fn may_be_ours(name: &[u8]) -> bool {
    [&b"x-ratelimit"[..], b"ratelimit", b"retry-after"]
        .iter()
        .any(|start| (name.get(..start.len())).is_some_and(|it| it.eq_ignore_ascii_case(start)))
}
