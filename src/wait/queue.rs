//! The order of this process's waiters on one key: by priority, and then by arrival.
//!
//! Waiters that stall together, such as the tasks of one event loop, form a cohort. Only the front
//! of each cohort is ever awake: the earliest is the head and asks the store, and the others watch
//! that it does.

use std::collections::{BTreeMap, HashMap};
use std::hash::BuildHasher;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use smallvec::SmallVec;

use super::Signal;
use crate::engine::Subject;
use crate::engine::line::ARRIVAL_BITS;
use crate::store::{Clock, process};

/// A head that is this late is overtaken.
const GRACE: Duration = Duration::from_millis(100);

static QUEUES: LazyLock<Mutex<Queues>> = LazyLock::new(Mutex::default);
static WAITERS: AtomicUsize = AtomicUsize::new(0);
static ARRIVALS: AtomicU64 = AtomicU64::new(0);

type ToWake = SmallVec<Arc<Signal>, 2>;

#[derive(Default)]
struct Queues {
    generation: u64,
    by_id: HashMap<u64, Queue>,
    by_subject: HashMap<Subject, u64>,
}

#[derive(Default)]
struct Queue {
    cohorts: HashMap<usize, Cohort>,
}

#[derive(Default)]
struct Cohort {
    waiters: BTreeMap<u64, Waiter>,
    units: u128,
    overtaken: bool,
}

struct Waiter {
    signal: Arc<Signal>,
    units: u64,
    /// When it should next run, if nothing signals it sooner.
    due: Instant,
}

impl Waiter {
    fn due(&self) -> Instant {
        self.signal
            .set_at()
            .map_or(self.due, |set| set.min(self.due))
    }
}

impl Cohort {
    fn runs(&self, now: Instant) -> bool {
        !self.overtaken
            && self
                .waiters
                .values()
                .next()
                .is_some_and(|front| front.due() + GRACE > now)
    }
}

impl Queue {
    /// The cohort and rank of the head.
    fn head(&self) -> Option<(usize, u64)> {
        let running = self.cohorts.iter().filter(|(_, cohort)| !cohort.overtaken);
        let fronts = running.filter_map(|(id, cohort)| Some((*id, *cohort.waiters.keys().next()?)));
        fronts.min_by_key(|(_, rank)| *rank)
    }

    fn waiter(&mut self, (cohort, rank): (usize, u64)) -> Option<&mut Waiter> {
        self.cohorts.get_mut(&cohort)?.waiters.get_mut(&rank)
    }

    fn rouse(&mut self, who: Option<(usize, u64)>, wake: &mut ToWake) {
        if let Some(waiter) = who.and_then(|who| self.waiter(who)) {
            waiter.due = waiter.due.min(Instant::now());
            wake.push(Arc::clone(&waiter.signal));
        }
    }

    /// Makes a change on behalf of `me`, and wakes the others whose role it alters.
    fn rearrange(&mut self, me: (usize, u64), wake: &mut ToWake, change: impl FnOnce(&mut Self)) {
        let before = self.head();
        change(self);
        let after = self.head();
        if before != after {
            self.rouse(before.filter(|head| *head != me), wake);
            self.rouse(after.filter(|head| *head != me), wake);
        }
    }
}

/// Signals are set after the lock is released, because setting one may run Python code.
fn with_queues<R>(change: impl FnOnce(&mut Queues, &mut ToWake) -> R) -> R {
    let mut wake = ToWake::new();
    let mut queues = QUEUES.lock();
    if queues.generation != process::generation() {
        // A forked child does not have its parent's waiters, and must not wake their loops.
        std::mem::forget(std::mem::take(&mut *queues));
        queues.generation = process::generation();
        WAITERS.store(0, SeqCst);
    }
    let result = change(&mut queues, &mut wake);
    drop(queues);
    wake.iter().for_each(|signal| signal.set());
    result
}

/// False means that no queue need be looked at.
#[inline(always)]
pub fn anyone_waits() -> bool {
    WAITERS.load(SeqCst) > 0
}

/// Tells the heads that wait on `subject` that units have come back.
pub fn wake(subject: Subject) {
    with_queues(|queues, wake| {
        let id = queues.by_subject.get(&subject);
        if let Some(queue) = id.and_then(|id| queues.by_id.get_mut(id)) {
            queue.rouse(queue.head(), wake);
        }
    });
}

/// As `wake`, for every key of a pool.
pub fn wake_pool(pool: usize) {
    let subjects: Vec<_> = with_queues(|queues, _| queues.by_subject.keys().copied().collect());
    (subjects.into_iter().filter(|it| it.0 == pool)).for_each(wake);
}

/// How many keys have waiters.
pub fn count() -> usize {
    with_queues(|queues, _| queues.by_id.len())
}

/// The least goes first. Times of arrival are the host's, in microseconds, and no two are equal.
pub fn next_rank(priority: i16) -> u64 {
    let now = Clock::System.exact_now() / 1000;
    let later = |last: u64| now.max(last + 1);
    let last = ARRIVALS.try_update(Relaxed, Relaxed, |last| Some(later(last)));
    let arrival = later(last.unwrap_or(0)) & ((1 << ARRIVAL_BITS) - 1);
    u64::from(i16::MAX.abs_diff(priority)) << ARRIVAL_BITS | arrival
}

