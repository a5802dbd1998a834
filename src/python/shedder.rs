//! One worker's overload protection: the controllers of `algorithm::overload`, counted as a limit.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3::types::PyString;

use super::limiter::{Core, bond_of};
use crate::algorithm::Policy;
use crate::algorithm::overload::{QueueWatch, RouteGate};
use crate::engine::Mode;
use crate::store::{Clock, Count};

/// Paths are put into so many kinds, by their first segments.
const KINDS: u64 = 1024;
const TELLING_SEGMENTS: usize = 3;
/// A priority counts as in use for this long.
const RANK_SECONDS: f64 = 10.0;
const MOST_RANKS: usize = 32;
/// The highest priority is not refused for its wait until no lower one has been served for so long.
const SPARED_SECONDS: f64 = 1.0;

#[derive(Default)]
struct State {
    watch: QueueWatch,
    gates: HashMap<u64, RouteGate>,
    /// Each priority in use, and when it was last seen.
    priorities: Vec<(i64, f64)>,
    lower_served_at: f64,
    wait: f64,
}

fn now() -> f64 {
    Clock::System.now() as f64 / 1e9
}

/// A segment with a digit is taken for an id, unless it is as short as "v2".
fn kind_of(path: &str) -> u64 {
    let segments = path
        .split('/')
        .filter(|it| !it.is_empty())
        .take(TELLING_SEGMENTS);
    let is_id = |it: &str| {
        it.bytes().any(|it| it.is_ascii_digit()) && (it.len() > 3 || !it.starts_with('v'))
    };
    let hashes =
        segments.map(|it| rapidhash::v3::rapidhash_v3(if is_id(it) { b"" } else { it.as_bytes() }));
    hashes.fold(0, |all: u64, it| all.rotate_left(7) ^ it) % KINDS
}

impl State {
    /// None while only one priority is in use.
    fn rank_of(&mut self, priority: i64, now: f64) -> Option<f64> {
        self.priorities
            .retain(|(other, seen)| *other != priority && now - seen < RANK_SECONDS);
        let below = self.priorities.iter().filter(|it| it.0 < priority).count();
        let others = self.priorities.len();
        self.priorities
            .extend((others < MOST_RANKS).then_some((priority, now)));
        (others > 0).then(|| below as f64 / others as f64)
    }
}

#[pyclass(frozen, module = "tidegate._native")]
pub struct Shedder {
    /// What it is listed, counted and switched as.
    limiter: Py<Core>,
    dry_run: bool,
    state: Arc<Mutex<State>>,
}

#[pymethods]
impl Shedder {
    #[new]
    fn new(limiter: Py<Core>, max_delay: Option<f64>, dry_run: bool) -> Self {
        let mut state = State::default();
        state.watch.max_delay = max_delay;
        Self {
            limiter,
            dry_run,
            state: Arc::new(Mutex::new(state)),
        }
    }

    fn wants_wait(&self) -> bool {
        self.state.lock().watch.wants_wait(now())
    }

    /// `waits`, if they were measured, are the request's own in the server's queue and that of
    /// those it has overtaken. With no `path`, its time in the app is not watched.
    #[pyo3(signature = (path, priority, waits, /))]
    fn admit(
        &self,
        py: Python<'_>,
        path: Option<&Bound<'_, PyString>>,
        priority: i64,
        waits: Option<(f64, f64)>,
    ) -> PyResult<Visit> {
        let bond = bond_of(self.limiter.bind(py))?;
        let budget = bond.binding.get().budget(0).in_force(|| 0);
        let (now, kind) = (now(), path.map(|it| kind_of(&it.to_string_lossy())));
        let is_off = budget.mode == Mode::Off || matches!(budget.policy, Policy::Off { .. });
        let rehearses = budget.mode == Mode::DryRun || self.dry_run && budget.mode != Mode::Enforce;
        let mut state = self.state.lock();
        let rank = state.rank_of(priority, now);
        let wait = waits.map(|(own, others)| own.max(others));
        let is_highest = rank >= Some(1.0);
        let is_spared = is_highest
            && (now - state.lower_served_at < SPARED_SECONDS
                || waits.is_some_and(|(own, others)| own < others));
        let is_on_time = state.watch.admits(now, wait, rank.unwrap_or(1.0)) || is_spared;
        let mut gate = kind.map(|kind| state.gates.entry(kind).or_default());
        let is_excess =
            !(is_off || is_on_time && gate.as_mut().is_none_or(|it| it.admits(now, rank)));
        let is_refused = is_excess && !rehearses;
        gate.filter(|_| !is_refused).map(RouteGate::enter);
        if !(is_excess || is_highest) {
            state.lower_served_at = now;
        }
        if let Some(wait) = wait {
            state.wait += (wait - state.wait) / 8.0;
            let limit = kind.and_then(|kind| state.gates.get(&kind)?.limit());
            budget.table.publish(Some(state.wait), limit);
        }
        drop(state);
        budget.table.count(
            false,
            if is_excess {
                Count::Refused
            } else {
                Count::Allowed
            },
        );
        let place = kind.filter(|_| !is_refused).map(|kind| (kind, Some(now)));
        Ok(Visit {
            is_excess,
            is_refused,
            state: Arc::clone(&self.state),
            place: Mutex::new(place),
        })
    }
}

/// One request, until its response starts.
#[pyclass(frozen, module = "tidegate._native")]
pub struct Visit {
    /// Whether it is refused, or in a dry run would be.
    #[pyo3(get)]
    is_excess: bool,
    #[pyo3(get)]
    is_refused: bool,
    state: Arc<Mutex<State>>,
    /// Its kind, and since when it has been the app's turn and not the client's.
    place: Mutex<Option<(u64, Option<f64>)>>,
}

impl Visit {
    fn with_gate(&self, kind: u64, change: impl FnOnce(&mut RouteGate, Option<f64>)) {
        let state = &mut *self.state.lock();
        change(state.gates.entry(kind).or_default(), state.watch.max_delay);
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        self.end(0);
    }
}

#[pymethods]
impl Visit {
    /// Only the first counts. A client's mistake, or with 0 no response, says nothing of the app.
    #[pyo3(signature = (status, /))]
    fn end(&self, status: u16) {
        let place = self.place.lock().take();
        if let Some((kind, Some(began))) = place {
            self.with_gate(kind, |gate, max_delay| match status {
                0 | 400..500 => gate.leave(),
                _ => gate.answer(now(), began, max_delay),
            });
        }
    }

    /// While it waits for the client's body, which the client could draw out.
    fn step_aside(&self) {
        if let Some((kind, began)) = self.place.lock().as_mut()
            && began.take().is_some()
        {
            self.with_gate(*kind, |gate, _| gate.leave());
        }
    }

    fn step_in(&self) {
        if let Some((kind, began @ None)) = self.place.lock().as_mut() {
            *began = Some(now());
            self.with_gate(*kind, |gate, _| gate.enter());
        }
    }
}
