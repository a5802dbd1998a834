//! Every atomic access calls `step`, where a test may switch threads or kill the writer.

#[cfg(unix)]
mod crashes;
mod interleavings;
#[cfg(unix)]
mod segments;
mod shortage;

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use super::{Clock, Flag, Pool, Table};
use crate::algorithm::{Ask, FOREVER, FixedWindow, Policy, Verdict};
use crate::engine::Budget;

#[derive(Clone, Copy)]
enum Mode {
    Normal,
    /// Under shuttle, whose threads all run on this one.
    Model,
    /// The writer is killed after so many steps, or with false panics and lives on.
    StopAfter(u32, bool),
}

thread_local! {
    static MODE: Cell<Mode> = const { Cell::new(Mode::Normal) };
    /// The most slots that a pool of this thread's may have.
    static ROOM: Cell<u32> = const { Cell::new(u32::MAX) };
    static DEATHS: Cell<u64> = const { Cell::new(0) };
}

pub(super) fn step() {
    match MODE.get() {
        Mode::Normal => {}
        Mode::Model if std::thread::panicking() => {}
        Mode::Model => shuttle::thread::sleep(std::time::Duration::ZERO),
        Mode::StopAfter(0, dies) => {
            MODE.set(Mode::Normal);
            DEATHS.set(DEATHS.get() + u64::from(dies));
            std::panic::resume_unwind(Box::new("killed"));
        }
        Mode::StopAfter(steps, dies) => MODE.set(Mode::StopAfter(steps - 1, dies)),
    }
}

pub(super) fn spin() {
    if let Mode::Model = MODE.get() {
        shuttle::thread::yield_now();
    }
}

pub(super) fn room() -> u32 {
    ROOM.get()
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

fn open_in(pool: &Arc<Pool>, name: &str, max_keys: u32) -> Option<Table> {
    let text = format!("policy\n{name}");
    Table::open(pool, name.as_bytes(), &text, &[Flag::OwnClock], max_keys).ok()
}

fn table_in(pool: &Arc<Pool>, name: &str, max_keys: u32) -> Table {
    open_in(pool, name, max_keys).unwrap()
}

/// A limiter on a manual clock, whose keys are their own hashes.
struct Rig {
    budget: Budget,
    time: Arc<AtomicU64>,
}

impl Rig {
    fn on(table: Table, policy: Policy) -> Arc<Self> {
        let time = Arc::new(AtomicU64::new(0));
        let clock = Clock::Manual(Arc::clone(&time));
        let budget = Budget::new(policy, Arc::new(table), clock);
        Arc::new(Self { budget, time })
    }

    fn new(policy: Policy, max_keys: u32) -> Arc<Self> {
        Self::on(
            table_in(&Arc::new(Pool::private()), "test", max_keys),
            policy,
        )
    }

    fn advance(&self, nanos: u64) {
        self.time.fetch_add(nanos, SeqCst);
    }

    fn ask(&self, key: u64, spend: bool) -> Verdict {
        self.budget.decide::<true>(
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
        self.budget.policy.limit() - verdict.remaining
    }

    fn live_keys(&self) -> usize {
        self.budget.table.live_keys(&self.budget.clock).count()
    }
}

#[test]
fn a_calendar_that_steps_back_opens_no_window_twice() {
    let table = Table::open(&Arc::new(Pool::private()), b"aligned", "", &[], 1).unwrap();
    // (now, the calendar's next edge), with the calendar set back by 20 at 1,990.
    let readings = [
        (1_500, 2_000),
        (1_995, 2_020),
        (2_005, 2_020),
        (3_030, 4_020),
    ];
    let ends = readings.map(|(now, edge)| table.agree_on_edge(now, edge, 1_000));
    assert_eq!(ends, [2_000, 2_000, 3_020, 4_020]);
}
