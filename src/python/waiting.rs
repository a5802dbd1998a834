//! Signals, and what wakes them, for the Python package's waiters.

use std::sync::Arc;
use std::task::Wake;
use std::thread::{self, ThreadId};
use std::time::Duration;

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};
use pyo3_async_runtimes::{TaskLocals, generic};
use smallvec::SmallVec;

use super::hooks::if_loaded;
use super::raw::{call, call_method};
use crate::engine::line::Line;
use crate::engine::{Claim, Subject};
use crate::wait::queue;
use crate::wait::{Signal, Threadless};

/// Tells this host's waiters that units have come back.
#[inline(always)]
pub fn announce(claim: &Claim) {
    if queue::anyone_waits() {
        queue::wake(claim.subject());
    }
    if Line::is_taken(claim) {
        call_line(claim);
    }
}

#[cold]
fn call_line(claim: &Claim) {
    Line::of(claim).inspect(Line::call);
}

#[inline(always)]
pub fn others_wait(claims: &[Claim]) -> bool {
    queue::anyone_waits() && are_queued_for(claims) || claims.iter().any(Line::is_taken)
}

#[cold]
fn are_queued_for(claims: &[Claim]) -> bool {
    queue::has_waiters(&subjects(claims))
}

pub fn subjects(claims: &[Claim]) -> SmallVec<Subject, 2> {
    claims.iter().map(Claim::subject).collect()
}

pub fn duration(seconds: f64) -> Duration {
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

/// The loop as pyo3-async-runtimes sees it, which would print a traceback on a closed one and
/// would not call Python through `raw::call`.
#[pyclass(frozen)]
struct EventLoop(Py<PyAny>, ThreadId);

impl EventLoop {
    /// Whether one of its tasks is the caller, so that it needs no system call to wake it.
    fn is_awake(&self, py: Python<'_>) -> bool {
        let task = || call(&if_loaded(py, "asyncio", "current_task")?, (&self.0,)).ok();
        thread::current().id() == self.1 && task().is_some_and(|task| !task.is_none())
    }
}

#[pymethods]
impl EventLoop {
    fn create_future<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        call_method(self.0.bind(py), "create_future", ())
    }

    #[pyo3(signature = (_complete, future, *_result, **_context))]
    fn call_soon_threadsafe(
        &self,
        _complete: &Bound<'_, PyAny>,
        future: &Bound<'_, PyAny>,
        _result: &Bound<'_, PyTuple>,
        _context: Option<&Bound<'_, PyDict>>,
    ) -> PyResult<()> {
        let event_loop = self.0.bind(future.py());
        let method = match self.is_awake(future.py()) {
            true => "call_soon",
            false => "call_soon_threadsafe",
        };
        match call_method(event_loop, method, (Complete, future)) {
            Err(error) if !call_method(event_loop, "is_closed", ())?.is_truthy()? => Err(error),
            _ => Ok(()),
        }
    }
}

#[pyclass(frozen)]
struct Complete;

#[pymethods]
impl Complete {
    fn __call__(&self, future: &Bound<'_, PyAny>) -> PyResult<()> {
        let py = future.py();
        if !call_method(future, "done", ())?.is_truthy()? {
            call_method(future, "set_result", (py.None(),))?;
        }
        Ok(())
    }
}

#[pyclass(frozen, name = "Signal", module = "tidegate._native")]
#[derive(Default)]
pub struct PySignal(pub Arc<Signal>);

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
        let event_loop = Bound::new(py, EventLoop(r#loop.unbind(), thread::current().id()))?;
        generic::future_into_py_with_locals::<Threadless, _, _>(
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
