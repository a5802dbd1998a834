//! Checks amounts and durations. Each error names its argument.

use std::time::Duration;

use pyo3::IntoPyObjectExt;
use pyo3::exceptions::{PyOverflowError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDelta, PyInt};

use crate::algorithm::{FOREVER, LARGEST_AMOUNT, LONGEST};

pub fn wrong_type(name: &str, expected: &str, value: &Bound<'_, PyAny>) -> PyErr {
    match value.get_type().name() {
        Ok(actual) => PyTypeError::new_err(format!("{name} must be {expected}, not {actual}")),
        Err(error) => error,
    }
}

pub fn out_of_range(name: &str, expected: &str, value: &Bound<'_, PyAny>) -> PyErr {
    let shown = value
        .str()
        .map_or_else(|_| "that".into(), |text| text.to_string());
    PyValueError::new_err(format!("{name} must be {expected}, not {shown:.40}"))
}

/// Any real number but a bool. An int too large for a float counts as infinite.
pub fn number(name: &str, expected: &str, value: &Bound<'_, PyAny>) -> PyResult<f64> {
    match value.extract::<f64>() {
        Ok(number) if !value.is_instance_of::<PyBool>() => Ok(number),
        Err(error) if error.is_instance_of::<PyOverflowError>(value.py()) => Ok(f64::INFINITY),
        _ => Err(wrong_type(name, expected, value)),
    }
}

/// A limit or a cost.
#[inline(always)]
pub fn amount(name: &str, value: &Bound<'_, PyAny>) -> PyResult<u64> {
    if value.is_exact_instance_of::<PyInt>()
        && let Ok(amount @ 0..=LARGEST_AMOUNT) = value.extract::<i64>().map(i64::cast_unsigned)
    {
        return Ok(amount);
    }
    unusual_amount(name, value)
}

#[cold]
#[allow(
    clippy::cast_possible_truncation,
    clippy::cast_sign_loss,
    reason = "checked first"
)]
fn unusual_amount(name: &str, value: &Bound<'_, PyAny>) -> PyResult<u64> {
    let amount = number(name, "a whole number", value)?;
    if (0.0..=LARGEST_AMOUNT as f64).contains(&amount) && amount.fract() == 0.0 {
        Ok(amount as u64)
    } else {
        Err(out_of_range(name, "a whole number from 0 to 1e12", value))
    }
}

/// Seconds or a `timedelta` as nanoseconds, rounded to nearest.
#[pyfunction]
#[pyo3(signature = (name, duration, /))]
pub fn to_nanos(name: &str, duration: &Bound<'_, PyAny>) -> PyResult<u64> {
    let exact = match number(name, "seconds or a timedelta", duration) {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) if duration.is_instance_of::<PyDelta>() => duration.extract::<Duration>().ok(),
        Err(error) => return Err(error),
    };
    (exact.and_then(|exact| u64::try_from(exact.as_nanos()).ok()))
        .filter(|nanos| *nanos <= LONGEST)
        .ok_or_else(|| out_of_range(name, "from 0 seconds to 100 years", duration))
}

pub fn period(name: &str, value: &Bound<'_, PyAny>) -> PyResult<u64> {
    match to_nanos(name, value)? {
        0 => Err(out_of_range(name, "at least a nanosecond", value)),
        nanos => Ok(nanos),
    }
}

/// How long a call may wait, in nanoseconds. It can be given as a `timeout`.
#[pyclass(frozen, get_all, module = "tidegate._native")]
#[derive(Clone, Copy)]
pub struct Patience {
    pub timeout: u64,
    /// The longest turn in a leaky bucket that it accepts.
    pub longest_turn: u64,
    /// A dry run: it spends what a real call would, and never sleeps.
    pub rehearses: bool,
    /// It takes no turn in a leaky bucket until that is near, and so never finds the queue full.
    pub keeps_out_of_queue: bool,
}

/// The longest turn that such a one accepts.
const NEAR_NANOS: u64 = 50_000_000;

impl Patience {
    pub const ENDLESS: Self = Self::up_to(FOREVER);

    const fn up_to(nanos: u64) -> Self {
        Self {
            timeout: nanos,
            longest_turn: nanos,
            rehearses: false,
            keeps_out_of_queue: false,
        }
    }

    #[inline(always)]
    pub fn of(timeout: Option<&Bound<'_, PyAny>>) -> PyResult<Self> {
        match timeout {
            None => Ok(Self::ENDLESS),
            Some(it) => match it.cast_exact::<Self>() {
                Ok(patience) => Ok(*patience.get()),
                Err(_) => to_nanos("timeout", it).map(Self::up_to),
            },
        }
    }
}

#[pymethods]
impl Patience {
    /// For the option `wait`. False still sleeps until a leaky bucket's turn.
    #[new]
    #[pyo3(signature = (wait, dry_run=false))]
    fn new(wait: &Bound<'_, PyAny>, dry_run: bool) -> PyResult<Self> {
        let (waits, nanos) = match wait.cast::<PyBool>() {
            Ok(wait) => (wait.is_true(), FOREVER),
            Err(_) => (true, to_nanos("wait", wait)?),
        };
        Ok(Self {
            timeout: if waits && !dry_run { nanos } else { 0 },
            longest_turn: nanos,
            rehearses: dry_run,
            keeps_out_of_queue: false,
        })
    }

    /// For a client's request, which waits no longer than `nanos` either.
    #[pyo3(signature = (nanos, /))]
    fn for_client(&self, nanos: u64) -> Self {
        let (timeout, waits) = (self.timeout.min(nanos), self.timeout > 0);
        Self {
            timeout,
            longest_turn: self
                .longest_turn
                .min(if waits { NEAR_NANOS } else { nanos }),
            keeps_out_of_queue: waits,
            ..*self
        }
    }

    fn __getnewargs__(&self, py: Python<'_>) -> PyResult<(Py<PyAny>, bool)> {
        let wait = match self.longest_turn {
            FOREVER => (self.timeout > 0).into_py_any(py),
            nanos => (nanos as f64 / 1e9).into_py_any(py),
        };
        Ok((wait?, self.rehearses))
    }
}

/// An argument for which `None` is not the same as leaving it out.
#[derive(Clone, Copy)]
pub struct Given<'a, 'py>(pub Option<Borrowed<'a, 'py, PyAny>>);

impl<'a, 'py> FromPyObject<'a, 'py> for Given<'a, 'py> {
    type Error = std::convert::Infallible;

    #[inline(always)]
    fn extract(value: Borrowed<'a, 'py, PyAny>) -> Result<Self, Self::Error> {
        Ok(Self(Some(value)))
    }
}

impl<'py> Given<'_, 'py> {
    pub const NOT: Self = Self(None);

    #[inline(always)]
    pub fn get(&self) -> Option<&Bound<'py, PyAny>> {
        self.0.as_deref()
    }
}

#[inline(always)]
pub fn cost(value: Option<&Bound<'_, PyAny>>) -> PyResult<u64> {
    value.map_or(Ok(1), |value| amount("cost", value))
}
