//! Handles on pools, tables and budgets, for the Python package to wire together.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, OnceLock};

use pyo3::prelude::*;

use super::catalogue::PyListing;
use super::clock::ManualTime;
use super::key::{TUPLE, hash_encoded, items_of};
use super::labels::{fingerprint_of, mark_of};
use super::leases::Leasing;
use super::policy::PyPolicy;
use crate::algorithm::Entry;
use crate::engine::{Adaptive, Budget, Claim, Mode, Overrides};
use crate::store::{Clock, Flag, Pool, Segment, Table, Unavailable, process};
use crate::wait::queue;

#[pyclass(frozen, name = "Table", module = "tidegate._native")]
pub struct PyTable(pub Arc<Table>);

#[pymethods]
impl PyTable {
    #[getter]
    fn pool(&self) -> PyPool {
        PyPool(Arc::clone(self.0.pool()))
    }

    fn listing(&self) -> Option<PyListing> {
        self.0.listing().map(PyListing)
    }

    #[pyo3(signature = (nanos, /))]
    fn claim_report(&self, nanos: u64) -> Option<u64> {
        self.0.claim_report(nanos)
    }
}

/// Stands for an object whose limit has no name. The limit's keys go when the object does, unless
/// a forked process may have a copy of it.
#[pyclass(frozen, module = "tidegate._native")]
pub struct Owner {
    #[pyo3(get)]
    identity: u64,
    forks: u64,
    table: OnceLock<Arc<Table>>,
}

#[pymethods]
impl Owner {
    #[new]
    fn new() -> Self {
        Self {
            // A forked child has its parent's random keys.
            identity: RandomState::new().hash_one((std::process::id(), Clock::System.exact_now())),
            forks: process::forks(),
            table: OnceLock::new(),
        }
    }

    #[pyo3(signature = (table, /))]
    fn keep(&self, table: &PyTable) {
        _ = self.table.set(Arc::clone(&table.0));
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        if let Some(table) = self.table.get().filter(|_| self.forks == process::forks()) {
            table.discard();
        }
    }
}

#[pyclass(frozen, name = "Pool", module = "tidegate._native")]
pub struct PyPool(Arc<Pool>);

#[pymethods]
impl PyPool {
    /// In this process's own memory.
    #[new]
    fn new() -> Self {
        Self(Arc::new(Pool::private()))
    }

    /// `descriptor` must stay open for good, and this process must open that file no other way.
    #[staticmethod]
    #[pyo3(signature = (descriptor, seed, /))]
    fn in_segment(descriptor: isize, seed: u64) -> std::io::Result<Self> {
        Ok(Self(Arc::new(Pool::shared(Segment::attach(
            descriptor, seed,
        )?)?)))
    }

    /// For an operator. The file is unmapped when the pool and its tables have gone.
    #[staticmethod]
    #[pyo3(signature = (descriptor, seed, /))]
    fn visiting(descriptor: isize, seed: u64) -> std::io::Result<Self> {
        Ok(Self(Arc::new(Pool::visiting(descriptor, seed)?)))
    }

    /// With no `text` the limit is not listed. Raises `OSError` if there is no room for it.
    fn table(
        &self,
        identity: &[u8],
        text: &str,
        policy: Option<&PyPolicy>,
        is_manual: bool,
        max_keys: u32,
    ) -> std::io::Result<PyTable> {
        let policy = policy.map(|it| it.policy);
        let by_time = policy.is_some_and(|policy| policy.traits().earns_steadily);
        let must_last = policy.is_some_and(|policy| policy.traits().must_last);
        let flags = [
            (by_time, Flag::RankedByTime),
            (is_manual || must_last, Flag::OwnClock),
            (must_last, Flag::Kept),
        ];
        let flags: Vec<_> = flags.iter().filter(|it| it.0).map(|it| it.1).collect();
        let table = Table::open(&self.0, identity, text, &flags, max_keys);
        let error = |why: Unavailable| std::io::Error::other(why.to_string());
        Ok(PyTable(Arc::new(table.map_err(error)?)))
    }

