//! What `hold` returns: a request, and once it is granted, what is needed to undo it.

use parking_lot::Mutex;
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;

use super::arguments::Given;
use super::calls::{decide_alone, sole_place};
use super::decision::Decision;
use super::limiter::{Core, route_of};
use super::package::Import;
use super::parts::{Op, Part};
use super::request::{
    Argument, Item, Receipts, Request, Shares, Verdicts, for_each_cost, take_at_once, tightest,
};
use super::route::{Brief, Route};
use crate::algorithm::FOREVER;
use crate::wait::queue;

const WAITING_HALF: &str = "tidegate._grants";

/// Permits that could not be given back without waiting.
pub type Unfinished<'py> = Option<(Py<Route>, Vec<Part<'py>>)>;

/// A spend for a `with` or `async with` block.
#[pyclass(frozen, module = "tidegate")]
pub struct Grant {
    limiter: Py<Core>,
    request: Request,
    timeout: u64,
    longest_turn: u64,
    /// Never locked across a call into Python or the store.
    spend: Mutex<Option<Spend>>,
}

struct Spend {
    /// Kept so that permits go back where they came from, even after `configure`.
    route: Py<Route>,
    decision: Decision,
    receipts: Receipts,
    holds_permits: bool,
    settled: bool,
}

pub fn wait(grant: &Bound<'_, Grant>) -> PyResult<()> {
    static WAIT: Import = Import::new(WAITING_HALF, "wait");
    WAIT.call(grant.py(), (grant,)).map(drop)
}

pub fn let_go<'a, 'py>(
    py: Python<'py>,
    route: &Py<Route>,
    items: impl Iterator<Item = (&'a Item, Option<u64>)>,
) -> Unfinished<'py> {
    let mut left = Vec::new();
    for (item, receipt) in items {
        if !item.let_go(route.get(), receipt) {
            left.push(item.part(py, route.get(), item.cost, receipt.unwrap_or(0)));
        }
    }
    (!left.is_empty()).then(|| (route.clone_ref(py), left))
}

#[inline(always)]
pub fn finish_leaving(py: Python<'_>, unfinished: Unfinished<'_>) -> PyResult<()> {
    static LEAVE: Import = Import::new(WAITING_HALF, "leave");
    unfinished.map_or(Ok(()), |call| LEAVE.call(py, call).map(drop))
}

fn not_granted() -> PyErr {
    PyRuntimeError::new_err("nothing is granted yet: use hold() in a with or async with statement")
}

impl Grant {
    pub fn new<'py>(
        limiter: &Bound<'py, Core>,
        key: Argument,
        cost: Argument,
        timeout: u64,
        longest_turn: u64,
    ) -> PyResult<Bound<'py, Self>> {
        let request = Request::new(Op::Take, &limiter.get().members, key, cost)?;
        Self::build(limiter, request, timeout, longest_turn, None)
    }

    #[inline(always)]
    fn build<'py>(
        limiter: &Bound<'py, Core>,
        request: Request,
        timeout: u64,
        longest_turn: u64,
        spend: Option<Spend>,
    ) -> PyResult<Bound<'py, Self>> {
        let grant = Self {
            limiter: limiter.clone().unbind(),
            request,
            timeout,
            longest_turn,
            spend: Mutex::new(spend),
        };
        Bound::new(limiter.py(), grant)
    }

    /// For `with limiter:`.
    pub fn entered<'py>(limiter: &Bound<'py, Core>) -> PyResult<Bound<'py, Self>> {
        let (py, route) = (limiter.py(), route_of(limiter)?);
        if let Some(place) = sole_place(limiter, route.get()).filter(|_| !queue::anyone_waits())
            && let verdict = decide_alone::<true>(place, None, None, true, 0)?
            && verdict.allowed()
        {
            route.get().count(Brief::of(&verdict));
            let spend = Spend {
                route: route.clone_ref(py),
                decision: Decision::new(&place.policy, verdict),
                receipts: Receipts::from_buf_and_len([verdict.receipt, 0], 1),
                holds_permits: limiter.get().holds_permits,
                settled: false,
            };
            return Self::build(limiter, Request::keyless(), FOREVER, FOREVER, Some(spend));
        }
        Self::__enter__(&Self::new(limiter, None, None, FOREVER, FOREVER)?)
    }

    /// A second entry before the first has left would lose track of the first one's permits.
    #[inline(always)]
    fn record(
        &self,
        py: Python<'_>,
        route: &Py<Route>,
        decision: Decision,
        receipts: Receipts,
    ) -> PyResult<()> {
        let mut spend = self.spend.lock();
        if spend.as_ref().is_some_and(|spend| spend.holds_permits) {
            drop(spend);
            finish_leaving(py, self.let_go(py, route, &receipts))?;
            return Err(PyRuntimeError::new_err(
                "this grant is in use: call hold() once for each block",
            ));
        }
        let earlier = spend.replace(Spend {
            route: route.clone_ref(py),
            decision,
            receipts,
            holds_permits: self.limiter.get().holds_permits,
            settled: false,
        });
        drop(spend);
        drop(earlier);
        Ok(())
    }

    fn let_go<'py>(&self, py: Python<'py>, route: &Py<Route>, receipts: &[u64]) -> Unfinished<'py> {
        let_go(
            py,
            route,
            self.request
                .0
                .iter()
                .zip(receipts.iter().copied().map(Some)),
        )
    }
}

