//! The native base of `Limiter`. Each call begins here, and what cannot be finished without
//! waiting goes to the slow path.

use pyo3::IntoPyObjectExt;
use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyString;
use smallvec::SmallVec;

use super::arguments::{Given, Patience};
use super::awaitable::awaitable_for;
use super::binding::Binding;
use super::blocks::OpenBlocks;
use super::call::{Call, PyOp, hand_over};
use super::counting::Keys;
use super::decide::{self, decide, draw, refuse_at_once, take_at_once, with_claims};
use super::decision::Decision;
use super::demand::{Argument, Demands, Member};
use super::grant::Grant;
use super::hooks::{self, Caller};
use super::permits::{release_all, release_parts};
use super::policy::PyPolicy;
use super::raw::{Current, Held};
use super::state::PyBudget;
use crate::algorithm::{FOREVER, Op};
use crate::engine::{Budget, Claim, Mode};
use crate::store::{Clock, process};

/// How often a limiter that could not reach its segment asks again.
const RETRY_NANOS: u64 = 10_000_000;

#[pyclass(frozen, subclass, module = "tidegate._native")]
pub struct Core {
    bond: Current<Bond>,
    pub members: SmallVec<Member, 1>,
    #[pyo3(get, name = "_holds_permits")]
    pub holds_permits: bool,
    open_blocks: OpenBlocks,
}

/// A limiter's hold on its binding.
pub struct Bond {
    /// The `process::epoch` that it is good for, or 0 if it falls short of its store.
    epoch: u64,
    /// For such a one, the epoch and the time at which the store was last tried.
    tried: (u64, u64),
    pub binding: Py<Binding>,
    /// A copy of the only budget, if no mapping can name it.
    pub sole: Option<Budget>,
}

type This<'a, 'py> = &'a Bound<'py, Core>;

#[inline(always)]
pub fn bond_of(limiter: This) -> PyResult<Held<Bond>> {
    match limiter.get().bond.get(limiter.py()) {
        Some(bond) if bond.epoch == process::epoch() => Ok(bond),
        _ => bind(limiter),
    }
}

#[cold]
fn bind(limiter: This) -> PyResult<Held<Bond>> {
    let (core, epoch) = (limiter.get(), process::epoch());
    let now = Clock::System.exact_now();
    if let Some(bond) = core.bond.get(limiter.py())
        && bond.tried.0 == epoch
        && now.saturating_sub(bond.tried.1) < RETRY_NANOS
    {
        return Ok(bond);
    }
    let binding = hooks::bind(limiter)?.cast_into::<Binding>()?.unbind();
    if binding.get().budgets.len() != core.members.len() {
        let message = "a binding needs one budget for each member";
        return Err(PyRuntimeError::new_err(message));
    }
    let is_sole = matches!(core.members[..], [Member { label: None, .. }]);
    let falls_short = (binding.get().budgets.iter()).any(|it| it.get().local.degraded);
    let bond = Bond {
        epoch: if falls_short { 0 } else { epoch },
        tried: (epoch, now),
        sole: is_sole.then(|| binding.get().budget(0).clone()),
        binding,
    };
    // Attached in PyO3's own books, so that the old binding is freed now.
    Ok(Python::attach(|py| core.bond.set(py, bond)))
}

#[inline(never)]
fn call_for(
    limiter: This,
    bond: &Bond,
    op: Op,
    (key, cost): (Argument, Argument),
    nanos: u64,
) -> PyResult<Call> {
    Demands::new(op, &limiter.get().members, key, cost)?.call(
        limiter.py(),
        &bond.binding,
        op,
        nanos,
    )
}

/// A `TAKE` or a `PEEK`. `decided` is given its decision, or else `remote` the call to make.
#[inline(always)]
fn ask<const FIGURES: bool, R>(
    limiter: This,
    op: Op,
    (key, cost): (Argument, Argument),
    decided: impl FnOnce(Decision) -> PyResult<R>,
    remote: impl FnOnce(Call) -> PyResult<R>,
) -> PyResult<R> {
    let bond = bond_of(limiter)?;
    let binding = bond.binding.get();
    if !binding.is_local {
        return match from_stock::<FIGURES>(limiter, &bond, op, (key, cost))? {
            Some(decision) => decided(decision),
            None => remote(call_for(limiter, &bond, op, (key, cost), FOREVER)?),
        };
    }
    with_claims(
        limiter.get(),
        &bond,
        key,
        cost,
        #[inline(always)]
        |claims| {
            let decision = decide::<FIGURES>(claims, op == Op::Take, FOREVER, None);
            if op == Op::Take {
                binding.count(&decision, || Keys::Given(&limiter.get().members, key));
            }
            decided(decision)
        },
    )
}

