//! The native base of `Limiter`: the calls that are worth keeping out of Python.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;

use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyString};
use smallvec::SmallVec;

use super::arguments::{self, Given};
use super::calls::{self, acquire_here, decide_here, sole_place, try_here};
use super::decision::Decision;
use super::grant::{self, Grant, Unfinished};
use super::key;
use super::parts::{self, Op, Part};
use super::policy::PyPolicy;
use super::raw::{call, call_method};
use super::request::{Argument, Item, Member, Request};
use super::route::Route;
use super::state::PyTable;
use super::waiting::announce;
use crate::algorithm::FOREVER;
use crate::store::{Log, process};

#[pyclass(frozen, subclass, module = "tidegate._native")]
pub struct Core {
    /// Earlier routes are kept, because other threads may be in the middle of a call on them.
    routes: Log<Py<Route>>,
    pub members: SmallVec<[Member; 1]>,
    /// Whether there is one member, with no name for a mapping to use.
    pub plain: bool,
    pub holds_permits: bool,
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
    let route = call_method(limiter, intern!(limiter.py(), "_bind"), ())?.cast_into::<Route>()?;
    if route.get().places.len() != limiter.get().members.len() {
        return Err(PyRuntimeError::new_err(
            "a route needs one place for each member",
        ));
    }
    route.get().epoch.store(epoch, Relaxed);
    Ok(limiter.get().routes.push(route.unbind()))
}

#[pymethods]
impl Core {
    #[new]
    pub fn new(members: Vec<(Option<Py<PyString>>, Py<PyPolicy>)>) -> PyResult<Self> {
        if members.is_empty() {
            return Err(PyValueError::new_err("a limiter needs a member"));
        }
        Ok(Self {
            routes: Log::default(),
            plain: matches!(members[..], [(None, _)]),
            holds_permits: members
                .iter()
                .any(|(_, policy)| policy.get().0.holds_permits()),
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
            None => Ok(calls::hit(this, key, cost.get())?.get().verdict.allowed()),
        }
    }

    /// Spend `cost` if it fits, and return the figures.
    #[pyo3(signature = (key=None, cost=Given::NOT), text_signature = "($self, key=None, cost=1)")]
    fn hit<'py>(
        this: &Bound<'py, Self>,
        key: Option<&Bound<'_, PyAny>>,
        cost: Given,
    ) -> PyResult<Bound<'py, Decision>> {
        calls::hit(this, key, cost.get())
    }

    /// Say whether `cost` would fit, and spend nothing.
    #[pyo3(signature = (key=None, cost=Given::NOT), text_signature = "($self, key=None, cost=1)")]
    fn peek<'py>(
        this: &Bound<'py, Self>,
        key: Option<&Bound<'py, PyAny>>,
        cost: Given,
    ) -> PyResult<Bound<'py, Decision>> {
        match decide_here(this, key, cost.get(), false)? {
            Some(decision) => Ok(decision),
            None => Ok(call_remote(this, "_peek_remote", key, cost)?.cast_into()?),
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
        let Some(place) = sole_place(this, route_of(this)?.get()) else {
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
        calls::try_many(this, keys, cost.get())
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
    #[inline(always)]
    fn _leave<'py>(this: &Bound<'py, Self>) -> PyResult<Unfinished<'py>> {
        if !this.get().holds_permits {
            return Ok(None);
        }
        if let Some(place) = sole_place(this, route_of(this)?.get())
            && let hash = place.table.keyless_hash()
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
    fn _holds_permits(&self) -> bool {
        self.holds_permits
    }

    #[getter]
    fn _paces(&self) -> bool {
        self.members.iter().any(|member| member.policy().paces())
    }

    fn _route(this: &Bound<'_, Self>) -> PyResult<Py<Route>> {
        Ok(route_of(this)?.clone_ref(this.py()))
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
        calls::batch(this, keys, cost.get())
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
    fn _hit_here<'py>(
        this: &Bound<'py, Self>,
        key: Option<&Bound<'_, PyAny>>,
        cost: Given,
    ) -> PyResult<Option<Bound<'py, Decision>>> {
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
    let method = limiter.getattr(method)?;
    match cost.get() {
        Some(cost) => call(&method, (key, cost.clone().unbind())),
        None => call(&method, (key, 1)),
    }
}
