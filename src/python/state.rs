//! Handles on segments, tables and budgets, for the Python package to wire together.

use std::sync::Arc;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use super::clock::ManualTime;
use super::policy::PyPolicy;
use crate::engine::Budget;
use crate::store::{Clock, Segment, Table};

#[pyclass(frozen, name = "Table", module = "tidegate._native")]
pub struct PyTable(pub Arc<Table>);

#[pymethods]
impl PyTable {
    #[new]
    fn new(label: &Bound<'_, pyo3::types::PyString>, max_keys: u32) -> Self {
        Self(Arc::new(Table::private(&label.to_string_lossy(), max_keys)))
    }
}

#[pyclass(frozen, name = "Segment", module = "tidegate._native")]
pub struct PySegment(&'static Segment);

#[pymethods]
impl PySegment {
    /// `descriptor` must stay open for good, and this process must open that file no other way.
    #[new]
    fn new(descriptor: isize, seed: u64) -> PyResult<Self> {
        Ok(Self(Segment::attach(descriptor, seed)?))
    }

    #[staticmethod]
    #[pyo3(signature = (descriptor, /))]
    fn lock_if_idle(descriptor: isize) -> PyResult<bool> {
        Ok(Segment::lock_if_idle(descriptor)?)
    }

    /// A descriptor of a new file with no path. Python builds for old C libraries, such as
    /// conda's, have no `os.memfd_create`.
    #[cfg(target_os = "linux")]
    #[staticmethod]
    #[pyo3(signature = (name, /))]
    fn create_in_memory(name: &str) -> std::io::Result<i32> {
        let file = rustix::fs::memfd_create(name, rustix::fs::MemfdFlags::CLOEXEC)?;
        Ok(std::os::fd::IntoRawFd::into_raw_fd(file))
    }

    /// `identity` is a digest, of which 16 bytes are used.
    fn table(
        &self,
        identity: &[u8],
        label: &Bound<'_, pyo3::types::PyString>,
        max_keys: u32,
    ) -> PyResult<PyTable> {
        let identity = identity.first_chunk().copied().map(u128::from_le_bytes);
        let identity = identity.ok_or_else(|| PyValueError::new_err("identity is too short"))?;
        let table = Table::shared(self.0, identity, &label.to_string_lossy(), max_keys)?;
        Ok(PyTable(Arc::new(table)))
    }
}

/// With a `store`, the table is this host's stand-in for state that lives there.
#[pyclass(frozen, name = "Budget", module = "tidegate._native")]
pub struct PyBudget {
    pub local: Budget,
    #[pyo3(get)]
    policy: Py<PyPolicy>,
    #[pyo3(get)]
    pub store: Option<Py<PyAny>>,
    /// Whatever the store keeps about this budget.
    #[pyo3(get)]
    stored: Option<Py<PyAny>>,
}

#[pymethods]
impl PyBudget {
    #[new]
    #[pyo3(signature = (policy, table, clock, degraded=false, store=None, stored=None))]
    fn new(
        policy: Py<PyPolicy>,
        table: &PyTable,
        clock: Option<&ManualTime>,
        degraded: bool,
        store: Option<Py<PyAny>>,
        stored: Option<Py<PyAny>>,
    ) -> Self {
        let local = Budget {
            policy: policy.get().policy,
            table: Arc::clone(&table.0),
            clock: clock.map_or(Clock::System, |clock| {
                Clock::Manual(Arc::clone(&clock.nanos))
            }),
            degraded,
        };
        Self {
            local,
            policy,
            store,
            stored,
        }
    }

    /// (keys evicted, keys live)
    fn census(&self, py: Python<'_>) -> (u64, usize) {
        let Budget { table, clock, .. } = &self.local;
        py.detach(|| (table.evicted(), table.live_keys(clock.exact_now())))
    }
}
