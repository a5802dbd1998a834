//! A waiter's place in its process's queue and in its host's line.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use parking_lot::Mutex;
use pyo3::prelude::*;

use super::call::Call;
use super::waiting::{PySignal, duration, subjects};
use crate::engine::line::{GRACE_NANOS, Line};
use crate::store::{Clock, Heard, Pool, process};
use crate::wait::queue::{self, Ticket};

/// A waiter that is behind another process's looks again at least this often.
const LONGEST_NAP_NANOS: u64 = 5_000_000_000;
/// How soon a listener notices that it is no longer needed.
const LISTENING_SPELL: Duration = Duration::from_millis(250);

#[pyclass(frozen, name = "Ticket", module = "tidegate._native")]
pub struct PyTicket {
    ticket: Ticket,
    /// Only a call on one key has one.
    line: Option<Line>,
    stands: AtomicBool,
    roll_called_at: AtomicU64,
    /// A forked child's copy must leave its parent's place alone.
    generation: u64,
    /// The first part that a waiter of another process wanted when this was made.
    #[pyo3(get)]
    contested: Option<usize>,
}

impl PyTicket {
    fn line(&self) -> Option<&Line> {
        (self.line.as_ref()).filter(|_| self.generation == process::generation())
    }

    fn step_out_of_line(&self) {
        if let Some(line) = self.line().filter(|_| self.stands.swap(false, Relaxed)) {
            // The next one here has yet to wake, and another process must not slip in before it.
            self.ticket.first_rank().map(|next| line.stand(next, 0));
            line.leave(self.ticket.rank);
        }
    }
}

/// An interrupt may keep `leave` from being called.
impl Drop for PyTicket {
    fn drop(&mut self) {
        self.leave();
    }
}

#[pymethods]
impl PyTicket {
    #[new]
    #[pyo3(signature = (call, rank=None))]
    fn new(py: Python<'_>, call: &Call, rank: Option<u64>) -> Self {
        let claims = call.claims(py);
        let units = claims.first().map_or(0, |claim| claim.cost);
        let rank = rank.unwrap_or_else(|| queue::next_rank(0));
        Self {
            ticket: Ticket::new(subjects(&claims), units, rank),
            line: (claims.first().filter(|_| claims.len() == 1)).and_then(Line::of),
            stands: false.into(),
            roll_called_at: 0.into(),
            generation: process::generation(),
            contested: claims.iter().position(Line::is_taken),
        }
    }

    /// For a call that arrives now.
    #[staticmethod]
    #[pyo3(signature = (priority, /))]
    fn next_rank(priority: i16) -> u64 {
        queue::next_rank(priority)
    }

    /// How many keys this process waits on.
    #[staticmethod]
    fn count() -> usize {
        queue::count()
    }

    fn others_wait(&self) -> bool {
        self.contested.is_some() || queue::has_waiters(&self.ticket.subjects)
    }

    #[pyo3(signature = (cohort, signal, /))]
    fn join(&self, cohort: usize, signal: &PySignal) -> u128 {
        self.ticket.join(cohort, Arc::clone(&signal.0))
    }

    /// Zero if it is first on this host. Otherwise, how long it may sleep.
    fn check_again_in(&self) -> f64 {
        let nap = self.ticket.check_again_in();
        if nap != Some(Duration::ZERO) {
            self.step_out_of_line();
            return nap.map_or(f64::INFINITY, |nap| nap.as_secs_f64());
        }
        let Some(line) = self.line() else { return 0.0 };
        self.stands.store(true, Relaxed);
        line.stand(self.ticket.rank, 0).map_or(0.0, |nanos| {
            let nap = Duration::from_nanos(nanos.clamp(1, LONGEST_NAP_NANOS)).as_secs_f64();
            self.rest(nap);
            nap
        })
    }

    /// Says how long it means to sleep, so that it is not taken for stuck.
    #[pyo3(signature = (seconds, /))]
    fn rest(&self, seconds: f64) {
        self.ticket.rest(duration(seconds));
        if let Some(line) = self.line().filter(|_| self.stands.load(Relaxed)) {
            let nanos = u64::try_from(duration(seconds).as_nanos());
            line.stand(self.ticket.rank, nanos.unwrap_or(0));
        }
    }

    /// Has those in line renew their places or lose them. The call wakes this waiter too, so it
    /// is made only once in the time that they have.
    fn call_roll(&self) {
        let now = Clock::System.exact_now();
        if now.saturating_sub(self.roll_called_at.load(Relaxed)) > GRACE_NANOS {
            self.roll_called_at.store(now, Relaxed);
            self.line().inspect(|line| line.call());
        }
    }

    /// What a thread must run for other processes to wake this one. None if they cannot, or one does.
    fn listener(&self) -> Option<Listener> {
        let pool = self.line()?.pool();
        let mark = (process::generation(), pool.id());
        let mut listening = LISTENING.try_lock()?;
        (!listening.contains(&mark)).then(|| {
            listening.push(mark);
            Listener(Arc::clone(pool), Mutex::new(Some(pool.heard_so_far())))
        })
    }

    fn leave(&self) {
        self.ticket.leave();
        self.step_out_of_line();
    }
}

/// The pools that have a listener, each with the generation of the process that runs it.
static LISTENING: Mutex<Vec<(u64, usize)>> = Mutex::new(Vec::new());

#[pyclass(frozen, module = "tidegate._native")]
pub struct Listener(Arc<Pool>, Mutex<Option<Heard>>);

impl Listener {
    fn resign(&self) {
        let mark = (process::generation(), self.0.id());
        LISTENING.lock().retain(|other| *other != mark);
    }
}

/// Its thread may never have started.
impl Drop for Listener {
    fn drop(&mut self) {
        if self.1.get_mut().is_some() {
            self.resign();
        }
    }
}

#[pymethods]
impl Listener {
    /// Passes the bell on to this process's waiters, for as long as there are any.
    fn run(&self, py: Python<'_>) {
        let (pool, Some(mut heard)) = (&self.0, self.1.lock().take()) else {
            return;
        };
        loop {
            match py.detach(|| pool.listen(&mut heard, LISTENING_SPELL)) {
                Some(hashes) if hashes.is_empty() && !queue::anyone_waits() => {
                    return self.resign();
                }
                Some(hashes) => (hashes.into_iter()).for_each(|it| queue::wake((pool.id(), it))),
                None => queue::wake_pool(pool.id()),
            }
        }
    }
}

/// The system clock. A test's tools may have frozen Python's own.
#[pyfunction]
pub fn real_nanos() -> u64 {
    Clock::System.exact_now()
}

/// Since the Unix epoch, whatever a test has done to Python's clocks.
#[pyfunction]
pub fn calendar_nanos() -> u64 {
    Clock::Calendar.exact_now()
}
