//! Takes a request through its web limits, for as long as none needs a callback or a wait.
//!
//! A limit is the Python `Limit`, and a transaction the Python `Transaction`.

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PyString, PyTuple};
use pyo3::{IntoPyObjectExt, intern};

use super::arguments::Patience;
use super::decision::Decision;
use super::grant::Grant;
use super::limiter::Core;
use super::raw::call;
use super::request::Reader;
use super::selection::{Selection, Visitor};

type Any<'py> = Bound<'py, PyAny>;

/// A limiter, a cost, the patience and an origin.
type Spend<P> = (Py<Core>, Py<PyAny>, P, Option<Py<PyAny>>);

/// What a limit's options settle once and for all.
#[pyclass(frozen, module = "tidegate._native")]
pub struct Checkpoint {
    selection: Py<Selection>,
    /// "" for the client's address, a header's name, or None for no key.
    source: Option<String>,
    /// None if Python has to work out any of it, or the key.
    spend: Option<Spend<Patience>>,
}

#[pymethods]
impl Checkpoint {
    #[new]
    #[pyo3(signature = (selection, source, spend, /))]
    fn new(
        selection: Py<Selection>,
        source: Option<String>,
        spend: Option<Spend<PyRef<'_, Patience>>>,
    ) -> Self {
        let spend =
            spend.map(|(limiter, cost, patience, origin)| (limiter, cost, *patience, origin));
        Self {
            selection,
            source,
            spend,
        }
    }

    /// With no such header it is a tuple, so that no value a client sends can spend another's budget.
    #[pyo3(signature = (reader, data, settings, /))]
    fn key<'py>(
        &self,
        reader: &Reader,
        data: &Bound<'py, PyDict>,
        settings: &Any<'py>,
    ) -> PyResult<Any<'py>> {
        let py = data.py();
        match self.source.as_deref() {
            None => Ok(py.None().into_bound(py)),
            Some("") => Ok(reader.address(data, settings)?.into_any()),
            Some(name) => match reader.header(data, name)? {
                Some(value) if value.len()? > 0 => Ok(value.into_any()),
                _ => (intern!(py, "ip"), reader.address(data, settings)?).into_bound_py_any(py),
            },
        }
    }
}

/// A limit that sends no headers is only heard when it refuses.
#[pyfunction]
#[pyo3(signature = (transaction, decision, style, /))]
pub fn note_decision(
    transaction: &Any,
    decision: &Bound<'_, Decision>,
    style: &Any,
) -> PyResult<()> {
    let (py, own) = (transaction.py(), decision.get());
    let tightest = transaction.getattr(intern!(py, "tightest"))?;
    let is_tighter = || {
        tightest.is_none()
            || tightest
                .cast()
                .is_ok_and(|it| own.is_tighter_than(it.get()))
    };
    if (!style.is_none() || !own.verdict.allowed()) && is_tighter() {
        transaction.setattr(intern!(py, "tightest"), decision)?;
        transaction.setattr(intern!(py, "style"), style)?;
    }
    Ok(())
}

/// Adds a granted spend to a transaction. With a `style`, its figures may be the response's.
#[pyfunction]
#[pyo3(signature = (transaction, spend, style, /))]
pub fn note_spend<'py>(
    transaction: &Any<'py>,
    spend: (Any<'py>, Bound<'py, Grant>, Bound<'py, Core>, Any<'py>),
    style: &Any<'py>,
) -> PyResult<()> {
    let py = transaction.py();
    let (decision, holds_permits) = (
        Bound::new(py, spend.1.get().decision()?)?,
        spend.2.get().holds_permits,
    );
    let earlier = transaction.getattr(intern!(py, "spends"))?;
    transaction.setattr(intern!(py, "spends"), earlier.add((spend,))?)?;
    transaction.setattr(intern!(py, "latest"), &decision)?;
    if holds_permits {
        transaction.setattr(intern!(py, "holds_permits"), true)?;
    }
    match decision.get().verdict.is_lenient {
        true => Ok(()),
        false => note_decision(transaction, &decision, style),
    }
}