#[inline(never)]
fn from_stock<const FIGURES: bool>(
    limiter: This,
    bond: &Bond,
    op: Op,
    (key, cost): (Argument, Argument),
) -> PyResult<Option<Decision>> {
    let (core, binding) = (limiter.get(), bond.binding.get());
    if !binding.has_stock {
        return Ok(None);
    }
    let drawn = |claims: &[Claim]| Ok(draw::<FIGURES>(claims, op == Op::Take, None));
    let decision = with_claims(core, bond, key, cost, drawn)?;
    if let Some(decision) = decision.as_ref().filter(|_| op == Op::Take) {
        binding.count(decision, || Keys::Given(&core.members, key));
    }
    Ok(decision)
}

#[inline(never)]
fn ask_remote(py: Python<'_>, call: Call) -> PyResult<Bound<'_, Decision>> {
    let call = Bound::new(py, call)?;
    let decision = hooks::slow_path(&call, Caller::Blocks).inspect_err(|_| call.get().abandon(py));
    Ok(decision?.cast_into()?)
}

#[inline(always)]
pub fn try_acquire(limiter: This, key: Argument, cost: Argument) -> PyResult<bool> {
    ask::<false, _>(
        limiter,
        Op::Take,
        (key, cost),
        |decision| Ok(decision.verdict.allowed()),
        |call| Ok(ask_remote(limiter.py(), call)?.get().verdict.allowed()),
    )
}

/// The refusal of a call that was not granted on the spot, or else a grant to fill.
#[inline(never)]
fn unmet<'py>(
    limiter: This<'_, 'py>,
    (binding, claims): (&Binding, &[Claim]),
    (key, cost): (Argument, Argument),
    patience: Patience,
) -> PyResult<Bound<'py, PyAny>> {
    let keys = Keys::Given(&limiter.get().members, key);
    match refuse_at_once(binding, claims, &patience, keys) {
        Some(refusal) => refusal.into_bound_py_any(limiter.py()),
        None => Grant::new(limiter, key, cost, patience).map(Bound::into_any),
    }
}

/// None if it is granted on the spot, a refusal if it may not wait, and otherwise a grant to fill.
/// One that passes only because of an operator's dry run gives its decision.
#[inline(always)]
pub fn begin_acquire<'py>(
    limiter: This<'_, 'py>,
    (key, cost): (Argument, Argument),
    patience: Patience,
) -> PyResult<Option<Bound<'py, PyAny>>> {
    let bond = bond_of(limiter)?;
    let binding = bond.binding.get();
    let keys = || Keys::Given(&limiter.get().members, key);
    with_claims(
        limiter.get(),
        &bond,
        key,
        cost,
        #[inline(always)]
        |claims| match take_at_once::<false>(binding, (claims, keys), &patience, None) {
            Some(passed) if passed.is_rehearsal() => {
                passed.into_bound_py_any(limiter.py()).map(Some)
            }
            Some(_) => Ok(None),
            None => unmet(limiter, (binding, claims), (key, cost), patience).map(Some),
        },
    )
}

