//! A call's key and cost, checked and spread over a limiter's members.

use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyInt, PyString, PyTuple};
use smallvec::SmallVec;

use super::arguments;
use super::decision::Decision;
use super::key::{self, Encoded};
use super::package::Import;
use super::parts::{Op, Part};
use super::policy::PyPolicy;
use super::raw::call;
use super::route::{Brief, Route};
use super::waiting::{announce, subjects};
use crate::algorithm::{Policy, Verdict};
use crate::engine::{Share, decide_all};
use crate::wait::queue;

pub type Argument<'a, 'py> = Option<&'a Bound<'py, PyAny>>;

pub struct Member {
    pub name: Option<Py<PyString>>,
    pub policy: Py<PyPolicy>,
}

impl Member {
    pub fn policy(&self) -> &Policy {
        &self.policy.get().0
    }
}

/// What a call asks of one member.
#[derive(Default)]
pub struct Item {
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
                if !is_scalar(value) && members.iter().any(|member| member.name.is_some()) =>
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
        static IS_INSTANCE: Import = Import::new("builtins", "isinstance");
        static MAPPING: Import = Import::new("collections.abc", "Mapping");
        let py = value.py();
        let mapping = if let Ok(mapping) = value.cast_exact::<PyDict>() {
            mapping.clone()
        } else if !value.is_instance_of::<PyTuple>()
            && IS_INSTANCE
                .call(py, (value, MAPPING.get(py)?))?
                .is_truthy()?
        {
            call(&py.get_type::<PyDict>(), (value,))?.cast_into()?
        } else {
            return Ok(Self::Same(Some(value)));
        };
        let names = || members.iter().filter_map(|member| member.name.as_ref());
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
        read(match (self, &member.name) {
            (Self::Same(value), _) => *value,
            (Self::ByName(mapping), Some(name)) => {
                found = mapping.get_item(name)?;
                found.as_ref()
            }
            (Self::ByName(_), _) => None,
        })
    }
}

/// Why a policy cannot take an op, if it cannot.
fn objection(op: Op, policy: &Policy) -> Option<&'static str> {
    match op {
        Op::Refund | Op::Charge if policy.holds_permits() => Some(
            "Concurrency has no refund, charge or settle: its permits are given back by release",
        ),
        Op::Refund if policy.paces() => {
            Some("LeakyBucket has no refund: a turn cannot be given back")
        }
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
        match objection(op, member.policy()) {
            Some(why)
                if cost.is_by_name()
                    || members.iter().all(|m| objection(op, m.policy()).is_some()) =>
            {
                return Err(PyTypeError::new_err(why));
            }
            Some(_) => {}
            None => each(index, amount)?,
        }
    }
    Ok(())
}

pub type Shares<'a> = SmallVec<[Share<'a>; 4]>;
pub type Verdicts = SmallVec<[Verdict; 4]>;
pub type Receipts = SmallVec<[u64; 2]>;

/// Adds each member's share of a call that is decided here and now, and so keeps no key.
#[inline(always)]
pub fn add_shares<'a>(
    shares: &mut Shares<'a>,
    route: &'a Route,
    members: &[Member],
    key: Argument,
    cost: Argument,
) -> PyResult<()> {
    let (key, cost) = (
        Spread::new("key", key, members)?,
        Spread::new("cost", cost, members)?,
    );
    for (index, member) in members.iter().enumerate() {
        let place = route.place(index);
        let hash = key.with(member, |key| key::hash(&place.table, key))?;
        shares.push(Share {
            place,
            hash,
            cost: cost.with(member, arguments::cost)?,
        });
    }
    Ok(())
}

/// Decides on this host, and leaves each share's verdict in `verdicts`. Nothing is counted.
#[inline(always)]
pub fn decide<const FIGURES: bool>(
    shares: &[Share],
    spend: bool,
    longest_turn: u64,
    verdicts: &mut Verdicts,
) {
    verdicts.resize(shares.len(), Verdict::default());
    decide_all::<FIGURES>(shares, spend, longest_turn, verdicts);
}

