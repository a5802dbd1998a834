//! Counts a decision under its limiter and under each name in it, and now and then by key.

use pyo3::prelude::*;
use smallvec::SmallVec;

use super::binding::Binding;
use super::decision::Decision;
use super::demand::{Argument, Demands, Member, Spread};
use super::key::{self, Encoded};
use super::labels::label_of;
use super::state::PyBudget;
use crate::store::Count;

/// The members of an `AllOf` that are listed under one name. The first has their counts.
pub struct Listed {
    first: usize,
    members: u32,
}

/// Where a call's keys are to be had, should it be sampled.
#[derive(Clone, Copy)]
pub enum Keys<'a, 'py> {
    Given(&'a [Member], Argument<'a, 'py>),
    Kept(&'a Demands, Argument<'a, 'py>),
    Sent(&'a super::call::Call, Python<'py>),
}

/// What is counted of a decision.
#[derive(Clone, Copy)]
pub struct Tallied {
    pub is_allowed: bool,
    degraded: bool,
    refused_by: u32,
}

impl From<&Decision> for Tallied {
    #[inline(always)]
    fn from(decision: &Decision) -> Self {
        Self {
            is_allowed: decision.verdict.allowed(),
            degraded: decision.verdict.degraded,
            refused_by: decision.refused_by,
        }
    }
}

pub fn member_bit(member: usize) -> u32 {
    1 << member.min(31)
}

pub fn listed(budgets: &[Py<PyBudget>]) -> SmallVec<Listed, 2> {
    let name = |at: usize| Some(budgets[at].get().local.overrides.as_ref()?.limit);
    let like = |at| (0..budgets.len()).filter(move |other| name(*other) == name(at));
    let firsts =
        (0..budgets.len()).filter(|at| name(*at).is_some() && like(*at).next() == Some(*at));
    let members = |first| like(first).fold(0, |all, at| all | member_bit(at));
    firsts
        .map(|first| Listed {
            first,
            members: members(first),
        })
        .collect()
}

impl Binding {
    #[inline(always)]
    pub fn count<'a, 'py: 'a>(&self, decision: &Decision, keys: impl Fn() -> Keys<'a, 'py>) {
        self.count_as(decision.into(), keys);
    }

    #[inline(always)]
    pub fn count_as<'a, 'py: 'a>(&self, outcome: Tallied, keys: impl Fn() -> Keys<'a, 'py>) {
        let Tallied {
            is_allowed,
            degraded,
            refused_by,
        } = outcome;
        let is_refusal = refused_by != 0;
        if self.tally.count_call(false, is_refusal, degraded) {
            self.sample(0, is_refusal, keys());
        }
        for Listed { first, members } in &self.listed {
            let is_own_refusal = refused_by & members != 0;
            // A call that another member refused has not reached this one.
            if (is_own_refusal || is_allowed)
                && self
                    .budget(*first)
                    .table
                    .count_call(true, is_own_refusal, degraded)
            {
                self.sample(*first, is_own_refusal, keys());
            }
        }
    }

    pub fn count_wait(&self, nanos: u64) {
        let members = (self.listed.iter()).map(|it| (true, &*self.budget(it.first).table));
        for (is_member, table) in members.chain([(false, &*self.tally)]) {
            table.count(is_member, Count::Waited);
            table.add_wait(nanos);
        }
    }

    #[cold]
    #[inline(never)]
    fn sample(&self, member: usize, is_refusal: bool, keys: Keys) {
        let (mut encoded, budget) = (Encoded::new(), self.budgets[member].get());
        let origin = match keys {
            Keys::Given(members, given) => {
                let spread = Spread::new("key", given, members);
                _ = spread
                    .and_then(|it| it.with(&members[member], |key| key::encode(&mut encoded, key)));
                None
            }
            Keys::Kept(demands, origin) => {
                encoded.extend_from_slice_copy(&demands.0[member].key);
                origin.cloned()
            }
            Keys::Sent(call, py) => {
                encoded.extend_from_slice_copy(call.parts[member].get().key.as_bytes(py));
                call.origin.as_ref().map(|it| it.bind(py).clone())
            }
        };
        let (client, table) = (budget.client_in(&encoded), &budget.local.table);
        let hash = table.salted(key::hash_encoded(table, client));
        table.count_busy(hash, &label_of(client, origin.as_ref()), is_refusal);
    }
}