#[pymethods]
impl Core {
    #[new]
    pub fn new(members: Vec<(Option<Py<PyString>>, Bound<'_, PyPolicy>)>) -> PyResult<Self> {
        if members.is_empty() {
            return Err(PyValueError::new_err("a limiter needs a member"));
        }
        let members = members.into_iter().map(|(label, policy)| Member {
            label,
            traits: policy.get().policy.traits(),
        });
        Ok(Self::of(members.collect()))
    }

    /// Spend `cost` if it fits, and say whether it did.
    #[pyo3(signature = (key=None, cost=Given::NOT), text_signature = "($self, key=None, cost=1)")]
    fn try_acquire(
        this: &Bound<'_, Self>,
        key: Option<&Bound<'_, PyAny>>,
        cost: Given,
    ) -> PyResult<bool> {
        try_acquire(this, key, cost.get())
    }

    /// Spend `cost` if it fits, and return the figures.
    #[pyo3(signature = (key=None, cost=Given::NOT), text_signature = "($self, key=None, cost=1)")]
    fn hit<'py>(
        this: &Bound<'py, Self>,
        key: Option<&Bound<'_, PyAny>>,
        cost: Given,
    ) -> PyResult<Bound<'py, Decision>> {
        let py = this.py();
        let (decided, remote) = (|it| Bound::new(py, it), |call| ask_remote(py, call));
        ask::<true, _>(this, Op::Take, (key, cost.get()), decided, remote)
    }

    /// Say whether `cost` would fit, and spend nothing.
    #[pyo3(signature = (key=None, cost=Given::NOT), text_signature = "($self, key=None, cost=1)")]
    fn peek<'py>(
        this: &Bound<'py, Self>,
        key: Option<&Bound<'py, PyAny>>,
        cost: Given,
    ) -> PyResult<Bound<'py, Decision>> {
        let py = this.py();
        let (decided, remote) = (|it| Bound::new(py, it), |call| ask_remote(py, call));
        ask::<true, _>(this, Op::Peek, (key, cost.get()), decided, remote)
    }

    /// Wait until `cost` fits and spend it, or raise `RateLimitExceeded`.
    #[pyo3(
        signature = (key=None, cost=Given::NOT, *, timeout=None),
        text_signature = "($self, key=None, cost=1, *, timeout=None)"
    )]
    fn acquire(
        this: &Bound<'_, Self>,
        key: Option<&Bound<'_, PyAny>>,
        cost: Given,
        timeout: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<()> {
        match begin_acquire(this, (key, cost.get()), Patience::of(timeout)?)? {
            Some(unmet) => hooks::slow_path(&unmet, Caller::Blocks).map(drop),
            None => Ok(()),
        }
    }

    /// `acquire` for a `with` or `async with` block, which gives back any permits at its end.
    #[pyo3(
        signature = (key=None, cost=Given::NOT, *, timeout=None),
        text_signature = "($self, key=None, cost=1, *, timeout=None)"
    )]
    fn hold<'py>(
        this: &Bound<'py, Self>,
        key: Option<&Bound<'py, PyAny>>,
        cost: Given,
        timeout: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, Grant>> {
        Grant::new(this, key, cost.get(), Patience::of(timeout)?)
    }

    /// Give back permits that this process holds. Limiters that have none ignore it.
    #[pyo3(signature = (key=None, cost=Given::NOT), text_signature = "($self, key=None, cost=1)")]
    fn release(
        this: &Bound<'_, Self>,
        key: Option<&Bound<'_, PyAny>>,
        cost: Given,
    ) -> PyResult<()> {
        match Self::_begin_release(this, key, cost)? {
            Some(call) => hand_over(this.py(), [call], Caller::Blocks).map(drop),
            None => Ok(()),
        }
    }

    /// `release`, and the call that tells another host if there is one.
    #[pyo3(signature = (key, cost, /))]
    #[inline(always)]
    fn _begin_release(
        this: &Bound<'_, Self>,
        key: Option<&Bound<'_, PyAny>>,
        cost: Given,
    ) -> PyResult<Option<Call>> {
        let bond = bond_of(this)?;
        if bond.binding.get().is_local {
            return with_claims(this.get(), &bond, key, cost.get(), release_all).map(|()| None);
        }
        release_parts(
            this.py(),
            &call_for(this, &bond, Op::Release, (key, cost.get()), 0)?,
        )
    }

    /// `try_acquire` for each key in order, with the GIL released or in one round trip.
    #[pyo3(signature = (keys, cost=Given::NOT), text_signature = "($self, keys, cost=1)")]
    fn try_acquire_many(
        this: &Bound<'_, Self>,
        keys: &Bound<'_, PyAny>,
        cost: Given,
    ) -> PyResult<Vec<bool>> {
        decide::try_many(this.get(), &*bond_of(this)?, keys, cost.get())
    }

    fn __enter__<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, Grant>> {
        let grant = Grant::new(this, None, None, Patience::ENDLESS)?;
        Grant::enter(&grant)?;
        this.get()._begin_block(&grant);
        Ok(grant)
    }

    #[pyo3(signature = (kind, _error, _traceback, /))]
    fn __exit__(
        &self,
        py: Python<'_>,
        kind: Given,
        _error: Given,
        _traceback: Given,
    ) -> PyResult<()> {
        let grant = self.end_block(py).inspect(|it| it.get().note_error(kind));
        grant.map_or(Ok(()), |grant| grant.get().exit(py))
    }

    /// Undoes as much of the start of a block as has happened.
    #[pyo3(signature = (grant, /))]
    fn _abandon_block(&self, grant: &Bound<'_, Grant>) -> PyResult<()> {
        self.open_blocks.forget(grant);
        grant.get()._leave(grant.py()).map(drop)
    }

    #[pyo3(signature = (grant, /))]
    #[inline(always)]
    fn _begin_block(&self, grant: &Bound<'_, Grant>) {
        if self.holds_permits {
            self.open_blocks.begin(grant);
        }
    }

    #[pyo3(signature = (kind, _error, _traceback, /))]
    fn __aexit__<'py>(
        &self,
        py: Python<'py>,
        kind: Given,
        _error: Given,
        _traceback: Given,
    ) -> PyResult<Bound<'py, PyAny>> {
        let grant = self.end_block(py).inspect(|it| it.get().note_error(kind));
        awaitable_for(py, grant.map_or(Ok(None), |it| it.get()._leave(py))?)
    }

    /// Whether an operator has ended a dry run that the program declares.
    fn _is_enforced(this: &Bound<'_, Self>) -> PyResult<bool> {
        let is_enforced = |it: &Py<PyBudget>| it.get().local.in_force(|| 0).mode == Mode::Enforce;
        Ok(bond_of(this)?.binding.get().budgets.iter().any(is_enforced))
    }

    /// `hold` for a web limit. `origin` is as `label_of` takes it.
    #[pyo3(signature = (key, cost, patience, origin, /))]
    fn _hold_for<'py>(
        this: &Bound<'py, Self>,
        key: Option<&Bound<'py, PyAny>>,
        cost: Given,
        patience: &Patience,
        origin: Option<Py<PyAny>>,
    ) -> PyResult<Bound<'py, Grant>> {
        Grant::from_origin(this, (key, cost.get()), *patience, origin)
    }

    fn _binding(this: &Bound<'_, Self>) -> PyResult<Py<Binding>> {
        Ok(bond_of(this)?.binding.clone_ref(this.py()))
    }

    #[pyo3(signature = (op, key, cost, nanos=0, /))]
    fn _call(
        this: &Bound<'_, Self>,
        op: PyOp,
        key: Option<&Bound<'_, PyAny>>,
        cost: Given,
        nanos: u64,
    ) -> PyResult<Call> {
        call_for(this, &*bond_of(this)?, op.into(), (key, cost.get()), nanos)
    }

    /// The calls of `try_acquire_many`, or None if it waits for no other host.
    #[pyo3(signature = (keys, cost, /))]
    fn _remote_batch(
        this: &Bound<'_, Self>,
        keys: &Bound<'_, PyAny>,
        cost: Given,
    ) -> PyResult<Option<Vec<Call>>> {
        let bond = bond_of(this)?;
        let batch = || decide::batch(this.get(), &bond, keys, cost.get());
        (!bond.binding.get().is_local).then(batch).transpose()
    }

    /// `hit` or `peek`, or the call to make if that would block on another host.
    #[pyo3(signature = (spends, key, cost, /))]
    fn _begin_asking<'py>(
        this: &Bound<'py, Self>,
        spends: bool,
        key: Option<&Bound<'_, PyAny>>,
        cost: Given,
    ) -> PyResult<Bound<'py, PyAny>> {
        let py = this.py();
        ask::<true, _>(
            this,
            if spends { Op::Take } else { Op::Peek },
            (key, cost.get()),
            |decision| decision.into_bound_py_any(py),
            |call| call.into_bound_py_any(py),
        )
    }

    /// `acquire` as far as it goes with no waiting. Returns what `Grant._try` does.
    #[pyo3(signature = (key, cost, timeout, /))]
    fn _begin_acquire<'py>(
        this: &Bound<'py, Self>,
        key: Option<&Bound<'_, PyAny>>,
        cost: Given,
        timeout: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<Option<Bound<'py, PyAny>>> {
        begin_acquire(this, (key, cost.get()), Patience::of(timeout)?)
    }
}

impl Core {
    pub fn of(members: SmallVec<Member, 1>) -> Self {
        Self {
            bond: Current::empty(),
            holds_permits: members.iter().any(|member| member.traits.holds_permits),
            members,
            open_blocks: OpenBlocks::default(),
        }
    }

    #[inline(always)]
    fn end_block<'py>(&self, py: Python<'py>) -> Option<Bound<'py, Grant>> {
        (self.holds_permits).then(|| self.open_blocks.end(py))?
    }
}
