//! The native base of `Limiter`: the calls that are worth keeping out of Python.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;

use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyBytes, PyString};
use smallvec::SmallVec;

use super::arguments::{self, Given, wrong_type};
use super::decision::Decision;
use super::grant::{self, Grant, Unfinished};
use super::key;
use super::parts::{self, Op, Part};
use super::policy::PyPolicy;
use super::request::{Argument, Item, Member, Request};
use super::route::Route;
use super::state::PyTable;
use super::waiting::announce;
use crate::algorithm::{Ask, FOREVER, Verdict};
use crate::engine::Place;
use crate::store::{Log, process};
use crate::wait::queue;

#[pyclass(frozen, subclass, module = "tidegate._native")]
pub struct Core {
    /// Earlier routes are kept, because other threads may be in the middle of a call on them.
    routes: Log<Py<Route>>,
    pub members: SmallVec<[Member; 1]>,
    /// Whether there is one member, with no name for a mapping to use.
    plain: bool,
    own_table: OnceLock<Py<PyTable>>,
}

type This<'a, 'py> = &'a Bound<'py, Core>;

#[inline(always)]
pub fn route_of<'a>(limiter: This<'a, '_>) -> PyResult<&'a Py<Route>> {
    match limiter.get().routes.newest_first().next() {
        Some(route) if route.get().epoch.load(Relaxed) == process::epoch() => Ok(route),
        _ => bind(limiter),
    }
}

#[cold]
fn bind<'a>(limiter: This<'a, '_>) -> PyResult<&'a Py<Route>> {
    let epoch = process::epoch();
    let route = limiter
        .call_method0(intern!(limiter.py(), "_bind"))?
        .cast_into::<Route>()?;
    if route.get().places.len() != limiter.get().members.len() {
        return Err(PyRuntimeError::new_err(
            "a route needs one place for each member",
        ));
    }
    route.get().epoch.store(epoch, Relaxed);
    Ok(limiter.get().routes.push(route.unbind()))
}

/// The route and place of a limiter whose calls need no `Request`.
#[inline(always)]
fn direct<'a>(limiter: This<'a, '_>) -> PyResult<Option<(&'a Route, &'a Place)>> {
    let route = route_of(limiter)?.get();
    Ok((limiter.get().plain && route.runner.is_none()).then(|| (route, route.place(0))))
}

#[inline(always)]
fn decide_directly<const FIGURES: bool>(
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
fn try_here(limiter: This, key: Argument, cost: Argument) -> PyResult<Option<bool>> {
    let Some((route, place)) = direct(limiter)? else {
        return Ok(decide_here(limiter, key, cost, true)?.map(|d| d.verdict.allowed()));
    };
    let verdict = decide_directly::<false>(place, key, cost, true, FOREVER)?;
    route.count(&verdict);
    Ok(Some(verdict.allowed()))
}

/// `hit` or `peek`, or None if the state is on another host.
#[inline(never)]
fn decide_here(
    limiter: This,
    key: Argument,
    cost: Argument,
    spend: bool,
) -> PyResult<Option<Decision>> {
    let route = route_of(limiter)?.get();
    let decision = if route.runner.is_some() {
        return Ok(None);
    } else if limiter.get().plain {
        let place = route.place(0);
        Decision::new(
            &place.policy,
            decide_directly::<true>(place, key, cost, spend, FOREVER)?,
        )
    } else {
        Request::new(Op::Take, &limiter.get().members, key, cost)?
            .decide(route, spend, FOREVER)
            .0
    };
    if spend {
        route.count(&decision.verdict);
    }
    Ok(Some(decision))
}

#[cold]
fn hit_remote(limiter: This, key: Argument, cost: Argument) -> PyResult<Decision> {
    let (py, route) = (limiter.py(), route_of(limiter)?.get());
    let request = Request::new(Op::Take, &limiter.get().members, key, cost)?;
    let Some(runner) = &route.runner else {
        return Ok(request.decide(route, true, FOREVER).0);
    };
    let call = (Op::Take, request.parts(py, route), FOREVER);
    let decisions = runner.bind(py).call_method1(intern!(py, "_run"), call)?;
    route.conclude(decisions.extract()?, false)
}

/// True if `acquire` was granted without any waiting.
#[inline(always)]
fn acquire_here(limiter: This, key: Argument, cost: Argument) -> PyResult<bool> {
    match direct(limiter)? {
        Some((route, place)) if !queue::anyone_waits() => {
            let verdict = decide_directly::<false>(place, key, cost, true, 0)?;
            if verdict.allowed() {
                route.count(&verdict);
            }
            Ok(verdict.allowed())
        }
        _ => {
            let request = Request::new(Op::Take, &limiter.get().members, key, cost)?;
            Ok(request.take_at_once(route_of(limiter)?.get()).is_some())
        }
    }
}

fn each_key<'py, T>(
    keys: &Bound<'py, PyAny>,
    mut convert: impl FnMut(Argument<'_, 'py>) -> PyResult<T>,
) -> PyResult<Vec<T>> {
    let is_one_key = keys.is_instance_of::<PyString>() || keys.is_instance_of::<PyBytes>();
    match keys.try_iter() {
        Ok(keys) if !is_one_key => keys.map(|key| convert(Some(&key?))).collect(),
        _ => Err(wrong_type("keys", "an iterable of keys", keys)),
    }
}

