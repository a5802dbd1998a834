//! A call in the form that every store takes: an `Op` over parts.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::Instant;

use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyList, PyTuple};
use smallvec::SmallVec;

use super::binding::Binding;
use super::counting::Keys;
use super::decision::Decision;
use super::demand::{Claims, Verdicts};
use super::errand::Errand;
use super::hooks::{self, Caller};
use super::leases::{self, Account};
use super::message::Envelope;
use super::permits::give_back;
use super::policy::PyPolicy;
use super::state::PyBudget;
use super::waiting::announce;
use crate::algorithm::{Ask, FOREVER, Op, Outcome, Policy, Verdict};
use crate::engine::{Claim, Mode, decide_all};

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
                match op { $(Op::$op => Self::$op,)* Op::Release => Self::Revoke }
            }
        }
    };
}

python_ops!(Peek, Take, Refund, Charge, Revoke, Pause, Reset, Unpause);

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

impl Part {
    pub fn claim(&self, py: Python<'_>) -> Claim<'_> {
        self.budget.get().claim(self.key.as_bytes(py), self.cost)
    }
}

#[pymethods]
impl Part {
    /// The one in force for its key.
    #[getter]
    fn policy(&self, py: Python<'_>) -> PyPolicy {
        PyPolicy::of(py, self.claim(py).budget.policy)
    }

