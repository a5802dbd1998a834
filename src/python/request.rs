//! A call's key and cost, checked and spread over a limiter's members.

use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyInt, PyMapping, PyString};
use smallvec::SmallVec;

use super::arguments;
use super::decision::Decision;
use super::key::{self, Encoded};
use super::parts::{Op, Part};
use super::policy::PyPolicy;
use super::route::Route;
use super::waiting::announce;
use crate::algorithm::{Ask, Policy};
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
#[derive(Clone, Default)]
pub struct Item {
    pub member: usize,
    pub key: Encoded,
    pub cost: u64,
}

/// A `key` or `cost` argument.
pub enum Spread<'a, 'py> {
    Same(Argument<'a, 'py>),
    ByName(&'a Bound<'py, PyMapping>),
}

impl<'a, 'py> Spread<'a, 'py> {
    pub fn new(name: &str, value: Argument<'a, 'py>, members: &[Member]) -> PyResult<Self> {
        let mapping = value
            .filter(|_| members.iter().any(|member| member.name.is_some()))
            .filter(|value| {
                !value.is_exact_instance_of::<PyString>() && !value.is_exact_instance_of::<PyInt>()
            })
            .and_then(|value| value.cast::<PyMapping>().ok());
        let Some(mapping) = mapping else {
            return Ok(Self::Same(value));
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

    /// None if it was not given, or is a mapping that leaves the member out.
    pub fn of(&self, member: &Member) -> PyResult<Option<Bound<'py, PyAny>>> {
        match (self, &member.name) {
            (Self::Same(value), _) => Ok(value.cloned()),
            (Self::ByName(mapping), Some(name)) if mapping.contains(name)? => {
                mapping.get_item(name).map(Some)
            }
            (Self::ByName(_), _) => Ok(None),
        }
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
        let own = cost.of(member)?;
        let amount = arguments::cost(own.as_ref())?;
        if matches!(op, Op::Refund | Op::Charge) && cost.is_by_name() && own.is_none() {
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

#[derive(Clone, Default)]
pub struct Request(pub SmallVec<[Item; 2]>);

pub type Receipts = SmallVec<[u64; 3]>;

impl Request {
    #[inline]
    pub fn new(op: Op, members: &[Member], key: Argument, cost: Argument) -> PyResult<Self> {
        let mut request = Self::default();
        if let [Member { name: None, .. }] = members
            && op == Op::Take
        {
            request.add(0, key, arguments::cost(cost)?)?;
            return Ok(request);
        }
        let key = Spread::new("key", key, members)?;
        for_each_cost(op, members, cost, |index, cost| {
            request.add(index, key.of(&members[index])?.as_ref(), cost)
        })?;
        if op == Op::Release {
            request
                .0
                .retain(|item| members[item.member].policy().holds_permits());
        }
        Ok(request)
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

    #[inline]
    pub fn shares<'a>(&self, route: &'a Route) -> SmallVec<[Share<'a>; 3]> {
        self.0.iter().map(|item| item.share(route)).collect()
    }

    pub fn parts<'py>(&self, py: Python<'py>, route: &Route) -> Vec<Part<'py>> {
        self.0
            .iter()
            .map(|item| item.part(py, route, item.cost, 0))
            .collect()
    }

    /// Decides on this host. Nothing is counted.
    #[inline]
    pub fn decide(&self, route: &Route, spend: bool, longest_turn: u64) -> (Decision, Receipts) {
        if let [item] = &self.0[..] {
            let Share { place, hash, cost } = item.share(route);
            let verdict = place.decide::<true>(
                hash,
                Ask {
                    cost,
                    spend,
                    longest_turn,
                },
            );
            let receipts = Receipts::from_buf_and_len([verdict.receipt, 0, 0], 1);
            return (Decision::new(&place.policy, verdict), receipts);
        }
        let shares = self.shares(route);
        let verdicts = decide_all(&shares, spend, longest_turn);
        let decisions = shares.iter().zip(&verdicts);
        let decisions =
            decisions.map(|(share, verdict)| Decision::new(&share.place.policy, *verdict));
        let decision = Decision::tightest(decisions).expect("a limiter has a member");
        (
            decision,
            verdicts.iter().map(|verdict| verdict.receipt).collect(),
        )
    }

    /// Spends and counts if the call need not wait for the store, a turn or earlier waiters.
    #[inline]
    pub fn take_at_once(&self, route: &Route) -> Option<(Decision, Receipts)> {
        if route.runner.is_some() || queue::anyone_waits() && self.others_wait(route) {
            return None;
        }
        let taken = Some(self.decide(route, true, 0)).filter(|(d, _)| d.verdict.allowed())?;
        route.count(&taken.0.verdict);
        Some(taken)
    }

    fn others_wait(&self, route: &Route) -> bool {
        queue::has_waiters(&super::waiting::subjects(self.shares(route)))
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