impl Core {
    fn requests(&self, keys: &Bound<'_, PyAny>, cost: Argument) -> PyResult<Vec<Request>> {
        Request::new(Op::Take, &self.members, None, cost)?;
        each_key(keys, |key| Request::new(Op::Take, &self.members, key, cost))
    }
}

#[pymethods]
impl Core {
    #[new]
    fn new(members: Vec<(Option<Py<PyString>>, Py<PyPolicy>)>) -> PyResult<Self> {
        if members.is_empty() {
            return Err(PyValueError::new_err("a limiter needs a member"));
        }
        Ok(Self {
            routes: Log::default(),
            plain: matches!(members[..], [(None, _)]),
            members: members
                .into_iter()
                .map(|(name, policy)| Member { name, policy })
                .collect(),
            own_table: OnceLock::new(),
        })
    }

    /// Spend `cost` if it fits, and say whether it did.
    #[pyo3(signature = (key=None, cost=Given::NOT), text_signature = "($self, key=None, cost=1)")]
    fn try_acquire(
        this: &Bound<'_, Self>,
        key: Option<&Bound<'_, PyAny>>,
        cost: Given,
    ) -> PyResult<bool> {
        match try_here(this, key, cost.get())? {
            Some(allowed) => Ok(allowed),
            None => Ok(hit_remote(this, key, cost.get())?.verdict.allowed()),
        }
    }

    /// Spend `cost` if it fits, and return the figures.
    #[pyo3(signature = (key=None, cost=Given::NOT), text_signature = "($self, key=None, cost=1)")]
    fn hit(
        this: &Bound<'_, Self>,
        key: Option<&Bound<'_, PyAny>>,
        cost: Given,
    ) -> PyResult<Decision> {
        match decide_here(this, key, cost.get(), true)? {
            Some(decision) => Ok(decision),
            None => hit_remote(this, key, cost.get()),
        }
    }

    /// Say whether `cost` would fit, and spend nothing.
    #[pyo3(signature = (key=None, cost=Given::NOT), text_signature = "($self, key=None, cost=1)")]
    fn peek(
        this: &Bound<'_, Self>,
        key: Option<&Bound<'_, PyAny>>,
        cost: Given,
    ) -> PyResult<Decision> {
        match decide_here(this, key, cost.get(), false)? {
            Some(decision) => Ok(decision),
            None => Ok(*call_remote(this, "_peek_remote", key, cost)?
                .cast::<Decision>()?
                .get()),
        }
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
        let timeout = arguments::timeout(timeout)?;
        if acquire_here(this, key, cost.get())? {
            return Ok(());
        }
        grant::wait(&Grant::new(this, key, cost.get(), timeout, timeout)?)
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
        let timeout = arguments::timeout(timeout)?;
        Grant::new(this, key, cost.get(), timeout, timeout)
    }

