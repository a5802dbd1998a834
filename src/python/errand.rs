//! The calls that buy units ahead for a server's stock, and that give back what is left.

use parking_lot::Mutex;
use pyo3::prelude::*;

use super::call::{Call, Part};
use super::decision::Decision;
use crate::algorithm::lua::{self, Terms};
use crate::algorithm::{Lot, Op, Outcome, Policy, Verdict};
use crate::engine::{Claim, Order, draw_all};

/// What makes a `TAKE` or a `REVOKE` of one part such a call.
pub enum Errand {
    /// With what it bought, if that could not be shelved.
    Buy(Order, Mutex<Option<Lot>>),
    Return(Lot),
}

impl Errand {
    fn call(self, py: Python<'_>, cause: &Call, part: &Part) -> PyResult<Call> {
        let (op, part, nanos) = match &self {
            Self::Buy(order, _) => (Op::Take, part.costing(py, order.units, 0), order.life),
            Self::Return(lot) => (Op::Revoke, part.costing(py, lot.units, lot.receipt), 0),
        };
        let parts = [Py::new(py, part)?].into_iter().collect();
        let mut call = Call::new(py, &cause.binding, op, parts, nanos);
        call.errand = Some(Box::new(self));
        Ok(call)
    }

    /// The policy to put to the store.
    pub fn policy(&self, in_force: Policy) -> Policy {
        let terms = in_force
            .prepayment()
            .filter(|_| matches!(self, Self::Buy(..)));
        terms.map_or(in_force, |terms| terms.with_reserve)
    }

    pub fn add_to(&self, terms: &mut Terms) {
        match self {
            Self::Buy(order, _) => _ = terms.number(order.life),
            Self::Return(lot) => terms.ledger(lot.ledger),
        }
    }

    /// `rest` is what follows the verdict in the reply.
    pub fn answered(&self, claim: &Claim, verdict: &Verdict, rest: &[u8]) {
        // The wait at a pause would be that for a whole lot.
        if verdict.outcome != Outcome::Paused {
            _ = claim.budget.mirror(claim.hash, verdict, 0);
        }
        if let (Self::Buy(order, unshelved), true) = (self, verdict.allowed()) {
            let lot = Lot {
                units: order.units,
                receipt: verdict.receipt,
                ledger: lua::read_ledger(rest).unwrap_or_default(),
            };
            if !claim.shelve(*order, lot, verdict.reset) {
                *unshelved.lock() = Some(lot);
            }
        }
    }
}

/// The decisions of a `PEEK` or a `TAKE`, if this server has paid ahead for every part.
#[pyfunction]
#[pyo3(signature = (call, /))]
pub fn draw(py: Python<'_>, call: &Call) -> Option<Vec<Decision>> {
    let claims = has_stock(call).then(|| call.claims(py))?;
    draw_all::<true>(&claims, call.takes()).map(|verdicts| Call::decisions(&claims, verdicts))
}

fn has_stock(call: &Call) -> bool {
    (call.parts.iter()).all(|part| part.get().budget.get().local.stock.is_some())
}

/// What to send ahead of a call that is going to the store.
#[pyfunction]
#[pyo3(signature = (call, may_buy, /))]
pub fn errands_before(py: Python<'_>, call: &Call, may_buy: bool) -> PyResult<Vec<Call>> {
    let (may_buy, mut errands) = (may_buy && call.takes() && has_stock(call), Vec::new());
    for part in call.parts.iter().map(Py::get) {
        if part.budget.get().local.stock.is_none() {
            continue;
        }
        let claim = part.claim(py);
        let (leftover, order) = match call.op {
            Op::Take if may_buy && claim.is_in_stock() => (None, None),
            Op::Peek | Op::Take => claim.restock(may_buy),
            Op::Revoke | Op::Release => (None, None),
            _ => (claim.close_stock(), None),
        };
        let purchase = order.map(|order| Errand::Buy(order, Mutex::default()));
        for errand in leftover.map(Errand::Return).into_iter().chain(purchase) {
            errands.push(errand.call(py, call, part)?);
        }
    }
    Ok(errands)
}

/// The call that gives back what is left of a purchase, once.
#[pyfunction]
#[pyo3(signature = (purchase, /))]
pub fn return_of(py: Python<'_>, purchase: &Call) -> PyResult<Option<Call>> {
    let Some(Errand::Buy(order, unshelved)) = purchase.errand.as_deref() else {
        return Ok(None);
    };
    let (part, own) = (purchase.parts[0].get(), unshelved.lock().take());
    let lot = own.or_else(|| part.claim(py).leftover_of(*order));
    lot.map(|lot| Errand::Return(lot).call(py, purchase, part))
        .transpose()
}