    fn catalogue(&self, py: Python<'_>, with_busiest: bool) -> Vec<PyListing> {
        let listings = py.detach(|| self.0.catalogue(with_busiest));
        listings.into_iter().map(PyListing).collect()
    }

    /// By a listing's link: its live keys and its permits in use.
    fn census(&self, py: Python<'_>) -> HashMap<u32, (u64, u64)> {
        py.detach(|| self.0.census())
    }

    #[pyo3(signature = (listing, /))]
    fn listed_table(&self, listing: &PyListing) -> PyResult<PyTable> {
        Ok(PyTable(Arc::new(Table::open_listed(&self.0, &listing.0)?)))
    }

    /// Their version, and their words in little-endian bytes.
    fn settings(&self) -> (u32, Vec<u8>) {
        let (version, words) = self.0.settings();
        (
            version,
            words.into_iter().flat_map(u64::to_le_bytes).collect(),
        )
    }

    #[pyo3(signature = (version, settings, /))]
    fn replace_settings(&self, version: u32, settings: &[u8]) -> PyResult<bool> {
        let words = settings
            .as_chunks()
            .0
            .iter()
            .copied()
            .map(u64::from_le_bytes);
        let is_replaced = self
            .0
            .replace_settings(version, &words.collect::<Vec<_>>())?;
        queue::wake_pool(self.0.id());
        Ok(is_replaced)
    }

    /// Tells this process's pools apart.
    #[getter]
    fn id(&self) -> usize {
        self.0.id()
    }

    /// The same for every process that shares it, and for no other.
    #[getter]
    fn host_mark(&self) -> u64 {
        self.0.host_mark()
    }
}

/// If no other process is attached to a segment, keeps all out until the descriptor is closed.
#[pyfunction]
#[pyo3(signature = (descriptor, /))]
pub fn lock_if_idle(descriptor: isize) -> std::io::Result<bool> {
    Segment::lock_if_idle(descriptor)
}

/// A descriptor of a new file with no path. Python builds for old C libraries, such as conda's,
/// have no `os.memfd_create`.
#[cfg(target_os = "linux")]
#[pyfunction]
#[pyo3(signature = (name, /))]
pub fn create_in_memory(name: &str) -> std::io::Result<i32> {
    let file = rustix::fs::memfd_create(name, rustix::fs::MemfdFlags::CLOEXEC)?;
    Ok(std::os::fd::IntoRawFd::into_raw_fd(file))
}

/// With a `store`, the table is this host's stand-in for state that lives there.
#[pyclass(frozen, name = "Budget", module = "tidegate._native")]
pub struct PyBudget {
    pub local: Budget,
    #[pyo3(get)]
    policy: Py<PyPolicy>,
    #[pyo3(get)]
    pub store: Option<Py<PyAny>>,
    /// Whatever the store keeps about this budget.
    #[pyo3(get)]
    stored: Option<Py<PyAny>>,
    pub leasing: Option<Leasing>,
    /// Its keys are a method, a route and a client, and an operator knows only the last.
    is_by_route: bool,
}

impl PyBudget {
    pub fn client_in<'a>(&self, key: &'a [u8]) -> &'a [u8] {
        match key {
            [TUPLE, items @ ..] if self.is_by_route => items_of(items).nth(2).unwrap_or(key),
            _ => key,
        }
    }

    /// For a key that is already encoded.
    #[inline(always)]
    pub fn claim(&self, key: &[u8], cost: u64) -> Claim<'_> {
        let (table, hash) = (&self.local.table, hash_encoded(&self.local.table, key));
        let is_whole = self.local.adaptive.is_some();
        let client = || if is_whole { key } else { self.client_in(key) };
        let budget = self
            .local
            .in_force(|| table.salted(self.mark_of_key(client())));
        Claim { budget, hash, cost }
    }
}

