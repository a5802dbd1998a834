//! Giving back. It is done before any Python code runs, which an interrupt could cut short.

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;

use super::call::{Call, Part, Parts};
use super::leases::Account;
use super::waiting::announce;
use crate::algorithm::Op;
use crate::engine::{Claim, Release};

/// Gives back the spend that a part's receipt names, to its table or to the book of leases.
pub fn give_back(py: Python<'_>, part: &Part) -> PyResult<()> {
    if let Some(account) = Account::of(py, part) {
        return account.give_back(part.cost);
    }
    let claim = part.claim(py);
    let is_any = part.receipt == 0 && claim.budget.policy.traits().holds_permits;
    let receipt = (!is_any).then_some(part.receipt);
    claim.budget.give_back(claim.hash, claim.cost, receipt)?;
    announce(&claim);
    Ok(())
}

fn not_held(required: u64) -> PyErr {
    PyRuntimeError::new_err(format!(
        "cannot release {required}: this process does not hold that many permits for the key"
    ))
}

/// Gives back `cost` permits if this process holds the claim's, and otherwise raises.
#[inline(always)]
fn release(claim: &Claim, cost: u64) -> PyResult<()> {
    match claim.budget.release(claim.hash, cost, claim.cost)? {
        Release::Done => Ok(()),
        Release::NotHeld => Err(not_held(claim.cost)),
    }
}

/// Gives back the permits of every claim, or raises and gives back none.
#[inline(always)]
pub fn release_all(claims: &[Claim]) -> PyResult<()> {
    if claims.len() > 1 {
        claims.iter().try_for_each(|claim| release(claim, 0))?;
    }
    (claims.iter()).try_for_each(|claim| release(claim, claim.cost).inspect(|()| announce(claim)))
}

/// `release_all` for a call with remote parts. Returns the call that tells their stores.
pub fn release_parts(py: Python<'_>, call: &Call) -> PyResult<Option<Call>> {
    let parts = || call.parts.iter().map(Py::get);
    for part in parts() {
        match Account::of(py, part) {
            Some(account) if account.held() < part.cost => return Err(not_held(part.cost)),
            Some(_) => {}
            None => release(&part.claim(py), 0)?,
        }
    }
    let mut to_tell = Parts::new();
    for part in parts() {
        give_back(py, part)?;
        if part.budget.get().leasing.is_some() && part.cost > 0 {
            to_tell.push(Py::new(py, part.costing(py, 0, 0))?);
        }
    }
    Ok((!to_tell.is_empty()).then(|| Call::new(py, &call.binding, Op::Revoke, to_tell, 0)))
}
