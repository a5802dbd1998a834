//! Conversions for what an operator reads of a pool.

use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::store::{BusyKey, Listing};

#[pyclass(frozen, name = "Listing", module = "tidegate._native")]
pub struct PyListing(pub Listing);

#[pymethods]
impl PyListing {
    #[getter]
    fn link(&self) -> u32 {
        self.0.link
    }

    #[getter]
    fn name(&self) -> &str {
        &self.0.name
    }

    /// The policy, and then any notes.
    #[getter]
    fn description(&self) -> &str {
        &self.0.policy
    }

    /// Allowed, refused, waited, degraded, evicted, and microseconds waited.
    #[getter]
    fn counts(&self) -> Vec<u64> {
        [&self.0.counts[..], &[self.0.evicted, self.0.micros_waited]].concat()
    }

    #[getter]
    fn readings(&self) -> [Option<(u64, u64)>; 2] {
        self.0.readings
    }

    /// (label, hash, allowed, refused)
    #[getter]
    fn busiest<'py>(&self, py: Python<'py>) -> Vec<(Bound<'py, PyBytes>, u64, u64, u64)> {
        let row = |it: &BusyKey| (PyBytes::new(py, &it.label), it.hash, it.allowed, it.refused);
        self.0.busiest.iter().map(row).collect()
    }
}