#[pymethods]
impl PyBudget {
    #[new]
    #[pyo3(signature = (policy, table, clock, degraded=false, store=None, stored=None, leasing=None, marks=None, is_by_route=false, learning=None, stock=None))]
    #[allow(clippy::too_many_arguments, reason = "they have names in Python")]
    fn new(
        policy: Py<PyPolicy>,
        table: &PyTable,
        clock: Option<&ManualTime>,
        degraded: bool,
        store: Option<Py<PyAny>>,
        stored: Option<Py<PyAny>>,
        leasing: Option<Leasing>,
        marks: Option<(u64, u64)>,
        is_by_route: bool,
        learning: Option<(PyRef<'_, PyTable>, u64)>,
        stock: Option<&PyTable>,
    ) -> Self {
        let most = policy.get().policy.limit();
        let adaptive =
            learning.map(|(learners, least)| Adaptive::new(Arc::clone(&learners.0), least, most));
        // What it has learnt takes effect as an override does, even if it has no name.
        let marks = marks.or(adaptive.as_ref().map(|_| (0, 0)));
        let real = if policy.get().policy.traits().must_last {
            Clock::Calendar
        } else {
            Clock::System
        };
        let local = Budget {
            policy: policy.get().policy,
            table: Arc::clone(&table.0),
            clock: clock.map_or(real, |clock| Clock::Manual(Arc::clone(&clock.nanos))),
            degraded,
            mode: Mode::Declared,
            adaptive,
            stock: stock.map(|it| Arc::clone(&it.0)),
            overrides: marks.map(|(limit, shape)| Arc::new(Overrides::new(limit, shape))),
        };
        Self {
            leasing: leasing.filter(|_| local.policy.traits().holds_permits),
            is_by_route,
            local,
            policy,
            store,
            stored,
        }
    }

    /// (keys evicted, keys live)
    fn census(&self, py: Python<'_>) -> (u64, usize) {
        let Budget { table, clock, .. } = &self.local;
        py.detach(|| (table.evicted(), table.live_keys(clock).count()))
    }

    #[getter]
    fn table(&self) -> PyTable {
        PyTable(Arc::clone(&self.local.table))
    }

    /// What settings call a key that is already encoded.
    #[pyo3(signature = (key, /))]
    pub fn mark_of_key(&self, key: &[u8]) -> u64 {
        match self.store {
            Some(_) => mark_of(&fingerprint_of(key)),
            None => self
                .local
                .table
                .salted(hash_encoded(&self.local.table, key)),
        }
    }

    /// For a budget that counts what is owed to a store.
    #[pyo3(signature = (key, cost, /))]
    fn add_debt(&self, key: &[u8], cost: u64) {
        _ = self
            .local
            .charge(hash_encoded(&self.local.table, key), cost);
    }

    #[pyo3(signature = (key, most=u64::MAX, /), text_signature = "($self, key, most=..., /)")]
    fn take_debt(&self, key: &[u8], most: u64) -> u64 {
        self.local
            .take_debt(hash_encoded(&self.local.table, key), most)
    }

    /// The hashes of its live keys, as settings have them.
    fn live_keys(&self, py: Python<'_>) -> Vec<u64> {
        let Budget { table, clock, .. } = &self.local;
        py.detach(|| table.live_keys(clock).map(|it| table.salted(it)).collect())
    }

    /// The time on its clock, in nanoseconds.
    fn now(&self) -> u64 {
        self.local.clock.exact_now()
    }

    /// Gives a key, known by its hash under the pool's seed, a pause and (time, count) entries.
    #[pyo3(signature = (hash, entries, paused_until, /))]
    fn adopt(&self, hash: u64, entries: Vec<(u64, u64)>, paused_until: u64) -> PyResult<()> {
        let entries: Vec<_> = (entries
            .into_iter()
            .map(|(time, count)| Entry { time, count }))
        .collect();
        let hash = self.local.table.salted(hash);
        Ok(self.local.adopt(hash, &entries, paused_until).map(drop)?)
    }

    #[pyo3(signature = (heir, /))]
    fn hand_keys_to(&self, heir: &Self) -> PyResult<()> {
        Ok(self.local.hand_keys_to(&heir.local)?)
    }
}
