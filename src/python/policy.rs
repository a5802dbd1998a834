//! Checks a limiter's settings and holds them.

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use super::arguments::{amount, number, out_of_range, period, wrong_type};
use crate::algorithm::{
    Bucket, FixedWindow, LARGEST_AMOUNT, MOST_SLICES, Permits, Policy, Sliding,
};

type Any<'a, 'py> = &'a Bound<'py, PyAny>;

#[pyclass(frozen, name = "Policy", module = "tidegate._native")]
pub struct PyPolicy(pub Policy);

fn bucket(rate: Any, capacity: Any, per: Any, paces: bool) -> PyResult<PyPolicy> {
    let units = number("rate", "a number", rate)?;
    if !(units > 0.0 && units <= LARGEST_AMOUNT as f64) {
        return Err(out_of_range("rate", "above 0 and at most 1e12", rate));
    }
    let bucket = Bucket::new(
        units,
        amount("capacity", capacity)?,
        period("per", per)?,
        paces,
    );
    let too_slow = "rate is too low for this capacity: the time to refill is over 100 years";
    let bucket = bucket.ok_or_else(|| PyValueError::new_err(too_slow))?;
    Ok(PyPolicy(Policy::Bucket(bucket)))
}

#[pymethods]
impl PyPolicy {
    #[staticmethod]
    fn token_bucket(rate: Any, capacity: Any, per: Any) -> PyResult<Self> {
        bucket(rate, capacity, per, false)
    }

    #[staticmethod]
    fn leaky_bucket(rate: Any, capacity: Any, per: Any) -> PyResult<Self> {
        bucket(rate, capacity, per, true)
    }

    #[staticmethod]
    fn fixed_window(limit: Any, window: Any, aligned: Any) -> PyResult<Self> {
        Ok(Self(Policy::Fixed(FixedWindow {
            limit: amount("limit", limit)?,
            window: period("window", window)?,
            aligned: (aligned.extract()).map_err(|_| wrong_type("aligned", "a bool", aligned))?,
        })))
    }

    #[staticmethod]
    fn sliding_window(limit: Any, window: Any, slices: Any) -> PyResult<Self> {
        let (limit, window) = (amount("limit", limit)?, period("window", window)?);
        match amount("slices", slices)? {
            count @ 1..=MOST_SLICES => {
                Ok(Self(Policy::Sliding(Sliding::window(limit, window, count))))
            }
            _ => Err(out_of_range(
                "slices",
                &format!("from 1 to {MOST_SLICES}"),
                slices,
            )),
        }
    }

    #[staticmethod]
    fn sliding_log(limit: Any, window: Any) -> PyResult<Self> {
        let log = Sliding::log(amount("limit", limit)?, period("window", window)?);
        Ok(Self(Policy::Sliding(log)))
    }

    #[staticmethod]
    fn concurrency(limit: Any) -> PyResult<Self> {
        let limit = amount("limit", limit)?;
        Ok(Self(Policy::Permits(Permits { limit })))
    }

    fn switched_off(&self) -> Self {
        let limit = self.0.limit();
        Self(Policy::Off { limit })
    }

    fn least_wait(&self, units: u128) -> u64 {
        self.0.least_wait(u64::try_from(units).unwrap_or(u64::MAX))
    }

    #[getter]
    fn kind(&self) -> &'static str {
        self.0.kind()
    }

    #[getter]
    fn limit(&self) -> u64 {
        self.0.limit()
    }

    #[getter]
    fn period_nanos(&self) -> u64 {
        self.0.period()
    }

    /// A bucket's nanoseconds a unit, as (numerator, denominator).
    #[getter]
    fn interval(&self) -> (u128, u64) {
        match self.0 {
            Policy::Bucket(Bucket { interval, .. }) => (interval.ticks, interval.ticks_per_nano),
            _ => (0, 1),
        }
    }

    #[getter]
    fn aligned(&self) -> bool {
        matches!(self.0, Policy::Fixed(window) if window.aligned)
    }

    #[getter]
    fn slices(&self) -> u64 {
        match self.0 {
            Policy::Sliding(sliding) => sliding.slices,
            _ => 0,
        }
    }

    fn __repr__(&self) -> String {
        self.0.to_string()
    }
}
