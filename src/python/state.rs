//! Handles on clocks, segments, tables and places, for the Python package to wire together.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, SeqCst};

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use super::policy::PyPolicy;
use crate::algorithm::LONGEST;
use crate::engine::Place;
use crate::store::{Clock, Segment, Table};

#[pyclass(frozen, subclass, module = "tidegate._native")]
#[derive(Default)]
pub struct ManualTime(Arc<AtomicU64>);

#[pymethods]
impl ManualTime {
    #[new]
    fn new() -> Self {
        Self::default()
    }

    #[getter]
    fn _nanos(&self) -> u64 {
        self.0.load(Acquire)
    }

    #[pyo3(signature = (nanos, /))]
    fn _set(&self, nanos: u64) {
        self.0.store(nanos, SeqCst);
    }

    #[pyo3(signature = (nanos, /))]
    fn _add(&self, nanos: u64) -> PyResult<()> {
        // This leaves room for the deepest debt below the marks that permits use as times.
        let later = |now: u64| now.checked_add(nanos).filter(|later| *later <= 3 * LONGEST);
        (self.0.fetch_update(SeqCst, SeqCst, later).map(drop))
            .map_err(|_| PyValueError::new_err("seconds would take the clock past 300 years"))
    }
}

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

/// With `remote` set, the table is this host's stand-in for state that lives elsewhere.
#[pyclass(frozen, name = "Place", module = "tidegate._native")]
pub struct PyPlace {
    pub local: Place,
    #[pyo3(get)]
    policy: Py<PyPolicy>,
    #[pyo3(get)]
    remote: Option<Py<PyAny>>,
}

#[pymethods]
impl PyPlace {
    #[new]
    #[pyo3(signature = (policy, table, clock, degraded=false, remote=None))]
    fn new(
        policy: Py<PyPolicy>,
        table: &PyTable,
        clock: Option<&ManualTime>,
        degraded: bool,
        remote: Option<Py<PyAny>>,
    ) -> Self {
        let local = Place {
            policy: policy.get().0,
            table: Arc::clone(&table.0),
            clock: clock.map_or(Clock::System, |clock| Clock::Manual(Arc::clone(&clock.0))),
            degraded,
        };
        Self {
            local,
            policy,
            remote,
        }
    }

    /// (keys evicted, keys live)
    fn census(&self, py: Python<'_>) -> (u64, usize) {
        let Place { table, clock, .. } = &self.local;
        py.detach(|| (table.evicted(), table.live_keys(clock.exact_now())))
    }
}
