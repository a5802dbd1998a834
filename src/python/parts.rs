//! Calls in the form that every store takes: an `Op` over parts.

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use super::decision::Decision;
use super::key::hash_encoded;
use super::state::PyPlace;
use super::waiting::announce;
use crate::algorithm::Verdict;
use crate::engine::{Place, Release, Share, decide_all};

/// `docs/architecture.md` says what each does.
#[pyclass(
    frozen,
    eq,
    hash,
    from_py_object,
    rename_all = "UPPERCASE",
    module = "tidegate._native"
)]
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Op {
    Peek,
    Take,
    Refund,
    Charge,
    Revoke,
    Release,
    Pause,
    Reset,
}

/// (place, encoded key, cost, receipt)
pub type Part<'py> = (Bound<'py, PyPlace>, Bound<'py, PyBytes>, u64, u64);

pub fn share_of<'a>((place, key, cost, _): &'a Part<'_>) -> Share<'a> {
    let place = &place.get().local;
    Share {
        place,
        hash: hash_encoded(&place.table, key.as_bytes()),
        cost: *cost,
    }
}

/// Gives back `cost` permits if this process holds `required`, and otherwise raises.
#[inline(always)]
pub fn release(place: &Place, hash: u64, cost: u64, required: u64) -> PyResult<()> {
    match place.release(hash, cost, required)? {
        Release::Done => Ok(()),
        Release::NotHeld => Err(PyRuntimeError::new_err(format!(
            "cannot release {required}: this process does not hold that many permits for the key"
        ))),
    }
}

/// Carries out a call on this host's tables.
#[pyfunction]
#[pyo3(signature = (op, parts, nanos, /))]
pub fn run_local(op: Op, parts: Vec<Part<'_>>, nanos: u64) -> PyResult<Vec<Decision>> {
    let shares: Vec<_> = parts.iter().map(share_of).collect();
    if op == Op::Release && shares.len() > 1 {
        for share in &shares {
            release(share.place, share.hash, 0, share.cost)?;
        }
    }
    for (&Share { place, hash, cost }, (.., receipt)) in shares.iter().zip(&parts) {
        match op {
            Op::Peek | Op::Take => {
                let mut verdicts = vec![Verdict::default(); shares.len()];
                decide_all::<true>(&shares, op == Op::Take, nanos, &mut verdicts);
                let decision =
                    |(share, verdict): (&Share, _)| Decision::new(&share.place.policy, verdict);
                return Ok(shares.iter().zip(verdicts).map(decision).collect());
            }
            Op::Charge => place.charge(hash, cost)?,
            Op::Pause => place.pause(hash, nanos)?,
            Op::Refund => place.give_back(hash, cost, None)?,
            // Permits are given back with no receipt by `with limiter:`, which keeps none.
            Op::Revoke if *receipt == 0 && place.policy.holds_permits() => {
                place.give_back(hash, cost, None)?
            }
            Op::Revoke => place.give_back(hash, cost, Some(*receipt))?,
            Op::Release => release(place, hash, cost, cost)?,
            Op::Reset => place.reset(hash)?,
        }
        if !matches!(op, Op::Charge | Op::Pause) {
            announce(place, hash);
        }
    }
    Ok(Vec::new())
}