    /// Give back permits that this process holds. Limiters that have none ignore it.
    #[pyo3(signature = (key=None, cost=Given::NOT), text_signature = "($self, key=None, cost=1)")]
    fn release(
        this: &Bound<'_, Self>,
        key: Option<&Bound<'_, PyAny>>,
        cost: Given,
    ) -> PyResult<()> {
        let Some((_, place)) = direct(this)? else {
            return call_remote(this, "_release_remote", key, cost).map(drop);
        };
        let (hash, cost) = (key::hash(&place.table, key)?, arguments::cost(cost.get())?);
        parts::release(place, hash, cost, cost)?;
        announce(place, hash);
        Ok(())
    }

    /// `try_acquire` for each key in order, with the GIL released or in one round trip.
    #[pyo3(signature = (keys, cost=Given::NOT), text_signature = "($self, keys, cost=1)")]
    fn try_acquire_many(
        this: &Bound<'_, Self>,
        keys: &Bound<'_, PyAny>,
        cost: Given,
    ) -> PyResult<Vec<bool>> {
        let (py, route) = (this.py(), route_of(this)?.get());
        let brief = |verdict: Verdict| (verdict.allowed(), verdict.degraded);
        let outcomes: Vec<_> = if let Some(runner) = &route.runner {
            let batch = Self::_batch(this, keys, cost)?;
            let answers = runner
                .bind(py)
                .call_method1(intern!(py, "_take_many"), (batch,))?;
            let conclude =
                |decisions: Bound<'_, PyAny>| route.conclude(decisions.extract()?, false);
            return answers
                .try_iter()?
                .map(|answer| Ok(conclude(answer?)?.verdict.allowed()))
                .collect();
        } else if this.get().plain {
            let (place, cost) = (route.place(0), arguments::cost(cost.get())?);
            let hashes = each_key(keys, |key| key::hash(&place.table, key))?;
            let ask = Ask {
                cost,
                spend: true,
                longest_turn: FOREVER,
            };
            py.detach(|| {
                hashes
                    .iter()
                    .map(|hash| brief(place.decide::<false>(*hash, ask)))
                    .collect()
            })
        } else {
            let requests = this.get().requests(keys, cost.get())?;
            let decide = |request: &Request| brief(request.decide(route, true, FOREVER).0.verdict);
            py.detach(|| requests.iter().map(decide).collect())
        };
        route.count_many(&outcomes);
        Ok(outcomes.iter().map(|(allowed, _)| *allowed).collect())
    }

    fn __enter__<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, Grant>> {
        Grant::entered(this)
    }

    #[pyo3(signature = (_kind, _error, _traceback, /))]
    fn __exit__(
        this: &Bound<'_, Self>,
        _kind: Given,
        _error: Given,
        _traceback: Given,
    ) -> PyResult<()> {
        grant::finish_leaving(this.py(), Self::_leave(this)?)
    }

