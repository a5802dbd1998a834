//! What a paced client does with every answer.

use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyString, PyTuple};

use super::call::{Call, Parts};
use super::grant::Grant;
use crate::algorithm::Op;
use crate::engine::Allowance;
use crate::store::Clock;

/// One client's allowances, by member. They belong to the process, so a pickle has none.
#[pyclass(frozen, module = "tidegate._native")]
#[derive(Default)]
pub struct Arrivals(Mutex<Vec<Allowance>>);

#[pymethods]
impl Arrivals {
    #[new]
    fn new() -> Self {
        Self::default()
    }

    /// The calls that charge a grant's ceilings anew and then revoke its own spend of them.
    #[pyo3(signature = (grant, seconds, /))]
    fn calls_to_move(&self, py: Python<'_>, grant: &Grant, seconds: f64) -> PyResult<Vec<Call>> {
        let (binding, spends) = grant.spends(py)?;
        let mut allowances = self.0.lock();
        allowances.resize(spends.len(), Allowance::default());
        let is_moved = |(part, allowance): (&Py<_>, &mut Allowance)| {
            let super::call::Part { budget, cost, .. } = part.get();
            let budget = &budget.get().local;
            // `seconds` is real time, which a manual clock does not follow.
            let applies =
                budget.policy.traits().is_ceiling && matches!(budget.clock, Clock::System);
            (applies && *cost > 0 && allowance.pay(&budget.policy, *cost, seconds))
                .then(|| part.clone_ref(py))
        };
        let moved: Parts = spends
            .iter()
            .zip(&mut *allowances)
            .filter_map(is_moved)
            .collect();
        drop(allowances);
        let ops = [Op::Charge, Op::Revoke]
            .into_iter()
            .filter(|_| !moved.is_empty());
        let parts = || moved.iter().map(|part| part.clone_ref(py)).collect();
        Ok(ops
            .map(|op| Call::new(py, &binding, op, parts(), 0))
            .collect())
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> (Bound<'py, PyAny>, Bound<'py, PyTuple>) {
        (py.get_type::<Self>().into_any(), PyTuple::empty(py))
    }
}

fn with_bytes<R>(text: &Bound<'_, PyAny>, read: impl FnOnce(&[u8]) -> R) -> PyResult<R> {
    Ok(match text.is_instance_of::<PyBytes>() {
        true => read(text.cast::<PyBytes>()?.as_bytes()),
        false => read(text.cast::<PyString>()?.to_string_lossy().as_bytes()),
    })
}

/// A quick look at a response's header pairs. False means that none reports a spent quota.
#[pyfunction]
#[pyo3(signature = (headers, /))]
pub fn may_be_spent(headers: &Bound<'_, PyAny>) -> PyResult<bool> {
    for pair in headers.try_iter()? {
        let (name, value): (Bound<'_, PyAny>, Bound<'_, PyAny>) = pair?.extract()?;
        let is_spent = |name: &[u8]| {
            let is_quota = name.windows(5).any(|it| it.eq_ignore_ascii_case(b"limit"));
            let is_used_up =
                || with_bytes(&value, |value| matches!(value.first(), Some(b'0' | b'-')));
            PyResult::Ok(is_quota && (name.eq_ignore_ascii_case(b"ratelimit") || is_used_up()?))
        };
        if with_bytes(&name, is_spent)?? {
            return Ok(true);
        }
    }
    Ok(false)
}
