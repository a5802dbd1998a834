//! Every atomic access calls `step`, where a test may switch threads or kill the writer.

#[cfg(unix)]
mod crashes;
mod interleavings;
#[cfg(unix)]
mod segments;

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use super::{Clock, Table};
use crate::algorithm::{Ask, FOREVER, FixedWindow, Policy, Verdict};
use crate::engine::Place;

#[derive(Clone, Copy)]
enum Mode {
    Normal,
    /// Under shuttle, whose threads all run on this one.
    Model,
    DieAfter(u32),
}

thread_local! {
    static MODE: Cell<Mode> = const { Cell::new(Mode::Normal) };
    static DEATHS: Cell<u64> = const { Cell::new(0) };
}

pub(super) fn step() {
    match MODE.get() {
        Mode::Normal => {}
        Mode::Model if std::thread::panicking() => {}
        Mode::Model => shuttle::thread::sleep(std::time::Duration::ZERO),
        Mode::DieAfter(0) => {
            MODE.set(Mode::Normal);
            DEATHS.set(DEATHS.get() + 1);
            std::panic::resume_unwind(Box::new("killed"));
        }
        Mode::DieAfter(steps) => MODE.set(Mode::DieAfter(steps - 1)),
    }
}

pub(super) fn spin() {
    if let Mode::Model = MODE.get() {
        shuttle::thread::yield_now();
    }
}

/// After each death, this thread carries on as a new process.
pub(super) fn deaths() -> u64 {
    DEATHS.get()
}

const WINDOW: u64 = 1000;

fn counter(limit: u64) -> Policy {
    Policy::Fixed(FixedWindow {
        limit,
        window: WINDOW,
        aligned: false,
    })
}

/// A limiter on a manual clock, whose keys are their own hashes.
struct Rig {
    place: Place,
    time: Arc<AtomicU64>,
}

impl Rig {
    fn on(table: Table, policy: Policy) -> Arc<Self> {
        let time = Arc::new(AtomicU64::new(0));
        let clock = Clock::Manual(Arc::clone(&time));
        let place = Place {
            policy,
            table: Arc::new(table),
            clock,
            degraded: false,
        };
        Arc::new(Self { place, time })
    }

    fn new(policy: Policy, max_keys: u32) -> Arc<Self> {
        Self::on(Table::private("test", max_keys), policy)
    }

    fn advance(&self, nanos: u64) {
        self.time.fetch_add(nanos, SeqCst);
    }

    fn ask(&self, key: u64, spend: bool) -> Verdict {
        self.place.decide::<true>(
            key,
            Ask {
                cost: 1,
                spend,
                longest_turn: FOREVER,
            },
        )
    }

    fn take(&self, key: u64) -> bool {
        let verdict = self.ask(key, true);
        assert!(!verdict.degraded);
        verdict.allowed()
    }

    fn used(&self, key: u64) -> u64 {
        let verdict = self.ask(key, false);
        assert!(!verdict.degraded);
        self.place.policy.limit() - verdict.remaining
    }

    fn live_keys(&self) -> usize {
        self.place.table.live_keys(self.time.load(SeqCst))
    }
}
