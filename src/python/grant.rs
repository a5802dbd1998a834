//! What `hold` returns: a demand, and once it is granted, what is needed to undo it.

use std::time::Instant;

use parking_lot::Mutex;
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use pyo3::types::{PyList, PyType};

use super::arguments::{Given, Patience};
use super::awaitable::awaitable_for;
use super::binding::Binding;
use super::call::{Call, Parts, hand_over};
use super::counting::Keys;
use super::decide::{refuse_at_once, take_at_once};
use super::decision::Decision;
use super::demand::{Argument, Claims, Demand, Demands, Receipts, for_each_cost};
use super::hooks::{self, Caller};
use super::limiter::{Core, bond_of};
use super::permits::give_back;
use super::waiting::announce;
use crate::algorithm::Op;

/// A spend for a `with` or `async with` block.
#[pyclass(frozen, module = "tidegate")]
pub struct Grant {
    limiter: Py<Core>,
    demands: Demands,
    #[pyo3(get, name = "_patience")]
    patience: Patience,
    /// Where its keys came from, until it is decided. A request that holds it would never be freed.
    origin: Option<Mutex<Option<Py<PyAny>>>>,
    /// Never locked across a call into Python or the store.
    spend: Mutex<Option<Spend>>,
}

struct Spend {
    /// Kept so that permits go back where they came from, even after `configure`.
    binding: Py<Binding>,
    decision: Decision,
    receipts: Receipts,
    holds_permits: bool,
    settled: bool,
    has_waited: bool,
    /// When the call was made that waited for it, if one did.
    made: Option<Instant>,
}

fn not_granted() -> PyErr {
    PyRuntimeError::new_err("nothing is granted yet: use hold() in a with or async with statement")
}

/// Sends changes down the slow path, if there are any.
#[inline(always)]
fn change(
    py: Python<'_>,
    calls: impl IntoIterator<Item = Call, IntoIter: ExactSizeIterator>,
) -> PyResult<()> {
    let calls = calls.into_iter();
    match calls.len() {
        0 => Ok(()),
        _ => hand_over(py, calls, Caller::Blocks).map(drop),
    }
}

