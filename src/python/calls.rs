//! The bodies of `Core`'s hot methods. A limiter with one member on this host takes a short cut.

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyList, PyString};

use super::arguments::{self, wrong_type};
use super::decision::Decision;
use super::key;
use super::limiter::{Core, route_of};
use super::parts::{Op, Part};
use super::raw::{call, call_method};
use super::request::{self, Argument, Request, Shares, Verdicts, add_shares};
use super::route::{Brief, Route};
use crate::algorithm::{Ask, FOREVER, Verdict};
use crate::engine::Place;
use crate::store::Table;
use crate::wait::queue;

/// How many of a batch's lookups are started together.
const WARMED_AT_ONCE: usize = 32;

type Limiter<'a, 'py> = &'a Bound<'py, Core>;

/// The place of a limiter whose calls take the short cut.
#[inline(always)]
pub fn sole_place<'a>(limiter: Limiter, route: &'a Route) -> Option<&'a Place> {
    route.sole.as_ref().filter(|_| limiter.get().plain)
}

#[inline(always)]
pub fn decide_alone<const FIGURES: bool>(
    place: &Place,
    key: Argument,
    cost: Argument,
    spend: bool,
    longest_turn: u64,
) -> PyResult<Verdict> {
    let (hash, cost) = (key::hash(&place.table, key)?, arguments::cost(cost)?);
    Ok(place.decide::<FIGURES>(
        hash,
        Ask {
            cost,
            spend,
            longest_turn,
        },
    ))
}

/// `try_acquire`, or None if the state is on another host.
#[inline(always)]
pub fn try_here(limiter: Limiter, key: Argument, cost: Argument) -> PyResult<Option<bool>> {
    let route = route_of(limiter)?.get();
    let outcome = match sole_place(limiter, route) {
        Some(place) => Brief::of(&decide_alone::<false>(place, key, cost, true, FOREVER)?),
        None if route.runner.is_some() => return Ok(None),
        None => try_together(limiter, route, key, cost)?,
    };
    route.count(outcome);
    Ok(Some(outcome.allowed))
}

#[inline(never)]
fn try_together(limiter: Limiter, route: &Route, key: Argument, cost: Argument) -> PyResult<Brief> {
    let (mut shares, mut verdicts) = (Shares::new(), Verdicts::new());
    add_shares(&mut shares, route, &limiter.get().members, key, cost)?;
    request::decide::<false>(&shares, true, FOREVER, &mut verdicts);
    Ok(Brief::of_all(&verdicts))
}

/// `hit` or `peek`, or None if the state is on another host.
#[inline(never)]
pub fn decide_here<'py>(
    limiter: Limiter<'_, 'py>,
    key: Argument,
    cost: Argument,
    spend: bool,
) -> PyResult<Option<Bound<'py, Decision>>> {
    let (py, route) = (limiter.py(), route_of(limiter)?.get());
    let decision = if let Some(place) = sole_place(limiter, route) {
        let verdict = decide_alone::<true>(place, key, cost, spend, FOREVER)?;
        Bound::new(py, Decision::new(&place.policy, verdict))?
    } else if route.runner.is_some() {
        return Ok(None);
    } else {
        let (mut shares, mut verdicts) = (Shares::new(), Verdicts::new());
        add_shares(&mut shares, route, &limiter.get().members, key, cost)?;
        request::decide::<true>(&shares, spend, FOREVER, &mut verdicts);
        Bound::new(py, request::tightest(&shares, &verdicts))?
    };
    if spend {
        route.count(Brief::of(&decision.get().verdict));
    }
    Ok(Some(decision))
}

/// `hit`, wherever the state is.
#[inline(never)]
pub fn hit<'py>(
    limiter: Limiter<'_, 'py>,
    key: Argument,
    cost: Argument,
) -> PyResult<Bound<'py, Decision>> {
    let py = limiter.py();
    // It takes a second turn only if the limiter is moved in the middle of the call.
    loop {
        if let Some(decision) = decide_here(limiter, key, cost, true)? {
            return Ok(decision);
        }
        let route = route_of(limiter)?.get();
        if let Some(runner) = &route.runner {
            let request = Request::new(Op::Take, &limiter.get().members, key, cost)?;
            let call = (Op::Take, request.parts(py, route), FOREVER);
            let decisions = call_method(runner.bind(py), intern!(py, "_run"), call)?;
            return Bound::new(py, route.conclude(decisions.extract()?, false)?);
        }
    }
}

