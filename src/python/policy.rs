//! Checks a limiter's settings and holds them.

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyTuple, PyType};

use super::arguments::{amount, number, out_of_range, period, wrong_type};
use super::zones::calendar_of;
use crate::algorithm::{
    Bucket, FixedWindow, LARGEST_AMOUNT, LearntLimit, MOST_SLICES, Permits, Policy, Quota, Sliding,
};

type Any<'a, 'py> = &'a Bound<'py, PyAny>;

/// Its properties are those of `Traits`.
#[pyclass(frozen, name = "Policy", module = "tidegate._native")]
pub struct PyPolicy {
    pub policy: Policy,
    /// What it was made from.
    arguments: Py<PyTuple>,
}

fn bucket(rate: Any, capacity: Any, per: Any, paces: bool) -> PyResult<Policy> {
    let units = number("rate", "a number", rate)?;
    if !(units > 0.0 && units <= LARGEST_AMOUNT as f64) {
        return Err(out_of_range("rate", "above 0 and at most 1e12", rate));
    }
    let (capacity, per) = (amount("capacity", capacity)?, period("per", per)?);
    let too_slow = "rate is too low for this capacity: the time to refill is over 100 years";
    let bucket = Bucket::new(units, capacity, per, paces);
    (bucket.map(Policy::Bucket)).ok_or_else(|| PyValueError::new_err(too_slow))
}

fn policy_of(kind: &str, arguments: &[Bound<'_, PyAny>]) -> PyResult<Policy> {
    Ok(match (kind, arguments) {
        ("token_bucket", [rate, capacity, per]) => bucket(rate, capacity, per, false)?,
        ("leaky_bucket", [rate, capacity, per]) => bucket(rate, capacity, per, true)?,
        ("fixed_window", [limit, window, aligned]) => Policy::Fixed(FixedWindow {
            limit: amount("limit", limit)?,
            window: period("window", window)?,
            aligned: (aligned.extract()).map_err(|_| wrong_type("aligned", "a bool", aligned))?,
        }),
        ("sliding_window", [limit, window, slices]) => {
            let (limit, window) = (amount("limit", limit)?, period("window", window)?);
            let count @ 1..=MOST_SLICES = amount("slices", slices)? else {
                let expected = format!("from 1 to {MOST_SLICES}");
                return Err(out_of_range("slices", &expected, slices));
            };
            Policy::Sliding(Sliding::window(limit, window, count))
        }
        ("sliding_log", [limit, window]) => Policy::Sliding(Sliding::log(
            amount("limit", limit)?,
            period("window", window)?,
        )),
        ("quota", [limit, period, tz, anchor]) => Policy::Quota(Quota {
            limit: amount("limit", limit)?,
            calendar: calendar_of(period, tz, anchor)?,
        }),
        ("concurrency", [limit]) => Policy::Permits(Permits {
            limit: amount("limit", limit)?,
        }),
        ("learnt_limit", [finds_rate]) => Policy::Learnt(LearntLimit {
            finds_rate: finds_rate.extract()?,
        }),
        ("off", [limit]) => Policy::Off {
            limit: amount("limit", limit)?,
        },
        _ => {
            let message = format!(
                "no algorithm is {kind:?} with {} arguments",
                arguments.len()
            );
            return Err(PyValueError::new_err(message));
        }
    })
}

impl PyPolicy {
    /// One that cannot be pickled.
    pub fn of(py: Python<'_>, policy: Policy) -> Self {
        let arguments = PyTuple::empty(py).unbind();
        Self { policy, arguments }
    }
}

#[pymethods]
impl PyPolicy {
    #[new]
    #[pyo3(signature = (kind, arguments, /))]
    fn new(kind: &str, arguments: Bound<'_, PyTuple>) -> PyResult<Self> {
        Ok(Self {
            policy: policy_of(kind, &arguments.iter().collect::<Vec<_>>())?,
            arguments: arguments.unbind(),
        })
    }

    /// As an operator's override makes it. None if the amount is out of range.
    fn with_amount(&self, py: Python<'_>, amount: f64) -> Option<Self> {
        Some(Self::of(py, self.policy.with_amount(amount)?))
    }

    #[getter]
    fn earns_steadily(&self) -> bool {
        self.policy.traits().earns_steadily
    }

    fn least_wait(&self, units: u128) -> u64 {
        (self.policy).least_wait(u64::try_from(units).unwrap_or(u64::MAX))
    }

    #[getter]
    fn limit(&self) -> u64 {
        self.policy.limit()
    }

    #[getter]
    fn period_nanos(&self) -> u64 {
        self.policy.period()
    }

    /// The algorithm and period, which are the same for limiters that can share state.
    #[getter]
    fn shape(&self) -> String {
        format!("{}:{}", self.policy.traits().kind, self.policy.period())
    }

    #[getter]
    fn holds_permits(&self) -> bool {
        self.policy.traits().holds_permits
    }

    #[getter]
    fn must_last(&self) -> bool {
        self.policy.traits().must_last
    }

    #[getter]
    fn can_prepay(&self) -> bool {
        self.policy.prepayment().is_some()
    }

    #[getter]
    fn is_learnt(&self) -> bool {
        self.policy.traits().is_learnt
    }

    #[getter]
    fn paces(&self) -> bool {
        self.policy.traits().paces
    }

    #[getter]
    fn can_refund(&self) -> bool {
        self.policy.traits().can_refund
    }

    fn __repr__(&self) -> String {
        self.policy.to_string()
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> (Bound<'py, PyType>, (&str, &Py<PyTuple>)) {
        let arguments = (self.policy.traits().kind, &self.arguments);
        (py.get_type::<Self>(), arguments)
    }
}