fn queue_id(subjects: &[Subject]) -> u64 {
    static HASHER: LazyLock<std::hash::RandomState> = LazyLock::new(Default::default);
    HASHER.hash_one(subjects)
}

pub fn has_waiters(subjects: &[Subject]) -> bool {
    anyone_waits() && with_queues(|queues, _| queues.by_id.contains_key(&queue_id(subjects)))
}

/// A place in line, numbered when the call arrives and taken up only if the call must wait.
pub struct Ticket {
    pub subjects: SmallVec<Subject, 2>,
    id: u64,
    units: u64,
    pub rank: u64,
    cohort: AtomicUsize,
}

impl Ticket {
    pub fn new(subjects: SmallVec<Subject, 2>, units: u64, rank: u64) -> Self {
        Self {
            id: queue_id(&subjects),
            subjects,
            units,
            rank,
            cohort: AtomicUsize::new(0),
        }
    }

    fn me(&self) -> (usize, u64) {
        (self.cohort.load(Relaxed), self.rank)
    }

    /// Returns the units that wait ahead of it, less those that will be overtaken.
    pub fn join(&self, cohort: usize, signal: Arc<Signal>) -> u128 {
        self.cohort.store(cohort, Relaxed);
        with_queues(|queues, wake| {
            // A call on several keys also queues on the one that holds it up, and is woken there.
            if let [subject] = self.subjects[..] {
                queues.by_subject.insert(subject, self.id);
            }
            WAITERS.fetch_add(1, SeqCst);
            let queue = queues.by_id.entry(self.id).or_default();
            let (units, due) = (self.units, Instant::now());
            let running = queue
                .cohorts
                .iter()
                .filter(|(id, other)| **id == cohort || other.runs(due));
            let ahead = running
                .map(|(_, cohort)| {
                    let behind = cohort.waiters.range(self.rank..);
                    cohort.units - behind.map(|(_, it)| u128::from(it.units)).sum::<u128>()
                })
                .sum();
            queue.rearrange(self.me(), wake, |queue| {
                let cohort = queue.cohorts.entry(cohort).or_default();
                cohort.units += u128::from(units);
                cohort
                    .waiters
                    .insert(self.rank, Waiter { signal, units, due });
            });
            ahead
        })
    }

    /// Zero for the head. For another, how long it may sleep: None is until it is signalled.
    pub fn check_again_in(&self) -> Option<Duration> {
        let (me, now) = (self.me(), Instant::now());
        with_queues(|queues, wake| {
            let queue = queues.by_id.get_mut(&self.id);
            let Some(queue) = queue.filter(|queue| queue.cohorts.contains_key(&me.0)) else {
                return Some(Duration::ZERO); // Its queue stayed behind in the parent process.
            };
            queue.waiter(me)?.due = now;
            if queue.cohorts[&me.0].waiters.keys().next() != Some(&me.1) {
                return None;
            }
            let mut cohort_is_stuck = (me.0, false);
            loop {
                queue.rearrange(me, wake, |queue| {
                    let cohort = queue.cohorts.entry(cohort_is_stuck.0);
                    cohort.and_modify(|cohort| cohort.overtaken = cohort_is_stuck.1);
                });
                let Some(head) = queue.head().filter(|head| *head != me) else {
                    return Some(Duration::ZERO);
                };
                let due = queue.waiter(head)?.due();
                if due + GRACE > now {
                    let nap = (due + GRACE - now).min(GRACE);
                    queue.waiter(me)?.due = now + nap;
                    return Some(nap);
                }
                cohort_is_stuck = (head.0, true);
            }
        })
    }

    /// The head says how long it means to sleep, so that it is not taken for stuck.
    pub fn rest(&self, duration: Duration) {
        with_queues(|queues, _| {
            let queue = queues.by_id.get_mut(&self.id);
            if let Some(waiter) = queue.and_then(|queue| queue.waiter(self.me())) {
                waiter.due = Instant::now() + duration;
            }
        });
    }

    /// The rank of the waiter that is first now.
    pub fn first_rank(&self) -> Option<u64> {
        with_queues(|queues, _| Some(queues.by_id.get(&self.id)?.head()?.1))
    }

    pub fn leave(&self) {
        let me = self.me();
        // Returned so that it is dropped outside the lock.
        let _left = with_queues(|queues, wake| {
            let queue = queues.by_id.get_mut(&self.id)?;
            let head = queue.head();
            let cohort = queue.cohorts.get_mut(&me.0)?;
            let left = cohort.waiters.remove(&me.1)?;
            WAITERS.fetch_sub(1, SeqCst);
            cohort.units -= u128::from(left.units);
            let next = cohort.waiters.keys().next().map(|rank| (me.0, *rank));
            if next.is_none() {
                queue.cohorts.remove(&me.0);
            }
            let new_front = next.filter(|next| next.1 > me.1);
            queue.rouse(new_front, wake);
            if head == Some(me) && queue.head() != new_front {
                queue.rouse(queue.head(), wake);
            }
            if queue.cohorts.is_empty() {
                queues.by_id.remove(&self.id);
                if let [subject] = self.subjects[..] {
                    queues.by_subject.remove(&subject);
                }
            }
            Some(left)
        });
    }
}