    /// Gives back the permits of `with limiter:`, and returns any that Python must see to.
    fn _leave<'py>(this: &Bound<'py, Self>) -> PyResult<Unfinished<'py>> {
        if !this.get()._holds_permits() {
            return Ok(None);
        }
        if let Some((_, place)) = direct(this)?
            && let hash = key::hash(&place.table, None)?
            && place.release(hash, 1, 0).is_ok()
        {
            announce(place, hash);
            return Ok(None);
        }
        let request = Request::new(Op::Release, &this.get().members, None, None)?;
        Ok(grant::let_go(
            this.py(),
            route_of(this)?,
            request.0.iter().map(|item: &Item| (item, None)),
        ))
    }

    #[getter]
    pub fn _holds_permits(&self) -> bool {
        self.members
            .iter()
            .any(|member| member.policy().holds_permits())
    }

    #[getter]
    fn _paces(&self) -> bool {
        self.members.iter().any(|member| member.policy().paces())
    }

    fn _route(this: &Bound<'_, Self>) -> PyResult<Py<Route>> {
        Ok(route_of(this)?.clone_ref(this.py()))
    }

    /// Makes the next call look up the state again. True if it had been looked up.
    fn _unbind(&self) -> bool {
        let route = self.routes.newest_first().next();
        route
            .inspect(|route| route.get().epoch.store(0, Relaxed))
            .is_some()
    }

    /// The table of a private limiter: the first one offered.
    #[pyo3(signature = (table, /))]
    fn _keep_table(&self, table: Py<PyTable>) -> &Py<PyTable> {
        self.own_table.get_or_init(|| table)
    }

    #[pyo3(signature = (op, key, cost, /))]
    fn _request<'py>(
        this: &Bound<'py, Self>,
        op: Op,
        key: Option<&Bound<'py, PyAny>>,
        cost: Given,
    ) -> PyResult<(Py<Route>, Vec<Part<'py>>)> {
        let request = Request::new(op, &this.get().members, key, cost.get())?;
        let route = Self::_route(this)?;
        let parts = request.parts(this.py(), route.get());
        Ok((route, parts))
    }

    #[pyo3(signature = (keys, cost, /))]
    fn _batch<'py>(
        this: &Bound<'py, Self>,
        keys: &Bound<'_, PyAny>,
        cost: Given,
    ) -> PyResult<Vec<Vec<Part<'py>>>> {
        let (requests, route) = (
            this.get().requests(keys, cost.get())?,
            route_of(this)?.get(),
        );
        Ok(requests
            .iter()
            .map(|request| request.parts(this.py(), route))
            .collect())
    }

    /// `try_acquire`, or None if that would block on another host.
    #[pyo3(signature = (key, cost, /))]
    fn _try_here(
        this: &Bound<'_, Self>,
        key: Option<&Bound<'_, PyAny>>,
        cost: Given,
    ) -> PyResult<Option<bool>> {
        try_here(this, key, cost.get())
    }

    /// `hit`, or None if that would block on another host.
    #[pyo3(signature = (key, cost, /))]
    fn _hit_here(
        this: &Bound<'_, Self>,
        key: Option<&Bound<'_, PyAny>>,
        cost: Given,
    ) -> PyResult<Option<Decision>> {
        decide_here(this, key, cost.get(), true)
    }

    /// `acquire`, or False with nothing spent or counted if that would wait.
    #[pyo3(signature = (key, cost, timeout, /))]
    fn _acquire_here(
        this: &Bound<'_, Self>,
        key: Option<&Bound<'_, PyAny>>,
        cost: Given,
        timeout: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<bool> {
        arguments::timeout(timeout)?;
        acquire_here(this, key, cost.get())
    }

    /// `hold` with the decorator's `wait`. False still sleeps until a leaky bucket's turn.
    #[pyo3(signature = (key, cost, wait, /))]
    fn _hold<'py>(
        this: &Bound<'py, Self>,
        key: Option<&Bound<'py, PyAny>>,
        cost: Given,
        wait: &Bound<'py, PyAny>,
    ) -> PyResult<Bound<'py, Grant>> {
        let (timeout, longest_turn) = match wait.cast::<PyBool>() {
            Ok(wait) => (if wait.is_true() { FOREVER } else { 0 }, FOREVER),
            Err(_) => arguments::to_nanos("wait", wait).map(|nanos| (nanos, nanos))?,
        };
        Grant::new(this, key, cost.get(), timeout, longest_turn)
    }
}

fn call_remote<'py>(
    limiter: This<'_, 'py>,
    method: &str,
    key: Argument<'_, 'py>,
    cost: Given<'_, '_>,
) -> PyResult<Bound<'py, PyAny>> {
    match cost.get() {
        Some(cost) => limiter.call_method1(method, (key, cost.clone().unbind())),
        None => limiter.call_method1(method, (key, 1)),
    }
}
