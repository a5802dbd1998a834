//! A call in the form that every store takes: an `Op` over parts.

use std::time::Instant;

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyList, PyTuple};
use smallvec::SmallVec;

use super::binding::Binding;
use super::decision::Decision;
use super::demand::{Claims, Verdicts};
use super::hooks::{self, Caller, StoreUnavailable};
use super::key::hash_encoded;
use super::state::PyBudget;
use super::waiting::announce;
use crate::algorithm::lua::{Terms, VERDICT_BYTES, read_verdict};
use crate::algorithm::{FOREVER, Op, Outcome, Policy, Verdict};
use crate::engine::{Claim, Release, decide_all};
use crate::store::{Clock, Count};

macro_rules! python_ops {
    ($($op:ident),*) => {
        #[pyclass(frozen, eq, from_py_object, name = "Op", module = "tidegate._native")]
        #[pyo3(rename_all = "UPPERCASE")]
        #[derive(Clone, Copy, PartialEq, Eq)]
        pub enum PyOp { $($op),* }

        impl From<PyOp> for Op {
            fn from(op: PyOp) -> Self {
                match op { $(PyOp::$op => Self::$op),* }
            }
        }

        impl From<Op> for PyOp {
            fn from(op: Op) -> Self {
                match op { $(Op::$op => Self::$op),* }
            }
        }
    };
}

python_ops!(
    Peek, Take, Refund, Charge, Revoke, Pause, Reset, Unpause, Release
);

/// What a call asks of one budget.
#[pyclass(frozen, get_all, module = "tidegate._native")]
pub struct Part {
    pub budget: Py<PyBudget>,
    /// Encoded as in `key.rs`.
    pub key: Py<PyBytes>,
    pub cost: u64,
    /// What the spend returned, for `Revoke`. For permits, 0 means any that this process holds.
    pub receipt: u64,
}

#[pymethods]
impl Part {
    #[pyo3(signature = (cost, receipt=0))]
    fn costing(&self, py: Python<'_>, cost: u64, receipt: u64) -> Self {
        Self {
            budget: self.budget.clone_ref(py),
            key: self.key.clone_ref(py),
            cost,
            receipt,
        }
    }
}

pub type Parts = SmallVec<[Py<Part>; 2]>;

#[pyclass(frozen, module = "tidegate._native")]
pub struct Call {
    #[pyo3(get)]
    binding: Py<Binding>,
    op: Op,
    parts: Parts,
    /// The longest turn to accept, or the length of a pause.
    #[pyo3(get)]
    pub nanos: u64,
    /// Whether every part is on this host.
    #[pyo3(get)]
    is_local: bool,
    /// The remote store that has every part, if one does.
    #[pyo3(get)]
    store: Option<Py<PyAny>>,
    pub made: Instant,
}

/// Gives back `cost` permits if this process holds `required`, and otherwise raises.
#[inline(always)]
fn release(claim: &Claim, cost: u64, required: u64) -> PyResult<()> {
    match claim.budget.release(claim.hash, cost, required)? {
        Release::Done => Ok(()),
        Release::NotHeld => Err(PyRuntimeError::new_err(format!(
            "cannot release {required}: this process does not hold that many permits for the key"
        ))),
    }
}

/// Gives back the permits of every claim, or raises and gives back none.
#[inline(always)]
pub fn release_all(claims: &[Claim]) -> PyResult<()> {
    if claims.len() > 1 {
        (claims.iter()).try_for_each(|claim| release(claim, 0, claim.cost))?;
    }
    claims
        .iter()
        .try_for_each(|claim| release(claim, claim.cost, claim.cost).inspect(|()| announce(claim)))
}

/// The slow path for calls that could not be finished here.
pub fn hand_over<'py>(
    py: Python<'py>,
    calls: impl IntoIterator<Item = Call, IntoIter: ExactSizeIterator>,
    caller: Caller,
) -> PyResult<Bound<'py, PyAny>> {
    hooks::slow_path(PyList::new(py, calls)?.as_any(), caller)
}

