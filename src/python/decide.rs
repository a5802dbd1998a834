//! Decisions on this host: the one body behind every call that can be answered on the spot.

use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyList, PyString};

use super::arguments::{self, Patience, wrong_type};
use super::binding::Binding;
use super::call::{Call, hand_over};
use super::counting::{Keys, Tallied};
use super::decision::Decision;
use super::demand::{self, Argument, Claims, Demands, Receipts, Verdicts, add_claims};
use super::hooks::Caller;
use super::key;
use super::limiter::{Bond, Core};
use super::raw::call;
use super::waiting::others_wait;
use crate::algorithm::{Ask, FOREVER, Op, Verdict};
use crate::engine::{Claim, decide_all, draw_all};
use crate::store::Table;

/// How many of a batch's lookups are started together.
const WARMED_AT_ONCE: usize = 32;

/// Calls `then` with each member's claim. For a single member it is inlined, and keeps no list.
#[inline(always)]
pub fn with_claims<R>(
    core: &Core,
    bond: &Bond,
    key: Argument,
    cost: Argument,
    then: impl FnOnce(&[Claim]) -> PyResult<R>,
) -> PyResult<R> {
    #[inline(never)]
    fn with_several<R>(
        (core, binding): (&Core, &Binding),
        (key, cost): (Argument, Argument),
        then: impl FnOnce(&[Claim]) -> PyResult<R>,
    ) -> PyResult<R> {
        let mut claims = Claims::new();
        add_claims(&mut claims, binding, &core.members, key, cost)?;
        then(&claims)
    }

    let Some(budget) = &bond.sole else {
        return with_several((core, bond.binding.get()), (key, cost), then);
    };
    let (hash, cost) = (key::hash(&budget.table, key)?, arguments::cost(cost)?);
    then(&[Claim::new(budget, hash, cost)])
}

/// The tightest of the claims' decisions. Nothing is counted.
#[inline(always)]
pub fn decide<const FIGURES: bool>(
    claims: &[Claim],
    spend: bool,
    longest_turn: u64,
    receipts: Option<&mut Receipts>,
) -> Decision {
    let &[Claim { budget, hash, cost }] = claims else {
        return decide_together::<FIGURES>(claims, spend, longest_turn, receipts);
    };
    let ask = Ask {
        cost,
        spend,
        longest_turn,
    };
    let verdict = budget.decide::<FIGURES>(hash, ask);
    if let Some(receipts) = receipts {
        receipts.push(verdict.receipt);
    }
    Decision::new(&budget.policy, verdict)
}

#[inline(never)]
fn decide_together<const FIGURES: bool>(
    claims: &[Claim],
    spend: bool,
    longest_turn: u64,
    receipts: Option<&mut Receipts>,
) -> Decision {
    let mut verdicts = Verdicts::new();
    verdicts.resize(claims.len(), Verdict::default());
    decide_all::<FIGURES>(claims, spend, longest_turn, &mut verdicts);
    tightest_of(claims, &verdicts, receipts)
}

/// The decision for a remote limiter, if this server has paid ahead for the call.
#[inline(never)]
pub fn draw<const FIGURES: bool>(
    claims: &[Claim],
    spend: bool,
    receipts: Option<&mut Receipts>,
) -> Option<Decision> {
    draw_all::<FIGURES>(claims, spend).map(|verdicts| tightest_of(claims, &verdicts, receipts))
}

#[inline(always)]
fn tightest_of(
    claims: &[Claim],
    verdicts: &[Verdict],
    receipts: Option<&mut Receipts>,
) -> Decision {
    if let Some(receipts) = receipts {
        receipts.extend(verdicts.iter().map(|verdict| verdict.receipt));
    }
    let policies = claims.iter().map(|claim| &claim.budget.policy);
    let decisions = (policies.zip(verdicts)).map(|(policy, it)| Decision::new(policy, *it));
    Decision::tightest(decisions).expect("a limiter has a member")
}