fn settings_of<'py>(limit: &Any<'py>, transaction: &Any<'py>) -> PyResult<Any<'py>> {
    let py = limit.py();
    let defaults = transaction.getattr(intern!(py, "defaults"))?;
    let (known, settings): (Any, Any) = limit.getattr(intern!(py, "last_settings"))?.extract()?;
    match known.is(&defaults) {
        true => Ok(settings),
        false => call(&limit.getattr(intern!(py, "settings_under"))?, (defaults,)),
    }
}

/// The grant with which a limit has already charged this request.
fn grant_of<'py>(limit: &Any<'py>, transaction: &Any<'py>) -> PyResult<Option<Bound<'py, Grant>>> {
    for spend in transaction
        .getattr(intern!(limit.py(), "spends"))?
        .cast::<PyTuple>()?
    {
        if spend.get_item(0)?.is(limit) {
            return Ok(Some(spend.get_item(1)?.cast_into()?));
        }
    }
    Ok(None)
}

/// A limit's index, and if it has got so far, its key, its grant and what `Grant._try` gave.
type Stop<'py> = (usize, Option<(Any<'py>, Bound<'py, Grant>, Any<'py>)>);

/// Charges the limits from `start` on that cover a request. Returns where Python must take over.
#[pyfunction]
#[pyo3(signature = (limits, start, data, transaction, preflights_free, /))]
pub fn pass_limits<'py>(
    limits: &Bound<'py, PyList>,
    start: usize,
    data: &Bound<'py, PyDict>,
    transaction: &Any<'py>,
    preflights_free: bool,
) -> PyResult<Option<Stop<'py>>> {
    let (py, mut visitor) = (limits.py(), None);
    for (index, limit) in limits.iter().enumerate().skip(start) {
        let visitor = match &mut visitor {
            Some(visitor) => visitor,
            none => none.insert(Visitor::new(
                limit.getattr(intern!(py, "framework"))?,
                data,
            )?),
        };
        let checkpoint = limit
            .getattr(intern!(py, "checkpoint"))?
            .cast_into::<Checkpoint>()?;
        let (checkpoint, selection) = (checkpoint.get(), checkpoint.get().selection.get());
        if !selection.has_route_of(visitor)? {
            continue;
        }
        let settings = settings_of(&limit, transaction)?;
        transaction.setattr(intern!(py, "settings"), &settings)?;
        if let Some(grant) = grant_of(&limit, transaction)? {
            transaction.setattr(intern!(py, "latest"), grant.get().decision()?)?;
            continue;
        }
        let may_be_free =
            preflights_free && selection.methods.is_none() && visitor.method == "OPTIONS";
        if may_be_free && visitor.ask(intern!(py, "is_preflight"))?.is_truthy()?
            || selection.frees_client_of(visitor, &settings)?
        {
            continue;
        }
        let style = settings.getattr(intern!(py, "headers"))?;
        let lists_policies = style.cast::<PyString>().is_ok_and(|it| it == "ietf");
        let Some((limiter, cost, patience, origin)) =
            checkpoint.spend.as_ref().filter(|_| !lists_policies)
        else {
            return Ok(Some((index, None)));
        };
        let (limiter, key) = (
            limiter.bind(py),
            checkpoint.key(visitor.reader.get(), data, &settings)?,
        );
        let asked = (Some(&key).filter(|it| !it.is_none()), Some(cost.bind(py)));
        let grant = Grant::from_origin(
            limiter,
            asked,
            *patience,
            origin.as_ref().map(|it| it.clone_ref(py)),
        )?;
        match Grant::_try(&grant)? {
            Some(unmet) => return Ok(Some((index, Some((key, grant, unmet))))),
            None => note_spend(transaction, (limit, grant, limiter.clone(), key), &style)?,
        }
    }
    Ok(None)
}