    #[pyo3(signature = (cost, receipt=0))]
    pub fn costing(&self, py: Python<'_>, cost: u64, receipt: u64) -> Self {
        Self {
            budget: self.budget.clone_ref(py),
            key: self.key.clone_ref(py),
            cost,
            receipt,
        }
    }
}

static SERIALS: AtomicU64 = AtomicU64::new(0);

pub type Parts = SmallVec<Py<Part>, 2>;

/// What a call and those made from it have spent and sent, for `abandon` to undo.
#[derive(Default)]
pub struct Custody {
    spent: Vec<Part>,
    pub sent: Vec<Weak<Envelope>>,
}

#[pyclass(frozen, module = "tidegate._native")]
pub struct Call {
    #[pyo3(get)]
    pub binding: Py<Binding>,
    pub op: Op,
    pub parts: Parts,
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
    /// Numbers it among this process's calls, unless it repeats another.
    pub serial: u64,
    pub custody: Arc<Mutex<Custody>>,
    /// What a waiter tells a remote store, to keep its turn among the hosts.
    #[pyo3(get)]
    turn: Option<Py<PyAny>>,
    /// Where its keys came from, as `label_of` takes it.
    pub origin: Option<Py<PyAny>>,
    pub errand: Option<Box<Errand>>,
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
            serial: SERIALS.fetch_add(1, Relaxed),
            custody: Arc::default(),
            turn: None,
            origin: None,
            errand: None,
        }
    }

    pub fn claims(&self, py: Python<'_>) -> Claims<'_> {
        self.parts.iter().map(|it| it.get().claim(py)).collect()
    }

    pub fn keep_in_custody(&self, py: Python<'_>, part: usize, receipt: u64) {
        let part = self.parts[part].get();
        self.custody
            .lock()
            .spent
            .push(part.costing(py, part.cost, receipt));
    }

    /// For a part that is being given back.
    fn strike_from_custody(&self, part: &Part) {
        let mut custody = self.custody.lock();
        let found = custody
            .spent
            .iter()
            .position(|it| it.budget.is(&part.budget));
        let _struck = found.map(|at| custody.spent.swap_remove(at));
        drop(custody);
    }

    /// Takes note of a spend that was decided on this host, and returns its decisions.
    fn granted(
        &self,
        py: Python<'_>,
        mut verdicts: Verdicts,
        stands_in: bool,
    ) -> PyResult<Vec<Decision>> {
        let is_spent = self.takes() && verdicts.iter().all(Verdict::allowed);
        for (at, part) in self.parts.iter().map(Py::get).enumerate() {
            let (budget, receipt) = (part.budget.get(), &mut verdicts[at].receipt);
            if !is_spent || part.cost == 0 {
                continue;
            } else if let Some(account) = Account::of(py, part) {
                account.add_private(self, stands_in)?;
                *receipt = leases::holder();
            } else if budget.store.is_some() || budget.local.policy.traits().paces {
                continue;
            }
            self.keep_in_custody(py, at, *receipt);
        }
        Ok(Self::decisions(&self.claims(py), verdicts))
    }

    pub fn policies(&self) -> impl Iterator<Item = &Policy> {
        (self.parts.iter()).map(|part| &part.get().budget.get().local.policy)
    }

    pub fn decisions(
        claims: &[Claim],
        verdicts: impl IntoIterator<Item = Verdict>,
    ) -> Vec<Decision> {
        let decision = |(claim, verdict): (&Claim, _)| Decision::new(&claim.budget.policy, verdict);
        claims.iter().zip(verdicts).map(decision).collect()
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

    #[pyo3(signature = (op=None, parts=None, nanos=None, turn=None))]
    fn replace(
        &self,
        py: Python<'_>,
        op: Option<PyOp>,
        parts: Option<Vec<Py<Part>>>,
        nanos: Option<u64>,
        turn: Option<Py<PyAny>>,
    ) -> Self {
        let own = || self.parts.iter().map(|part| part.clone_ref(py)).collect();
        // With only its parts changed, it is the same call.
        let is_same = op.is_none() && nanos.is_none();
        let (op, parts) = (
            op.map_or(self.op, Op::from),
            parts.map_or_else(own, Parts::from),
        );
        let new = Self::new(py, &self.binding, op, parts, nanos.unwrap_or(self.nanos));
        Self {
            serial: if is_same { self.serial } else { new.serial },
            custody: Arc::clone(&self.custody),
            turn: turn.or_else(|| self.turn.as_ref().map(|it| it.clone_ref(py))),
            ..new
        }
    }

    /// A `CHARGE` of one part, which a store that has run this call knows for a repeat.
    #[pyo3(signature = (part, /))]
    fn repeated_as_charge(&self, py: Python<'_>, part: Py<Part>) -> Self {
        let serial = self.serial;
        Self {
            serial,
            ..Self::new(
                py,
                &self.binding,
                Op::Charge,
                [part].into_iter().collect(),
                0,
            )
        }
    }

    #[getter]
    fn must_last(&self) -> bool {
        self.policies().any(|policy| policy.traits().must_last)
    }

    /// For a caller who will not hear of the answer. Units on another host stay spent.
    pub fn abandon(&self, py: Python<'_>) {
        let Custody { spent, sent } = std::mem::take(&mut *self.custody.lock());
        for envelope in sent.iter().filter_map(Weak::upgrade) {
            _ = envelope.undelivered(py, true, true);
        }
        for part in &spent {
            _ = give_back(py, part);
            part.budget.get().leasing.inspect(|_| leases::hurry());
        }
    }

    /// Does this process's share of a `REVOKE` or a `RESET` of leased permits. The call that it
    /// returns tells the store.
    fn let_go(&self, py: Python<'_>) -> PyResult<Self> {
        let rest = self
            .parts
            .iter()
            .map(|own| match (Account::of(py, own.get()), self.op) {
                (Some(account), Op::Revoke) => {
                    self.strike_from_custody(own.get());
                    account.give_back(own.get().cost)?;
                    Py::new(py, own.get().costing(py, 0, 0))
                }
                (Some(account), Op::Reset) => {
                    account.give_back(FOREVER).map(|()| own.clone_ref(py))
                }
                _ => Ok(own.clone_ref(py)),
            });
        Ok(self.replace(py, None, Some(rest.collect::<PyResult<_>>()?), None, None))
    }

    /// Carries it out on this host's tables, which for a remote part stand in for the store.
    pub fn run_here(&self, py: Python<'_>) -> PyResult<Vec<Decision>> {
        let claims = self.claims(py);
        for (claim, part) in claims.iter().zip(&self.parts) {
            let Claim { budget, hash, cost } = *claim;
            match self.op {
                Op::Peek | Op::Take => {
                    let mut verdicts: Verdicts =
                        smallvec::from_elem(Verdict::default(), claims.len());
                    decide_all::<true>(&claims, self.takes(), self.nanos, &mut verdicts);
                    return self.granted(py, verdicts, true);
                }
                Op::Charge => budget.charge(hash, cost)?,
                Op::Pause => budget.pause(hash, self.nanos)?,
                Op::Refund => budget.give_back(hash, cost, None)?,
                Op::Revoke | Op::Release => {
                    give_back(py, part.get())?;
                    self.strike_from_custody(part.get());
                }
                Op::Reset => budget.reset(hash)?,
                Op::Unpause => budget.unpause(hash)?,
            }
            if !matches!(self.op, Op::Charge | Op::Pause | Op::Revoke) {
                announce(claim);
            }
        }
        Ok(Vec::new())
    }

    /// Decisions that need no state. Cost 0 passes, and a cost over the limit never does.
    #[pyo3(signature = (allow, retry_nanos, /))]
    fn decide_by_rule(
        &self,
        py: Python<'_>,
        allow: bool,
        retry_nanos: u64,
    ) -> PyResult<Vec<Decision>> {
        let verdicts = self
            .claims(py)
            .into_iter()
            .map(|Claim { budget, cost, .. }| {
                let (outcome, remaining, retry, reset) =
                    match budget.policy.limit().checked_sub(cost) {
                        None => (Outcome::Final, 0, FOREVER, 0),
                        Some(left) if allow || cost == 0 => (Outcome::Allowed, left, 0, 0),
                        Some(_) => (Outcome::Busy, 0, retry_nanos, retry_nanos),
                    };
                let (spend, longest_turn) = (self.takes(), self.nanos);
                let verdict = Verdict {
                    outcome,
                    remaining,
                    retry,
                    reset, // It names no spend, but shows that there was one.
                    receipt: 1,
                    ..Verdict::default()
                };
                budget.soften(
                    verdict,
                    Ask {
                        cost,
                        spend,
                        longest_turn,
                    },
                )
            });
        self.granted(py, verdicts.collect(), false)
    }

    /// Has the stand-ins follow the store's decisions, for an outage and for buying ahead.
    #[pyo3(signature = (decisions, /))]
    fn mirror(&self, decisions: &Bound<'_, PyList>) -> PyResult<()> {
        for (claim, decision) in self.claims(decisions.py()).iter().zip(decisions) {
            let verdict = &decision.cast::<Decision>()?.get().verdict;
            _ = claim.budget.mirror(claim.hash, verdict, claim.cost);
            if self.takes() && verdict.allowed() {
                claim.note_granted();
            }
        }
        Ok(())
    }

    /// Tells this host's waiters that units may have come back on another host.
    fn wake_waiters(&self, py: Python<'_>) {
        self.claims(py).iter().for_each(announce);
    }

    /// The call's one decision, which for a `TAKE` is counted.
    #[pyo3(signature = (decisions, nanos_waited=None, /))]
    fn conclude(
        &self,
        decisions: &Bound<'_, PyList>,
        nanos_waited: Option<u64>,
    ) -> PyResult<Decision> {
        let (binding, decision) = (self.binding.get(), Decision::tightest_in(decisions)?);
        if self.takes() && binding.tally.is_own() {
            binding.count(&decision, || Keys::Sent(self, decisions.py()));
            nanos_waited.inspect(|nanos| binding.count_wait(*nanos));
        }
        Ok(decision)
    }

    /// Whether an operator lets every part pass.
    #[getter]
    fn is_lenient(&self, py: Python<'_>) -> bool {
        self.claims(py)
            .iter()
            .all(|claim| claim.budget.is_lenient())
    }

    /// Whether an operator has switched off every part, and none holds permits.
    #[getter]
    fn is_off(&self) -> bool {
        let is_off =
            |part: &Py<Part>| part.get().budget.get().local.in_force(|| 0).mode == Mode::Off;
        self.parts.iter().all(is_off) && !self.holds_permits()
    }
}
