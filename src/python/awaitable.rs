//! What the end of an `async with` block awaits.

use pyo3::prelude::*;
use pyo3::types::{PyIterator, PyTuple};

use super::call::{Call, hand_over};
use super::hooks::Caller;

/// Awaiting it gives None at once, with no frame and no `StopIteration`.
#[pyclass(frozen, module = "tidegate._native")]
pub struct Done;

#[pymethods]
impl Done {
    fn __await__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyIterator>> {
        PyTuple::empty(py).try_iter()
    }
}

#[inline(always)]
pub fn awaitable_for(py: Python<'_>, call: Option<Call>) -> PyResult<Bound<'_, PyAny>> {
    match call {
        Some(call) => hand_over(py, [call], Caller::Awaits),
        None => Bound::new(py, Done).map(Bound::into_any),
    }
}
