//! The wait queue and its signals, for `tidegate._waiting`.

use std::sync::Arc;
use std::task::Wake;
use std::time::Duration;

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};
use pyo3_async_runtimes::{TaskLocals, generic};
use smallvec::SmallVec;

use super::parts::{Part, share_of};
use super::raw::{call, call_method};
use crate::engine::{Place, Share};
use crate::wait::queue::{self, Subject, Ticket};
use crate::wait::{Inline, Signal};

/// Tells this process's waiters that units have come back.
#[inline(always)]
pub fn announce(place: &Place, hash: u64) {
    if queue::anyone_waits() {
        queue::wake((place.table.id(), hash));
    }
}

#[pyfunction]
#[pyo3(signature = (parts, /))]
pub fn wake_waiters(parts: Vec<Part<'_>>) {
    for share in parts.iter().map(share_of) {
        announce(share.place, share.hash);
    }
}

pub fn subjects<'a>(shares: impl IntoIterator<Item = Share<'a>>) -> SmallVec<[Subject; 2]> {
    shares
        .into_iter()
        .map(|share| (share.place.table.id(), share.hash))
        .collect()
}

fn duration(seconds: f64) -> Duration {
    Duration::try_from_secs_f64(seconds).unwrap_or_default()
}

struct Callback(Py<PyAny>);

impl Wake for Callback {
    fn wake(self: Arc<Self>) {
        Python::attach(|py| {
            if let Err(error) = call(self.0.bind(py), ()) {
                error.write_unraisable(py, None);
            }
        });
    }
}

/// The loop as pyo3-async-runtimes sees it, so that its calls into Python go through `raw::call`.
#[pyclass(frozen)]
struct EventLoop(Py<PyAny>);

#[pymethods]
impl EventLoop {
    fn create_future<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        call_method(self.0.bind(py), intern!(py, "create_future"), ())
    }

    #[pyo3(signature = (_complete, future, *_result, **_context))]
    fn call_soon_threadsafe(
        &self,
        _complete: &Bound<'_, PyAny>,
        future: &Bound<'_, PyAny>,
        _result: &Bound<'_, PyTuple>,
        _context: Option<&Bound<'_, PyDict>>,
    ) -> PyResult<()> {
        let py = future.py();
        call_method(
            self.0.bind(py),
            intern!(py, "call_soon_threadsafe"),
            (Complete, future),
        )
        .map(drop)
    }
}

#[pyclass(frozen)]
struct Complete;

#[pymethods]
impl Complete {
    fn __call__(&self, future: &Bound<'_, PyAny>) -> PyResult<()> {
        let py = future.py();
        if !call_method(future, intern!(py, "done"), ())?.is_truthy()? {
            call_method(future, intern!(py, "set_result"), (py.None(),))?;
        }
        Ok(())
    }
}

#[pyclass(frozen, name = "Signal", module = "tidegate._native")]
#[derive(Default)]
pub struct PySignal(Arc<Signal>);

#[pymethods]
impl PySignal {
    #[new]
    fn new() -> Self {
        Self::default()
    }

    fn set(&self) {
        self.0.set();
    }

    fn clear(&self) {
        self.0.clear();
    }

    /// Blocks with the GIL released. True if the signal was set.
    #[pyo3(signature = (seconds, /))]
    fn wait(&self, py: Python<'_>, seconds: f64) -> bool {
        (self.0.sleeper()).is_none_or(|sleeper| py.detach(|| sleeper.sleep(duration(seconds))))
    }

    #[pyo3(signature = (r#loop, /))]
    fn wait_async<'py>(&self, r#loop: Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        let (py, set) = (r#loop.py(), Arc::clone(&self.0).wait());
        let event_loop = Bound::new(py, EventLoop(r#loop.unbind()))?;
        generic::future_into_py_with_locals::<Inline, _, _>(
            py,
            TaskLocals::new(event_loop.into_any()),
            async {
                set.await;
                Ok(())
            },
        )
    }

    #[pyo3(signature = (callback, /))]
    fn call_when_set(&self, callback: Py<PyAny>) {
        let callback = Arc::new(Callback(callback));
        if !self.0.wake_later(Arc::clone(&callback).into()) {
            callback.wake();
        }
    }
}

#[pyclass(frozen, name = "Ticket", module = "tidegate._native")]
pub struct PyTicket(Ticket);

#[pymethods]
impl PyTicket {
    #[new]
    fn new(parts: Vec<Part<'_>>) -> Self {
        let units = parts.first().map_or(0, |(_, _, cost, _)| *cost);
        Self(Ticket::new(subjects(parts.iter().map(share_of)), units))
    }

    fn others_wait(&self) -> bool {
        queue::has_waiters(&self.0.subjects)
    }

    #[pyo3(signature = (lane, signal, /))]
    fn join(&self, lane: usize, signal: &PySignal) -> u128 {
        self.0.join(lane, Arc::clone(&signal.0))
    }

    fn check_again_in(&self) -> f64 {
        self.0
            .check_again_in()
            .map_or(f64::INFINITY, |nap| nap.as_secs_f64())
    }

    #[pyo3(signature = (seconds, /))]
    fn rest(&self, seconds: f64) {
        self.0.rest(duration(seconds));
    }

    fn leave(&self) {
        self.0.leave();
    }
}
