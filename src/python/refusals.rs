//! Conversions for `engine::Refusals`.

use std::time::Duration;

use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3::types::PyList;

use super::call::Call;
use super::decision::Decision;
use super::demand::Verdicts;
use crate::engine::Refusals;

/// The lock is never held across a call into Python.
#[pyclass(frozen, name = "Refusals", module = "tidegate._native")]
pub struct PyRefusals(Mutex<Refusals>, Duration);

#[pymethods]
impl PyRefusals {
    #[new]
    fn new(longest_seconds: f64) -> Self {
        Self(Mutex::default(), Duration::from_secs_f64(longest_seconds))
    }

    fn __len__(&self) -> usize {
        self.0.lock().keys()
    }

    #[pyo3(signature = (call, /))]
    fn recall(&self, py: Python<'_>, call: &Call) -> Option<Vec<Decision>> {
        let claims = call.takes().then(|| call.claims(py))?;
        let verdicts = self.0.lock().recall(&claims, call.nanos)?;
        Some(Call::decisions(&claims, verdicts))
    }

    #[pyo3(signature = (call, decisions, /))]
    fn note(&self, call: &Call, decisions: &Bound<'_, PyList>) -> PyResult<()> {
        if call.takes() {
            let verdict = |it: Bound<'_, PyAny>| Ok(it.cast::<Decision>()?.get().verdict);
            let verdicts = decisions
                .iter()
                .map(verdict)
                .collect::<PyResult<Verdicts>>()?;
            let claims = call.claims(decisions.py());
            (self.0.lock()).note(&claims, call.nanos, &verdicts, call.made, self.1);
        }
        Ok(())
    }

    #[pyo3(signature = (call, /))]
    fn overrule(&self, py: Python<'_>, call: &Call) {
        let claims = call.claims(py);
        self.0.lock().overrule(&claims);
    }
}
