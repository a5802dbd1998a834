//! A call's key and cost, checked and spread over a limiter's members.

use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyInt, PyString, PyTuple};
use smallvec::SmallVec;

use super::arguments;
use super::binding::Binding;
use super::call::{Call, Part};
use super::hooks::if_loaded;
use super::key::{self, Encoded};
use super::raw::call;
use crate::algorithm::{Op, Traits, Verdict};
use crate::engine::Claim;

pub type Argument<'a, 'py> = Option<&'a Bound<'py, PyAny>>;

pub struct Member {
    /// What a mapping calls it.
    pub label: Option<Py<PyString>>,
    pub traits: &'static Traits,
}

/// What a call asks of one member, whichever budget that is bound to.
#[derive(Default)]
pub struct Demand {
    pub member: usize,
    pub key: Encoded,
    pub cost: u64,
}

/// A `key` or `cost` argument.
pub enum Spread<'a, 'py> {
    Same(Argument<'a, 'py>),
    ByName(Bound<'py, PyDict>),
}

impl<'a, 'py> Spread<'a, 'py> {
    #[inline(always)]
    pub fn new(name: &str, value: Argument<'a, 'py>, members: &[Member]) -> PyResult<Self> {
        let is_scalar = |value: &Bound<'_, PyAny>| {
            value.is_exact_instance_of::<PyString>() || value.is_exact_instance_of::<PyInt>()
        };
        match value {
            Some(value)
                if !is_scalar(value) && members.iter().any(|member| member.label.is_some()) =>
            {
                Self::maybe_by_name(name, value, members)
            }
            _ => Ok(Self::Same(value)),
        }
    }

    fn maybe_by_name(
        name: &str,
        value: &'a Bound<'py, PyAny>,
        members: &[Member],
    ) -> PyResult<Self> {
        let py = value.py();
        let is_mapping = || {
            let mapping = if_loaded(py, "collections.abc", "Mapping")?;
            let answer = call(&if_loaded(py, "builtins", "isinstance")?, (value, mapping));
            answer.ok()?.is_truthy().ok()
        };
        let mapping = if let Ok(mapping) = value.cast_exact::<PyDict>() {
            mapping.clone()
        } else if !value.is_instance_of::<PyTuple>() && is_mapping() == Some(true) {
            call(&py.get_type::<PyDict>(), (value,))?.cast_into()?
        } else {
            return Ok(Self::Same(Some(value)));
        };
        let names = || members.iter().filter_map(|member| member.label.as_ref());
        for given in mapping.try_iter()? {
            let given = given?;
            if !names().any(|known| given.is(known) || given.eq(known).unwrap_or(false)) {
                let known: Vec<_> = names().map(ToString::to_string).collect();
                return Err(PyValueError::new_err(format!(
                    "{name} names {given:?}, which is not a member: the names are {known:?}"
                )));
            }
        }
        Ok(Self::ByName(mapping))
    }

    pub fn is_by_name(&self) -> bool {
        matches!(self, Self::ByName(_))
    }

    /// Calls `read` with the member's value: None if it was not given or the mapping lacks it.
    #[inline(always)]
    pub fn with<T>(
        &self,
        member: &Member,
        read: impl FnOnce(Argument) -> PyResult<T>,
    ) -> PyResult<T> {
        let found;
        read(match (self, &member.label) {
            (Self::Same(value), _) => *value,
            (Self::ByName(mapping), Some(name)) => {
                found = mapping.get_item(name)?;
                found.as_ref()
            }
            (Self::ByName(_), _) => None,
        })
    }
}

/// Why an algorithm cannot take an op, if it cannot.
fn objection(op: Op, traits: &Traits) -> Option<&'static str> {
    match op {
        Op::Refund | Op::Charge if traits.holds_permits => {
            Some("has no refund, charge or settle: its permits are given back by release")
        }
        Op::Refund if !traits.can_refund => Some("has no refund: a turn cannot be given back"),
        _ => None,
    }
}