#[pymethods]
impl Grant {
    /// The decision that granted it.
    #[getter]
    fn decision(&self) -> PyResult<Decision> {
        let decision = self.spend.lock().as_ref().map(|spend| spend.decision);
        decision.ok_or_else(not_granted)
    }

    /// Correct this grant's spend to the true cost, once. Expired units give nothing back.
    fn settle(this: &Bound<'_, Self>, cost: &Bound<'_, PyAny>) -> PyResult<()> {
        static SETTLE: Import = Import::new(WAITING_HALF, "settle");
        SETTLE.call(this.py(), (this, cost)).map(drop)
    }

    /// `settle` as a coroutine.
    fn settle_async<'py>(
        this: &Bound<'py, Self>,
        cost: &Bound<'py, PyAny>,
    ) -> PyResult<Bound<'py, PyAny>> {
        static SETTLE: Import = Import::new(WAITING_HALF, "settle_async");
        SETTLE.call(this.py(), (this, cost))
    }

    fn __enter__<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, Self>> {
        if !this.get()._try(this.py())? {
            wait(this)?;
        }
        Ok(this.clone())
    }

    #[pyo3(signature = (_kind, _error, _traceback, /))]
    fn __exit__(
        &self,
        py: Python<'_>,
        _kind: Given,
        _error: Given,
        _traceback: Given,
    ) -> PyResult<()> {
        finish_leaving(py, self._leave(py))
    }

    fn __aenter__<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        static ENTER: Import = Import::new(WAITING_HALF, "enter_async");
        ENTER.call(this.py(), (this,))
    }

    #[pyo3(signature = (_kind, _error, _traceback, /))]
    fn __aexit__<'py>(
        this: &Bound<'py, Self>,
        _kind: Given,
        _error: Given,
        _traceback: Given,
    ) -> PyResult<Bound<'py, PyAny>> {
        static LEAVE: Import = Import::new(WAITING_HALF, "leave_async");
        LEAVE.call(this.py(), (this,))
    }

    /// Takes the spend if that needs no waiting.
    fn _try(&self, py: Python<'_>) -> PyResult<bool> {
        let route = route_of(self.limiter.bind(py))?;
        let (mut shares, mut verdicts) = (Shares::new(), Verdicts::new());
        for item in &self.request.0 {
            shares.push(item.share(route.get()));
        }
        if !take_at_once::<true>(route.get(), &shares, &mut verdicts) {
            return Ok(false);
        }
        let receipts = verdicts.iter().map(|verdict| verdict.receipt).collect();
        self.record(py, route, tightest(&shares, &verdicts), receipts)?;
        Ok(true)
    }

    /// (route, parts, timeout, longest turn)
    fn _request<'py>(&self, py: Python<'py>) -> PyResult<(Py<Route>, Vec<Part<'py>>, u64, u64)> {
        let route = route_of(self.limiter.bind(py))?;
        let parts = self.request.parts(py, route.get());
        Ok((route.clone_ref(py), parts, self.timeout, self.longest_turn))
    }

    /// Records a spend that Python waited for.
    #[pyo3(signature = (route, decisions, /))]
    fn _fill(
        &self,
        py: Python<'_>,
        route: Py<Route>,
        decisions: Vec<Bound<'_, Decision>>,
    ) -> PyResult<()> {
        let receipts = decisions
            .iter()
            .map(|decision| decision.get().verdict.receipt)
            .collect();
        self.record(py, &route, Decision::_tightest(decisions)?, receipts)
    }

    /// Gives back the permits, once, and returns any that Python must see to.
    fn _leave<'py>(&self, py: Python<'py>) -> Unfinished<'py> {
        if !self.limiter.get().holds_permits {
            return None;
        }
        let (route, receipts) = {
            let mut spend = self.spend.lock();
            let spend = spend.as_mut().filter(|spend| spend.holds_permits)?;
            spend.holds_permits = false;
            (
                spend.route.clone_ref(py),
                Receipts::from_slice(&spend.receipts),
            )
        };
        self.let_go(py, &route, &receipts)
    }

    /// Marks the grant settled. Returns its route, the parts to revoke and the parts to charge.
    #[pyo3(signature = (cost, /))]
    fn _settlement<'py>(
        &self,
        cost: &Bound<'py, PyAny>,
    ) -> PyResult<(Py<Route>, Vec<Part<'py>>, Vec<Part<'py>>)> {
        let (py, members) = (cost.py(), &self.limiter.get().members);
        let mut true_costs = Vec::new();
        for_each_cost(Op::Charge, members, Some(cost), |member, cost| {
            true_costs.push((member, cost));
            Ok(())
        })?;
        let (route, receipts) = {
            let mut spend = self.spend.lock();
            let spend = spend.as_mut().ok_or_else(not_granted)?;
            if std::mem::replace(&mut spend.settled, true) {
                return Err(PyRuntimeError::new_err("this grant is already settled"));
            }
            (spend.route.clone_ref(py), spend.receipts.clone())
        };
        let (mut overpaid, mut underpaid) = (Vec::new(), Vec::new());
        for ((member, cost), item) in true_costs
            .into_iter()
            .map(|paid| (paid, &self.request.0[paid.0]))
        {
            if cost > item.cost {
                underpaid.push(item.part(py, route.get(), cost - item.cost, 0));
            } else if cost < item.cost && !members[member].policy().paces() {
                overpaid.push(item.part(py, route.get(), item.cost - cost, receipts[member]));
            }
        }
        Ok((route, overpaid, underpaid))
    }
}