impl Grant {
    #[inline(always)]
    pub fn new<'py>(
        limiter: &Bound<'py, Core>,
        key: Argument,
        cost: Argument,
        patience: Patience,
    ) -> PyResult<Bound<'py, Self>> {
        Self::from_origin(limiter, (key, cost), patience, None)
    }

    #[inline(always)]
    pub fn from_origin<'py>(
        limiter: &Bound<'py, Core>,
        (key, cost): (Argument, Argument),
        patience: Patience,
        origin: Option<Py<PyAny>>,
    ) -> PyResult<Bound<'py, Self>> {
        let demands = Demands::new(Op::Take, &limiter.get().members, key, cost)?;
        Self::of(limiter, demands, patience, origin)
    }

    #[inline(always)]
    pub fn of<'py>(
        limiter: &Bound<'py, Core>,
        demands: Demands,
        patience: Patience,
        origin: Option<Py<PyAny>>,
    ) -> PyResult<Bound<'py, Self>> {
        let grant = Self {
            origin: origin.map(|it| Mutex::new(Some(it))),
            limiter: limiter.clone().unbind(),
            demands,
            patience,
            spend: Mutex::new(None),
        };
        Bound::new(limiter.py(), grant)
    }

    fn origin(&self, py: Python<'_>) -> Option<Py<PyAny>> {
        self.origin
            .as_ref()?
            .lock()
            .as_ref()
            .map(|it| it.clone_ref(py))
    }

    /// The address of the binding that it was granted on.
    #[inline(always)]
    pub fn source(&self) -> usize {
        (self.spend.lock().as_ref()).map_or(0, |spend| spend.binding.as_ptr().addr())
    }

    #[inline(always)]
    fn claims<'a>(&self, binding: &'a Binding, claims: &mut Claims<'a>) {
        for demand in &self.demands.0 {
            claims.push(demand.claim(binding));
        }
    }

    /// Takes the spend if that needs no waiting.
    #[inline(always)]
    fn take(&self, py: Python<'_>, binding: &Py<Binding>) -> PyResult<Option<Decision>> {
        let (mut claims, mut receipts) = (Claims::new(), Receipts::new());
        self.claims(binding.get(), &mut claims);
        let origin = self.origin.as_ref().and_then(|it| it.lock().take());
        let keys = || Keys::Kept(&self.demands, origin.as_ref().map(|it| it.bind(py)));
        match take_at_once::<true>(
            binding.get(),
            (&claims, keys),
            &self.patience,
            Some(&mut receipts),
        ) {
            Some(decision) => self
                .record(py, binding, decision, receipts)
                .map(|()| Some(decision)),
            None => {
                if let Some(kept) = &self.origin {
                    *kept.lock() = origin;
                }
                Ok(None)
            }
        }
    }

    /// A second entry before the first has left would lose track of the first one's permits.
    #[inline(always)]
    fn record(
        &self,
        py: Python<'_>,
        binding: &Py<Binding>,
        decision: Decision,
        receipts: Receipts,
    ) -> PyResult<()> {
        let mut spend = self.spend.lock();
        if spend.as_ref().is_some_and(|spend| spend.holds_permits) {
            drop(spend);
            change(py, self.let_go(py, binding, &receipts)?)?;
            return Err(PyRuntimeError::new_err(
                "this grant is in use: call hold() once for each block",
            ));
        }
        let earlier = spend.replace(Spend {
            binding: binding.clone_ref(py),
            decision,
            receipts,
            holds_permits: self.limiter.get().holds_permits,
            settled: false,
            has_waited: false,
            made: None,
        });
        drop(spend);
        drop(earlier);
        Ok(())
    }

    /// Gives back permits here and now, and returns the call for what must wait.
    #[inline(always)]
    fn let_go(
        &self,
        py: Python<'_>,
        binding: &Py<Binding>,
        receipts: &[u64],
    ) -> PyResult<Option<Call>> {
        let mut left = Parts::new();
        for (demand, receipt) in self.demands.0.iter().zip(receipts) {
            let budget = binding.get().budgets[demand.member].get();
            if !budget.local.policy.traits().holds_permits {
                continue;
            }
            if budget.leasing.is_some() {
                give_back(
                    py,
                    demand.part(py, binding.get(), demand.cost, *receipt)?.get(),
                )?;
                if demand.cost > 0 {
                    left.push(demand.part(py, binding.get(), 0, 0)?);
                }
                continue;
            }
            let claim = demand.claim(binding.get());
            match budget
                .local
                .give_back(claim.hash, claim.cost, Some(*receipt))
                .is_ok()
            {
                true => announce(&claim),
                false => left.push(demand.part(py, binding.get(), demand.cost, *receipt)?),
            }
        }
        Ok((!left.is_empty()).then(|| Call::new(py, binding, Op::Revoke, left, 0)))
    }

    /// For one that was not granted on the spot: its refusal if it may not wait, or else itself.
    fn unmet<'py>(this: &Bound<'py, Self>, binding: &Binding) -> PyResult<Bound<'py, PyAny>> {
        let mut claims = Claims::new();
        this.get().claims(binding, &mut claims);
        let origin = this.get().origin(this.py());
        let keys = Keys::Kept(
            &this.get().demands,
            origin.as_ref().map(|it| it.bind(this.py())),
        );
        match refuse_at_once(binding, &claims, &this.get().patience, keys) {
            Some(refusal) => refusal.into_bound_py_any(this.py()),
            None => Ok(this.clone().into_any()),
        }
    }

    pub fn demands(&self) -> &[Demand] {
        &self.demands.0
    }

    /// The binding that it was granted on, and each member's receipt.
    pub fn receipts(&self, py: Python<'_>) -> PyResult<(Py<Binding>, Receipts)> {
        let spent = |spend: &Spend| {
            (
                spend.binding.clone_ref(py),
                Receipts::from(&spend.receipts[..]),
            )
        };
        self.spend
            .lock()
            .as_ref()
            .map(spent)
            .ok_or_else(not_granted)
    }

    /// Takes over the spends of a `TAKE` on some of its members, in place of its own on those.
    pub fn renew(&self, call: &Call, decisions: &Bound<'_, PyList>) -> PyResult<()> {
        let (binding, mut receipts) = self.receipts(decisions.py())?;
        for (part, decision) in call.parts.iter().zip(decisions) {
            if let Some(at) =
                (binding.get().budgets.iter()).position(|it| it.is(&part.get().budget))
            {
                receipts[at] = decision.cast::<Decision>()?.get().verdict.receipt;
            }
        }
        if let Some(spend) = self.spend.lock().as_mut() {
            spend.receipts = receipts;
        }
        Ok(())
    }

    #[inline(always)]
    pub fn enter(this: &Bound<'_, Self>) -> PyResult<()> {
        let grant = this.get();
        if grant
            .take(this.py(), &bond_of(grant.limiter.bind(this.py()))?.binding)?
            .is_none()
        {
            hooks::slow_path(this, Caller::Blocks)?;
        }
        Ok(())
    }

    /// Tells a limit that learns from timeouts of the error that ends the block.
    #[inline(always)]
    pub fn note_error(&self, kind: Given) {
        if let Some(kind) = kind.get().filter(|it| !it.is_none()) {
            self._note_error(kind);
        }
    }

    #[inline(always)]
    pub fn exit(&self, py: Python<'_>) -> PyResult<()> {
        change(py, self._leave(py)?)
    }
}