#[inline(always)]
pub fn tightest(shares: &[Share], verdicts: &[Verdict]) -> Decision {
    let decisions = shares
        .iter()
        .zip(verdicts)
        .map(|(share, verdict)| Decision::new(&share.place.policy, *verdict));
    Decision::tightest(decisions).expect("a limiter has a member")
}

/// Spends and counts if the call need not wait for the store, a turn or earlier waiters.
#[inline(always)]
pub fn take_at_once<const FIGURES: bool>(
    route: &Route,
    shares: &[Share],
    verdicts: &mut Verdicts,
) -> bool {
    if route.runner.is_some()
        || queue::anyone_waits() && queue::has_waiters(&subjects(shares.iter().copied()))
    {
        return false;
    }
    decide::<FIGURES>(shares, true, 0, verdicts);
    let outcome = Brief::of_all(verdicts);
    if outcome.allowed {
        route.count(outcome);
    }
    outcome.allowed
}

/// A call that keeps its keys, to wait with, to send to another host or to undo.
#[derive(Default)]
pub struct Request(pub SmallVec<[Item; 1]>);

impl Request {
    #[inline(always)]
    pub fn new(op: Op, members: &[Member], key: Argument, cost: Argument) -> PyResult<Self> {
        let mut request = Self::default();
        if let [Member { name: None, .. }] = members
            && op == Op::Take
        {
            request.add(0, key, arguments::cost(cost)?)?;
        } else {
            request.spread(op, members, key, cost)?;
        }
        Ok(request)
    }

    /// A plain limiter's call with no arguments.
    #[inline(always)]
    pub fn keyless() -> Self {
        Self(SmallVec::from_buf([Item {
            member: 0,
            key: key::none(),
            cost: 1,
        }]))
    }

    fn spread(
        &mut self,
        op: Op,
        members: &[Member],
        key: Argument,
        cost: Argument,
    ) -> PyResult<()> {
        let key = Spread::new("key", key, members)?;
        for_each_cost(op, members, cost, |index, cost| {
            key.with(&members[index], |key| self.add(index, key, cost))
        })?;
        if op == Op::Release {
            self.0
                .retain(|item| members[item.member].policy().holds_permits());
        }
        Ok(())
    }

    #[inline(always)]
    fn add(&mut self, member: usize, key: Argument, cost: u64) -> PyResult<()> {
        let at = self.0.len();
        self.0.push(Item {
            member,
            cost,
            ..Item::default()
        });
        key::encode(&mut self.0[at].key, key)
    }

    pub fn parts<'py>(&self, py: Python<'py>, route: &Route) -> Vec<Part<'py>> {
        self.0
            .iter()
            .map(|item| item.part(py, route, item.cost, 0))
            .collect()
    }
}

impl Item {
    #[inline(always)]
    pub fn share<'a>(&self, route: &'a Route) -> Share<'a> {
        let place = route.place(self.member);
        Share {
            place,
            hash: key::hash_encoded(&place.table, &self.key),
            cost: self.cost,
        }
    }

    pub fn part<'py>(&self, py: Python<'py>, route: &Route, cost: u64, receipt: u64) -> Part<'py> {
        let place = route.places[self.member].bind(py).clone();
        (place, PyBytes::new(py, &self.key), cost, receipt)
    }

    /// Gives back this item's permits, if it has any. False if that cannot be done here and now.
    #[inline]
    pub fn let_go(&self, route: &Route, receipt: Option<u64>) -> bool {
        if !route.place(self.member).policy.holds_permits() {
            return true;
        }
        let Share { place, hash, cost } = self.share(route);
        let done = route.runner.is_none() && place.give_back(hash, cost, receipt).is_ok();
        if done {
            announce(place, hash);
        }
        done
    }
}