impl Call {
    pub fn new(py: Python<'_>, binding: &Py<Binding>, op: Op, parts: Parts, nanos: u64) -> Self {
        let stores = || (parts.iter()).map(|part| part.get().budget.get().store.as_ref());
        let first = stores().next().flatten();
        let is_first = |store: Option<&Py<PyAny>>| store.map(Py::as_ptr) == first.map(Py::as_ptr);
        let has_one_home = stores().all(is_first);
        Self {
            binding: binding.clone_ref(py),
            is_local: has_one_home && first.is_none(),
            store: (first.filter(|_| has_one_home)).map(|store| store.clone_ref(py)),
            op,
            parts,
            nanos,
            made: Instant::now(),
        }
    }

    pub fn claims(&self, py: Python<'_>) -> Claims<'_> {
        let claims = self.parts.iter().map(Py::get).map(|part| {
            let (budget, cost) = (&part.budget.get().local, part.cost);
            let hash = hash_encoded(&budget.table, part.key.as_bytes(py));
            Claim { budget, hash, cost }
        });
        claims.collect()
    }

    fn policies(&self) -> impl Iterator<Item = &Policy> {
        (self.parts.iter()).map(|part| &part.get().budget.get().local.policy)
    }

    pub fn decisions(&self, verdicts: impl IntoIterator<Item = Verdict>) -> Vec<Decision> {
        let decision = |(policy, verdict)| Decision::new(policy, verdict);
        self.policies().zip(verdicts).map(decision).collect()
    }

    pub fn can_run_here(&self) -> bool {
        self.is_local
    }
}

#[pymethods]
impl Call {
    #[getter]
    fn op(&self) -> PyOp {
        self.op.into()
    }

    /// Whether it is a `PEEK` or a `TAKE`, which get a decision for each part.
    #[getter]
    fn decides(&self) -> bool {
        matches!(self.op, Op::Peek | Op::Take)
    }

    #[getter]
    pub fn takes(&self) -> bool {
        self.op == Op::Take
    }

    #[getter]
    fn holds_permits(&self) -> bool {
        self.policies().any(|policy| policy.traits().holds_permits)
    }