#[pymethods]
impl Grant {
    /// The decision that granted it.
    #[getter]
    pub fn decision(&self) -> PyResult<Decision> {
        let decision = self.spend.lock().as_ref().map(|spend| spend.decision);
        decision.ok_or_else(not_granted)
    }

    /// Libraries' timeouts have no base in common, but their names say what they are.
    #[pyo3(signature = (kind, /))]
    fn _note_error(&self, kind: &Bound<'_, PyAny>) {
        let is_timeout = |it: Bound<'_, PyAny>| {
            let name = it.cast::<PyType>().ok().and_then(|it| it.name().ok());
            name.is_some_and(|name| {
                ["Timeout", "TimedOut", "DeadlineExceeded"]
                    .iter()
                    .any(|it| name.to_string_lossy().contains(it))
            })
        };
        let binding = (self.spend.lock().as_ref()).map(|it| it.binding.clone_ref(kind.py()));
        for (binding, demand) in binding
            .iter()
            .flat_map(|it| self.demands.0.iter().map(move |own| (it, own)))
        {
            if let Some(adaptive) = &binding.get().budget(demand.member).adaptive
                && kind
                    .cast::<PyType>()
                    .is_ok_and(|it| it.mro().iter().any(is_timeout))
            {
                let claim = demand.claim(binding.get());
                adaptive.note_timeout(claim.budget, claim.hash);
            }
        }
    }

    #[getter]
    fn _has_waited(&self) -> bool {
        (self.spend.lock().as_ref()).is_some_and(|spend| spend.has_waited)
    }

    #[getter]
    fn _is_held(&self) -> bool {
        (self.spend.lock().as_ref()).is_some_and(|spend| spend.holds_permits)
    }

    /// Correct this grant's spend to the true cost, once. Expired units give nothing back.
    fn settle(&self, cost: &Bound<'_, PyAny>) -> PyResult<()> {
        let mut calls = self._settlement(cost)?;
        if calls.iter().all(Call::can_run_here) {
            calls
                .drain(..)
                .try_for_each(|call| call.run_here(cost.py()).map(drop))?;
        }
        change(cost.py(), calls)
    }

    /// `settle` as a coroutine.
    fn settle_async<'py>(&self, cost: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        hand_over(cost.py(), self._settlement(cost)?, Caller::Awaits)
    }

    fn __enter__<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, Self>> {
        Self::enter(this).map(|()| this.clone())
    }

    #[pyo3(signature = (kind, _error, _traceback, /))]
    fn __exit__(
        &self,
        py: Python<'_>,
        kind: Given,
        _error: Given,
        _traceback: Given,
    ) -> PyResult<()> {
        self.note_error(kind);
        self.exit(py)
    }

    fn __aenter__<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        hooks::slow_path(this, Caller::Awaits)
    }

    #[pyo3(signature = (kind, _error, _traceback, /))]
    fn __aexit__<'py>(
        &self,
        py: Python<'py>,
        kind: Given,
        _error: Given,
        _traceback: Given,
    ) -> PyResult<Bound<'py, PyAny>> {
        self.note_error(kind);
        awaitable_for(py, self._leave(py)?)
    }

    /// As `begin_acquire`.
    pub fn _try<'py>(this: &Bound<'py, Self>) -> PyResult<Option<Bound<'py, PyAny>>> {
        let (py, grant) = (this.py(), this.get());
        let bond = bond_of(grant.limiter.bind(py))?;
        match grant.take(py, &bond.binding)? {
            Some(passed) if passed.is_rehearsal() => passed.into_bound_py_any(py).map(Some),
            Some(_) => Ok(None),
            None => Self::unmet(this, bond.binding.get()).map(Some),
        }
    }

    /// The `TAKE` that would fill it.
    fn _call(&self, py: Python<'_>) -> PyResult<Call> {
        let bond = bond_of(self.limiter.bind(py))?;
        let mut call =
            (self.demands).call(py, &bond.binding, Op::Take, self.patience.longest_turn)?;
        call.origin = self.origin(py);
        Ok(call)
    }

    /// Takes over the spend of a call that Python waited with.
    #[pyo3(signature = (call, decisions, has_waited, /))]
    fn _fill(&self, call: &Call, decisions: &Bound<'_, PyList>, has_waited: bool) -> PyResult<()> {
        let receipt = |it: Bound<'_, PyAny>| Ok(it.cast::<Decision>()?.get().verdict.receipt);
        let receipts = decisions.iter().map(receipt).collect::<PyResult<_>>()?;
        let decision = Decision::tightest_in(decisions)?;
        let _origin = self.origin.as_ref().and_then(|it| it.lock().take());
        let _taken = std::mem::take(&mut *call.custody.lock());
        self.record(decisions.py(), &call.binding, decision, receipts)?;
        if let Some(spend) = self.spend.lock().as_mut() {
            (spend.made, spend.has_waited) = (Some(call.made), has_waited);
        }
        Ok(())
    }

    /// Gives back what that call has spent, whether or not it has filled the grant.
    #[pyo3(signature = (call, /))]
    fn _abandon(&self, py: Python<'_>, call: &Call) -> PyResult<()> {
        call.abandon(py);
        let is_its = (self.spend.lock().as_ref()).is_some_and(|it| it.made == Some(call.made));
        is_its.then(|| self._leave(py)).transpose().map(drop)
    }

    /// Gives back the permits, once, and returns the call for any that must wait.
    #[inline(always)]
    pub fn _leave(&self, py: Python<'_>) -> PyResult<Option<Call>> {
        if !self.limiter.get().holds_permits {
            return Ok(None);
        }
        let (binding, receipts) = match self.spend.lock().as_mut() {
            Some(spend) if spend.holds_permits => {
                spend.holds_permits = false;
                (
                    spend.binding.clone_ref(py),
                    Receipts::from(&spend.receipts[..]),
                )
            }
            _ => return Ok(None),
        };
        let left = self.let_go(py, &binding, &receipts);
        binding.drop_ref(py);
        left
    }

    /// The call that gives back all that can be of an unsettled spend, if there is any.
    fn _undoing(&self, py: Python<'_>) -> PyResult<Vec<Call>> {
        let can_refund = (self.limiter.get().members.iter()).any(|it| it.traits.can_refund);
        let is_open = self
            .spend
            .lock()
            .as_ref()
            .is_some_and(|spend| !spend.settled);
        match can_refund && is_open {
            true => self._settlement(&0.into_bound_py_any(py)?),
            false => Ok(Vec::new()),
        }
    }

    /// Marks the grant settled, and returns the `CHARGE` and the `REVOKE` that it takes, if any.
    #[pyo3(signature = (cost, /))]
    fn _settlement(&self, cost: &Bound<'_, PyAny>) -> PyResult<Vec<Call>> {
        let (py, members) = (cost.py(), &self.limiter.get().members);
        let mut true_costs = Vec::new();
        for_each_cost(Op::Charge, members, Some(cost), |member, cost| {
            true_costs.push((member, cost));
            Ok(())
        })?;
        let (binding, receipts) = {
            let mut spend = self.spend.lock();
            let spend = spend.as_mut().ok_or_else(not_granted)?;
            if std::mem::replace(&mut spend.settled, true) {
                return Err(PyRuntimeError::new_err("this grant is already settled"));
            }
            (spend.binding.clone_ref(py), spend.receipts.clone())
        };
        let (mut underpaid, mut overpaid) = (Parts::new(), Parts::new());
        for (member, cost) in true_costs {
            let paid = &self.demands.0[member];
            if cost > paid.cost {
                underpaid.push(paid.part(py, binding.get(), cost - paid.cost, 0)?);
            } else if cost < paid.cost && members[member].traits.can_refund {
                overpaid.push(paid.part(py, binding.get(), paid.cost - cost, receipts[member])?);
            }
        }
        let calls = [(Op::Charge, underpaid), (Op::Revoke, overpaid)].into_iter();
        let needed = calls.filter(|(_, parts)| !parts.is_empty());
        Ok(needed
            .map(|(op, parts)| Call::new(py, &binding, op, parts, 0))
            .collect())
    }
}
