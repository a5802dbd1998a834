//! Where a limiter's calls go, until the next `fork` or change of settings.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use pyo3::prelude::*;
use smallvec::SmallVec;

use super::decision::Decision;
use super::state::{PyPlace, PyTable};
use crate::algorithm::Verdict;
use crate::engine::Place;
use crate::store::{Count, Tally, process};

#[pyclass(frozen, module = "tidegate._native")]
pub struct Route {
    /// The `process::epoch` that it is good for.
    pub epoch: AtomicU64,
    /// One for each member.
    pub places: SmallVec<[Py<PyPlace>; 1]>,
    /// A copy of the only place, if it is on this host.
    pub sole: Option<Place>,
    pub tally: Tally,
    /// None if every place is on this host.
    #[pyo3(get)]
    pub runner: Option<Py<PyAny>>,
    #[pyo3(get)]
    clock: Option<Py<PyAny>>,
    /// Whether other processes can change the state.
    #[pyo3(get)]
    shared: bool,
}

/// As much of a verdict as is counted.
#[derive(Clone, Copy)]
pub struct Brief {
    pub allowed: bool,
    pub degraded: bool,
}

impl Brief {
    #[inline(always)]
    pub fn of(verdict: &Verdict) -> Self {
        Self {
            allowed: verdict.allowed(),
            degraded: verdict.degraded,
        }
    }

    #[inline(always)]
    pub fn of_all(verdicts: &[Verdict]) -> Self {
        Self {
            allowed: verdicts.iter().all(Verdict::allowed),
            degraded: verdicts.iter().any(|verdict| verdict.degraded),
        }
    }
}

impl Route {
    #[inline(always)]
    pub fn place(&self, member: usize) -> &Place {
        &self.places[member].get().local
    }

    #[inline(always)]
    pub fn count(&self, outcome: Brief) {
        self.tally.add(
            if outcome.allowed {
                Count::Allowed
            } else {
                Count::Refused
            },
            1,
        );
        if outcome.degraded {
            self.tally.add(Count::Degraded, 1);
        }
    }

    pub fn count_many(&self, outcomes: &[Brief]) {
        let allowed = outcomes.iter().filter(|outcome| outcome.allowed).count();
        let degraded = outcomes.iter().filter(|outcome| outcome.degraded).count();
        self.tally.add(Count::Allowed, allowed as u64);
        self.tally
            .add(Count::Refused, (outcomes.len() - allowed) as u64);
        self.tally.add(Count::Degraded, degraded as u64);
    }
}

#[pymethods]
impl Route {
    #[new]
    fn new(
        places: Vec<Py<PyPlace>>,
        tally: &PyTable,
        runner: Option<Py<PyAny>>,
        clock: Option<Py<PyAny>>,
        shared: bool,
    ) -> Self {
        Self {
            epoch: AtomicU64::new(0),
            sole: match (&places[..], &runner) {
                ([place], None) => Some(place.get().local.clone()),
                _ => None,
            },
            places: places.into_iter().collect(),
            tally: Tally::of(Arc::clone(&tally.0)),
            runner,
            clock,
            shared,
        }
    }

    #[getter]
    fn places(&self) -> Vec<&Py<PyPlace>> {
        self.places.iter().collect()
    }

    /// Counts a finished call, and returns its one decision.
    #[pyo3(signature = (decisions, waited=false, /))]
    pub fn conclude(
        &self,
        decisions: Vec<Bound<'_, Decision>>,
        waited: bool,
    ) -> PyResult<Decision> {
        let decision = Decision::_tightest(decisions)?;
        self.count(Brief::of(&decision.verdict));
        self.tally.add(Count::Waited, waited.into());
        Ok(decision)
    }

    fn counts(&self) -> (u64, u64, u64, u64) {
        use Count::{Allowed, Degraded, Refused, Waited};
        [Allowed, Refused, Waited, Degraded]
            .map(|count| self.tally.total(count))
            .into()
    }
}

/// Makes every limiter look up its state again at its next call.
#[pyfunction]
pub fn rebind_all() {
    process::next_epoch();
}
