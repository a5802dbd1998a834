//! The budgets that a limiter's calls go to, until the next `fork` or change of settings.

use std::sync::Arc;

use pyo3::prelude::*;
use smallvec::SmallVec;

use super::state::{PyBudget, PyTable};
use crate::algorithm::Verdict;
use crate::engine::Budget;
use crate::store::{Count, Table, process};

#[pyclass(frozen, module = "tidegate._native")]
pub struct Binding {
    /// One for each member.
    pub budgets: SmallVec<[Py<PyBudget>; 1]>,
    /// Where its calls are counted.
    pub tally: Arc<Table>,
    /// Whether every budget is on this host.
    pub is_local: bool,
    #[pyo3(get)]
    clock: Option<Py<PyAny>>,
    /// Whether other processes can change the state.
    #[pyo3(get)]
    shared: bool,
}

impl Binding {
    #[inline(always)]
    pub fn budget(&self, member: usize) -> &Budget {
        &self.budgets[member].get().local
    }

    #[inline(always)]
    pub fn count(&self, verdict: &Verdict) {
        let count = match verdict.allowed() {
            true => Count::Allowed,
            false => Count::Refused,
        };
        self.tally.count(count, 1);
        if verdict.degraded {
            self.tally.count(Count::Degraded, 1);
        }
    }
}

#[pymethods]
impl Binding {
    #[new]
    fn new(
        budgets: Vec<Py<PyBudget>>,
        tally: &PyTable,
        clock: Option<Py<PyAny>>,
        shared: bool,
    ) -> Self {
        Self {
            is_local: budgets.iter().all(|budget| budget.get().store.is_none()),
            budgets: budgets.into_iter().collect(),
            tally: Arc::clone(&tally.0),
            clock,
            shared,
        }
    }

    #[getter]
    fn budgets(&self) -> Vec<&Py<PyBudget>> {
        self.budgets.iter().collect()
    }

    fn counts(&self) -> (u64, u64, u64, u64) {
        self.tally.totals().into()
    }
}

/// Makes every limiter look up its state again at its next call.
#[pyfunction]
pub fn rebind_all() {
    process::next_epoch();
}