/// Spends and counts if the call need not wait for the store, a turn or earlier waiters.
#[inline(always)]
pub fn take_at_once<'a, 'py: 'a, const FIGURES: bool>(
    binding: &Binding,
    (claims, keys): (&[Claim], impl Fn() -> Keys<'a, 'py>),
    patience: &Patience,
    receipts: Option<&mut Receipts>,
) -> Option<Decision> {
    if !(binding.is_local || binding.has_stock) || patience.timeout > 0 && others_wait(claims) {
        return None;
    }
    let longest_turn = if patience.rehearses {
        patience.longest_turn
    } else {
        0
    };
    let decision = match binding.is_local {
        true => decide::<FIGURES>(claims, true, longest_turn, receipts),
        false => draw::<FIGURES>(claims, true, receipts)?,
    };
    if !decision.verdict.allowed() {
        return None;
    }
    binding.count(&decision, keys);
    Some(decision)
}

/// After `take_at_once` has failed: the refusal, counted, of a call that may not wait.
#[inline(never)]
pub fn refuse_at_once(
    binding: &Binding,
    claims: &[Claim],
    patience: &Patience,
    keys: Keys,
) -> Option<Decision> {
    (binding.is_local && patience.timeout == 0)
        .then(|| decide::<true>(claims, false, patience.longest_turn, None))
        .filter(|decision| !decision.verdict.allowed())
        .inspect(|decision| binding.count(decision, || keys))
}

/// The keys, in a list that nothing else can change. The cost is checked even if there are none.
fn listed<'py>(
    core: &Core,
    keys: &Bound<'py, PyAny>,
    cost: Argument,
) -> PyResult<Vec<Bound<'py, PyAny>>> {
    demand::for_each_cost(Op::Take, &core.members, cost, |_, _| Ok(()))?;
    let is_one_key = keys.is_instance_of::<PyString>() || keys.is_instance_of::<PyBytes>();
    match keys.try_iter() {
        Ok(iterator) if !is_one_key => {
            // Any other iterable may be a generator, which runs Python code.
            let list = match keys.cast_exact::<PyList>() {
                Ok(list) => list.clone(),
                Err(_) => call(&keys.py().get_type::<PyList>(), (iterator,))?.cast_into()?,
            };
            Ok(list.iter().collect())
        }
        _ => Err(wrong_type("keys", "an iterable of keys", keys)),
    }
}

/// A batch for the slow path.
pub fn batch(
    core: &Core,
    bond: &Bond,
    keys: &Bound<'_, PyAny>,
    cost: Argument,
) -> PyResult<Vec<Call>> {
    let call = |key| {
        let demands = Demands::new(Op::Take, &core.members, Some(key), cost)?;
        demands.call(keys.py(), &bond.binding, Op::Take, FOREVER)
    };
    listed(core, keys, cost)?.iter().map(call).collect()
}

pub fn try_many(
    core: &Core,
    bond: &Bond,
    keys: &Bound<'_, PyAny>,
    cost: Argument,
) -> PyResult<Vec<bool>> {
    let (py, binding, width) = (keys.py(), bond.binding.get(), core.members.len());
    if !binding.is_local {
        let calls = batch(core, bond, keys, cost)?;
        return match calls.is_empty() {
            true => Ok(Vec::new()),
            false => hand_over(py, calls, Caller::Blocks)?.extract(),
        };
    }
    // Every key is converted before any is spent on.
    let keys = listed(core, keys, cost)?;
    let mut claims = Claims::with_capacity(keys.len() * width);
    for key in &keys {
        add_claims(&mut claims, binding, &core.members, Some(key), cost)?;
    }
    let outcomes = py.detach(|| {
        let mut outcomes = Vec::with_capacity(claims.len() / width);
        for calls in claims.chunks(WARMED_AT_ONCE * width) {
            Table::warm(calls.iter().map(|claim| (&*claim.budget.table, claim.hash)));
            for call in calls.chunks(width) {
                outcomes.push(Tallied::from(&decide::<false>(call, true, FOREVER, None)));
            }
        }
        outcomes
    });
    let is_own = binding.tally.is_own(); // A generator of keys may have forked.
    let counted = |(outcome, key): (Tallied, _)| {
        if is_own {
            binding.count_as(outcome, || Keys::Given(&core.members, Some(key)));
        }
        outcome.is_allowed
    };
    Ok(outcomes.into_iter().zip(&keys).map(counted).collect())
}
