//! The native base of `ManualClock`.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, SeqCst};

use parking_lot::Mutex;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use super::arguments::to_nanos;
use super::waiting::PySignal;
use crate::algorithm::LONGEST;
use crate::wait::Signal;

#[pyclass(frozen, subclass, module = "tidegate._native")]
#[derive(Default)]
pub struct ManualTime {
    pub nanos: Arc<AtomicU64>,
    /// By time, then in order of arrival.
    alarms: Mutex<BTreeMap<u64, Vec<Arc<Signal>>>>,
}

impl ManualTime {
    fn ring(&self) {
        let mut alarms = self.alarms.lock();
        let later = alarms.split_off(&self._nanos().saturating_add(1));
        let due = std::mem::replace(&mut *alarms, later);
        drop(alarms);
        due.values().flatten().for_each(|signal| signal.set());
    }
}

#[pymethods]
impl ManualTime {
    #[new]
    fn new() -> Self {
        Self::default()
    }

    /// The time in seconds.
    fn now(&self) -> f64 {
        self._nanos() as f64 / 1e9
    }

    /// Move forward, and wake the waiters whose time has come.
    fn advance(&self, seconds: &Bound<'_, PyAny>) -> PyResult<()> {
        let nanos = to_nanos("seconds", seconds)?;
        // This leaves room for the deepest debt below the marks that permits use as times.
        let later = |now: u64| now.checked_add(nanos).filter(|later| *later <= 3 * LONGEST);
        (self
            .nanos
            .try_update(SeqCst, SeqCst, later)
            .map(|_| self.ring()))
        .map_err(|_| PyValueError::new_err("seconds would take the clock past 300 years"))
    }

    /// Jump to a time, even an earlier one.
    fn set(&self, seconds: &Bound<'_, PyAny>) -> PyResult<()> {
        to_nanos("seconds", seconds).map(|nanos| self._set(nanos))
    }

    #[getter]
    fn _nanos(&self) -> u64 {
        self.nanos.load(Acquire)
    }

    #[getter]
    fn _alarms(&self) -> usize {
        self.alarms.lock().len()
    }

    #[pyo3(signature = (nanos, /))]
    fn _set(&self, nanos: u64) {
        self.nanos.store(nanos, SeqCst);
        self.ring();
    }

    /// An alarm is never withdrawn: a waiter that wakes for nothing goes back to sleep.
    #[pyo3(signature = (signal, nanos, /))]
    fn _set_alarm(&self, signal: &PySignal, nanos: u64) {
        (self.alarms.lock().entry(nanos).or_default()).push(Arc::clone(&signal.0));
        self.ring();
    }
}