    #[getter]
    fn parts<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, &self.parts)
    }

    #[pyo3(signature = (op=None, parts=None, nanos=None))]
    fn replace(
        &self,
        py: Python<'_>,
        op: Option<PyOp>,
        parts: Option<Vec<Py<Part>>>,
        nanos: Option<u64>,
    ) -> Self {
        let own = || self.parts.iter().map(|part| part.clone_ref(py)).collect();
        let (op, parts) = (
            op.map_or(self.op, Op::from),
            parts.map_or_else(own, Parts::from),
        );
        Self::new(py, &self.binding, op, parts, nanos.unwrap_or(self.nanos))
    }

    /// Carries it out on this host's tables, which for a remote part stand in for the store.
    pub fn run_here(&self, py: Python<'_>) -> PyResult<Vec<Decision>> {
        let claims = self.claims(py);
        for (claim, part) in claims.iter().zip(&self.parts) {
            let Claim { budget, hash, cost } = *claim;
            let receipt = part.get().receipt;
            match self.op {
                Op::Peek | Op::Take => {
                    let mut verdicts = Verdicts::from_elem(Verdict::default(), claims.len());
                    decide_all::<true>(&claims, self.takes(), self.nanos, &mut verdicts);
                    return Ok(self.decisions(verdicts));
                }
                Op::Release => return release_all(&claims).map(|()| Vec::new()),
                Op::Charge => budget.charge(hash, cost)?,
                Op::Pause => budget.pause(hash, self.nanos)?,
                Op::Refund => budget.give_back(hash, cost, None)?,
                Op::Revoke if receipt == 0 && budget.policy.traits().holds_permits => {
                    budget.give_back(hash, cost, None)?;
                }
                Op::Revoke => budget.give_back(hash, cost, Some(receipt))?,
                Op::Reset => budget.reset(hash)?,
                Op::Unpause => budget.unpause(hash)?,
            }
            if !matches!(self.op, Op::Charge | Op::Pause) {
                announce(claim);
            }
        }
        Ok(Vec::new())
    }

    /// Decisions that need no state. Cost 0 passes, and a cost over the limit never does.
    #[pyo3(signature = (allow, retry_nanos, /))]
    fn decide_by_rule(&self, allow: bool, retry_nanos: u64) -> Vec<Decision> {
        let verdicts = (self.policies().zip(&self.parts)).map(|(policy, part)| {
            let cost = part.get().cost;
            let (outcome, remaining, retry, reset) = match policy.limit().checked_sub(cost) {
                None => (Outcome::Final, 0, FOREVER, 0),
                Some(left) if allow || cost == 0 => (Outcome::Allowed, left, 0, 0),
                Some(_) => (Outcome::Busy, 0, retry_nanos, retry_nanos),
            };
            Verdict {
                outcome,
                remaining,
                retry,
                reset,
                ..Verdict::default()
            }
        });
        self.decisions(verdicts)
    }

    /// Has the stand-ins follow the store's decisions, so that an outage starts from them.
    #[pyo3(signature = (decisions, /))]
    fn mirror(&self, decisions: &Bound<'_, PyList>) -> PyResult<()> {
        for (claim, decision) in self.claims(decisions.py()).iter().zip(decisions) {
            let verdict = &decision.cast::<Decision>()?.get().verdict;
            _ = claim.budget.mirror(claim.hash, verdict, claim.cost);
        }
        Ok(())
    }

    /// Tells this host's waiters that units may have come back on another host.
    fn wake_waiters(&self, py: Python<'_>) {
        self.claims(py).iter().for_each(announce);
    }

    /// The call's one decision, which for a `TAKE` is counted.
    #[pyo3(signature = (decisions, waited=false, /))]
    fn conclude(&self, decisions: &Bound<'_, PyList>, waited: bool) -> PyResult<Decision> {
        let (binding, decision) = (self.binding.get(), Decision::tightest_in(decisions)?);
        if self.takes() && binding.tally.is_own() {
            binding.count(&decision.verdict);
            binding.tally.count(Count::Waited, waited.into());
        }
        Ok(decision)
    }

    /// The number of each part's Lua twin.
    fn lua_numbers<'py>(&self, py: Python<'py>) -> Bound<'py, PyBytes> {
        let numbers = self.policies().map(|policy| policy.traits().lua.1);
        PyBytes::new(py, &numbers.collect::<SmallVec<[u8; 16]>>())
    }

    /// Each part's argument to a script.
    fn lua_terms<'py>(&self, py: Python<'py>) -> Vec<Bound<'py, PyBytes>> {
        let terms = self.parts.iter().map(Py::get).map(|part| {
            let budget = &part.budget.get().local;
            let now = matches!(budget.clock, Clock::Manual(_)).then(|| budget.clock.exact_now());
            let given = match self.op {
                Op::Revoke => part.receipt,
                _ => self.nanos,
            };
            PyBytes::new(
                py,
                &Terms::new(&budget.policy, self.op, now, part.cost, given).0,
            )
        });
        terms.collect()
    }

    /// The decisions that a script's reply starts with. `holder` is the receipt for permits.
    #[pyo3(signature = (reply, holder, /))]
    fn lua_decisions(&self, reply: &[u8], holder: u64) -> PyResult<Vec<Decision>> {
        let mut chunks = reply.chunks(VERDICT_BYTES);
        let read = |part: &Py<Part>| {
            let policy = &part.get().budget.get().local.policy;
            let mut verdict = read_verdict(policy, chunks.next()?)?;
            if policy.traits().holds_permits {
                verdict.receipt = holder;
            }
            Some(Decision::new(policy, verdict))
        };
        let decisions = self.parts.iter().map(read).collect::<Option<_>>();
        decisions.ok_or_else(|| StoreUnavailable::new_err("the store's reply is not a verdict"))
    }
}
