//! Handles on pools, tables and budgets, for the Python package to wire together.

use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, OnceLock};

use pyo3::prelude::*;

use super::clock::ManualTime;
use super::leases::Leasing;
use super::policy::PyPolicy;
use crate::algorithm::Entry;
use crate::engine::Budget;
use crate::store::{Clock, Flag, Listing, Pool, Segment, Table, Unavailable, process};

#[pyclass(frozen, name = "Table", module = "tidegate._native")]
pub struct PyTable(pub Arc<Table>);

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

    /// With no `name` the limit is not listed. Raises `OSError` if there is no room for it.
    fn table(
        &self,
        identity: &[u8],
        name: Option<&[u8]>,
        policy: Option<&PyPolicy>,
        is_manual: bool,
        max_keys: u32,
    ) -> std::io::Result<PyTable> {
        let policy = policy.map(|it| it.policy);
        let listed = name.map(String::from_utf8_lossy).zip(policy);
        let text = listed.map_or_else(String::new, |(name, policy)| format!("{policy}\n{name}"));
        let by_time = policy.is_some_and(|policy| policy.traits().earns_steadily);
        let flags = [
            (by_time, Flag::RankedByTime),
            (is_manual, Flag::ManualClock),
        ];
        let flags: Vec<_> = flags.iter().filter(|it| it.0).map(|it| it.1).collect();
        let table = Table::open(&self.0, identity, &text, &flags, max_keys);
        let error = |why: Unavailable| std::io::Error::other(why.to_string());
        Ok(PyTable(Arc::new(table.map_err(error)?)))
    }

    /// Each limit's name, policy, and counts as in `Stats`.
    fn catalogue(&self, py: Python<'_>) -> Vec<(String, String, [u64; 4])> {
        let listings = py.detach(|| self.0.catalogue()).into_iter();
        (listings.map(
            |Listing {
                 name,
                 policy,
                 counts,
             }| (name, policy, counts),
        ))
        .collect()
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
}

#[pymethods]
impl PyBudget {
    #[new]
    #[pyo3(signature = (policy, table, clock, degraded=false, store=None, stored=None, leasing=None))]
    fn new(
        policy: Py<PyPolicy>,
        table: &PyTable,
        clock: Option<&ManualTime>,
        degraded: bool,
        store: Option<Py<PyAny>>,
        stored: Option<Py<PyAny>>,
        leasing: Option<Leasing>,
    ) -> Self {
        let local = Budget {
            policy: policy.get().policy,
            table: Arc::clone(&table.0),
            clock: clock.map_or(Clock::System, |clock| {
                Clock::Manual(Arc::clone(&clock.nanos))
            }),
            degraded,
        };
        Self {
            leasing: leasing.filter(|_| local.policy.traits().holds_permits),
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

    /// The same for every process that shares its table, and for no other.
    #[getter]
    fn host_mark(&self) -> u64 {
        self.local.table.pool().host_mark()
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