/// Calls `each` with the members that an op with this `cost` touches, and the cost for each.
///
/// A member that cannot take the op is passed over, unless it is named or no member can.
pub fn for_each_cost(
    op: Op,
    members: &[Member],
    cost: Argument,
    mut each: impl FnMut(usize, u64) -> PyResult<()>,
) -> PyResult<()> {
    let cost = Spread::new("cost", cost, members)?;
    for (index, member) in members.iter().enumerate() {
        let (amount, left_out) =
            cost.with(member, |own| Ok((arguments::cost(own)?, own.is_none())))?;
        if matches!(op, Op::Refund | Op::Charge) && cost.is_by_name() && left_out {
            continue;
        }
        match objection(op, member.traits) {
            Some(why)
                if cost.is_by_name()
                    || members.iter().all(|m| objection(op, m.traits).is_some()) =>
            {
                return Err(PyTypeError::new_err(format!(
                    "{} {why}",
                    member.traits.class
                )));
            }
            Some(_) => {}
            None => each(index, amount)?,
        }
    }
    Ok(())
}

pub type Claims<'a> = SmallVec<Claim<'a>, 4>;
pub type Verdicts = SmallVec<Verdict, 4>;
pub type Receipts = SmallVec<u64, 2>;

/// Adds each member's claim, for a call that is decided here and now and so keeps no key.
#[inline(always)]
pub fn add_claims<'a>(
    claims: &mut Claims<'a>,
    binding: &'a Binding,
    members: &[Member],
    key: Argument,
    cost: Argument,
) -> PyResult<()> {
    let (key, cost) = (
        Spread::new("key", key, members)?,
        Spread::new("cost", cost, members)?,
    );
    for (index, member) in members.iter().enumerate() {
        let budget = binding.budget(index);
        let hash = key.with(member, |key| key::hash(&budget.table, key))?;
        let cost = cost.with(member, arguments::cost)?;
        claims.push(Claim::new(budget, hash, cost));
    }
    Ok(())
}

/// A call that keeps its keys, to wait with, to send to another host or to undo.
#[derive(Default)]
pub struct Demands(pub SmallVec<Demand, 1>);

impl Demands {
    #[inline(always)]
    pub fn new(op: Op, members: &[Member], key: Argument, cost: Argument) -> PyResult<Self> {
        let mut demands = Self::default();
        if let [Member { label: None, .. }] = members
            && op == Op::Take
        {
            demands.add(0, key, arguments::cost(cost)?)?;
        } else {
            demands.spread(op, members, key, cost)?;
        }
        Ok(demands)
    }

    fn spread(
        &mut self,
        op: Op,
        members: &[Member],
        key: Argument,
        cost: Argument,
    ) -> PyResult<()> {
        let key = Spread::new("key", key, members)?;
        // To leave a member out of these is to leave it alone, and not to name its keyless budget.
        let named_only = key.is_by_name() && matches!(op, Op::Pause | Op::Unpause | Op::Reset);
        for_each_cost(op, members, cost, |index, cost| {
            key.with(&members[index], |key| match key {
                None if named_only => Ok(()),
                _ => self.add(index, key, cost),
            })
        })?;
        if op == Op::Release {
            (self.0).retain(|demand| members[demand.member].traits.holds_permits);
        }
        Ok(())
    }

    #[inline(always)]
    fn add(&mut self, member: usize, key: Argument, cost: u64) -> PyResult<()> {
        let at = self.0.len();
        self.0.push(Demand {
            member,
            cost,
            ..Demand::default()
        });
        key::encode(&mut self.0[at].key, key)
    }

    pub fn call(
        &self,
        py: Python<'_>,
        binding: &Py<Binding>,
        op: Op,
        nanos: u64,
    ) -> PyResult<Call> {
        let parts = (self.0.iter()).map(|demand| demand.part(py, binding.get(), demand.cost, 0));
        Ok(Call::new(
            py,
            binding,
            op,
            parts.collect::<PyResult<_>>()?,
            nanos,
        ))
    }
}

impl Demand {
    #[inline(always)]
    pub fn claim<'a>(&self, binding: &'a Binding) -> Claim<'a> {
        binding.budgets[self.member]
            .get()
            .claim(&self.key, self.cost)
    }

    pub fn part(
        &self,
        py: Python<'_>,
        binding: &Binding,
        cost: u64,
        receipt: u64,
    ) -> PyResult<Py<Part>> {
        let part = Part {
            budget: binding.budgets[self.member].clone_ref(py),
            key: PyBytes::new(py, &self.key).unbind(),
            cost,
            receipt,
        };
        Py::new(py, part)
    }
}