/// True if `acquire` was granted without any waiting. Otherwise nothing is spent or counted.
#[inline(always)]
pub fn acquire_here(limiter: Limiter, key: Argument, cost: Argument) -> PyResult<bool> {
    let route = route_of(limiter)?.get();
    let Some(place) = sole_place(limiter, route).filter(|_| !queue::anyone_waits()) else {
        return acquire_in_order(limiter, route, key, cost);
    };
    let outcome = Brief::of(&decide_alone::<false>(place, key, cost, true, 0)?);
    if outcome.allowed {
        route.count(outcome);
    }
    Ok(outcome.allowed)
}

#[inline(never)]
fn acquire_in_order(
    limiter: Limiter,
    route: &Route,
    key: Argument,
    cost: Argument,
) -> PyResult<bool> {
    let (mut shares, mut verdicts) = (Shares::new(), Verdicts::new());
    add_shares(&mut shares, route, &limiter.get().members, key, cost)?;
    Ok(request::take_at_once::<false>(
        route,
        &shares,
        &mut verdicts,
    ))
}

/// Converts every key before any is spent on. The cost is checked even if there are none.
fn each_key<T>(
    limiter: Limiter,
    keys: &Bound<'_, PyAny>,
    cost: Argument,
    mut convert: impl FnMut(Argument) -> PyResult<T>,
) -> PyResult<Vec<T>> {
    request::for_each_cost(Op::Take, &limiter.get().members, cost, |_, _| Ok(()))?;
    let is_one_key = keys.is_instance_of::<PyString>() || keys.is_instance_of::<PyBytes>();
    match keys.try_iter() {
        Ok(iterator) if !is_one_key => {
            // Any other iterable may be a generator, which runs Python code.
            let list = match keys.cast_exact::<PyList>() {
                Ok(list) => list.clone(),
                Err(_) => call(&keys.py().get_type::<PyList>(), (iterator,))?.cast_into()?,
            };
            list.iter().map(|key| convert(Some(&key))).collect()
        }
        _ => Err(wrong_type("keys", "an iterable of keys", keys)),
    }
}

pub fn batch<'py>(
    limiter: Limiter<'_, 'py>,
    keys: &Bound<'_, PyAny>,
    cost: Argument,
) -> PyResult<Vec<Vec<Part<'py>>>> {
    let (members, route) = (&limiter.get().members, route_of(limiter)?.get());
    each_key(limiter, keys, cost, |key| {
        Ok(Request::new(Op::Take, members, key, cost)?.parts(limiter.py(), route))
    })
}

pub fn try_many(limiter: Limiter, keys: &Bound<'_, PyAny>, cost: Argument) -> PyResult<Vec<bool>> {
    let (py, route) = (limiter.py(), route_of(limiter)?.get());
    let outcomes: Vec<_> = if let Some(place) = sole_place(limiter, route) {
        let hashes = each_key(limiter, keys, cost, |key| key::hash(&place.table, key))?;
        let ask = Ask {
            cost: arguments::cost(cost)?,
            spend: true,
            longest_turn: FOREVER,
        };
        py.detach(|| {
            let mut outcomes = Vec::with_capacity(hashes.len());
            for hashes in hashes.chunks(WARMED_AT_ONCE) {
                Table::warm(hashes.iter().map(|hash| (&*place.table, *hash)));
                for hash in hashes {
                    outcomes.push(Brief::of(&place.decide::<false>(*hash, ask)));
                }
            }
            outcomes
        })
    } else if let Some(runner) = &route.runner {
        let calls = (batch(limiter, keys, cost)?,);
        let answers = call_method(runner.bind(py), intern!(py, "_take_many"), calls)?;
        let outcome = |decisions: Bound<'_, PyAny>| {
            Ok(Brief::of(
                &Decision::_tightest(decisions.extract()?)?.verdict,
            ))
        };
        answers
            .try_iter()?
            .map(|answer| outcome(answer?))
            .collect::<PyResult<_>>()?
    } else {
        let (members, mut shares, mut verdicts) =
            (&limiter.get().members, Shares::new(), Verdicts::new());
        each_key(limiter, keys, cost, |key| {
            add_shares(&mut shares, route, members, key, cost)
        })?;
        let width = members.len();
        py.detach(|| {
            let mut outcomes = Vec::with_capacity(shares.len() / width);
            for calls in shares.chunks(WARMED_AT_ONCE * width) {
                Table::warm(calls.iter().map(|share| (&*share.place.table, share.hash)));
                for call in calls.chunks(width) {
                    request::decide::<false>(call, true, FOREVER, &mut verdicts);
                    outcomes.push(Brief::of_all(&verdicts));
                }
            }
            outcomes
        })
    };
    route.count_many(&outcomes);
    Ok(outcomes.iter().map(|outcome| outcome.allowed).collect())
}
