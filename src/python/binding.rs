//! The budgets that a limiter's calls go to, until the next `fork` or change of settings.

use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::types::PyBytes;
use smallvec::SmallVec;

use super::call::{Call, Part, PyOp};
use super::counting::{Listed, listed};
use super::state::{PyBudget, PyTable};
use crate::engine::Budget;
use crate::store::{Table, process};

#[pyclass(frozen, module = "tidegate._native")]
pub struct Binding {
    /// One for each member.
    pub budgets: SmallVec<Py<PyBudget>, 1>,
    /// Where its calls are counted.
    pub tally: Arc<Table>,
    /// Where else they are, if it is an `AllOf`.
    pub listed: SmallVec<Listed, 2>,
    /// Whether every budget is on this host.
    #[pyo3(get)]
    pub is_local: bool,
    /// Whether every budget is on another, with a stock on this one.
    pub has_stock: bool,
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
        let is_all_of = !Arc::ptr_eq(&tally.0, &budgets[0].get().local.table);
        Self {
            listed: listed(if is_all_of { &budgets } else { &[] }),
            is_local: budgets.iter().all(|budget| budget.get().store.is_none()),
            has_stock: budgets
                .iter()
                .all(|budget| budget.get().local.stock.is_some()),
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

    /// A call on every budget, with a key that is already encoded.
    #[pyo3(signature = (op, key, cost, nanos=0, /))]
    fn call(
        this: &Bound<'_, Self>,
        op: PyOp,
        key: &Bound<'_, PyBytes>,
        cost: u64,
        nanos: u64,
    ) -> PyResult<Call> {
        let py = this.py();
        let parts = this.get().budgets.iter().map(|budget| {
            let (budget, key) = (budget.clone_ref(py), key.clone().unbind());
            Py::new(
                py,
                Part {
                    budget,
                    key,
                    cost,
                    receipt: 0,
                },
            )
        });
        Ok(Call::new(
            py,
            this.as_unbound(),
            op.into(),
            parts.collect::<PyResult<_>>()?,
            nanos,
        ))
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
