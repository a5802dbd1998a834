//! A limit on permits that follows the latency of the work done under them.
//!
//! Each key has a `Learner`, kept as the entries of a table of its own, so workers learn together.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use super::Budget;
use crate::algorithm::overload::{Bounds, Learner};
use crate::algorithm::{Permits, Policy, Usage, words};
use crate::store::{Step, Table};

const FIRST_LIMIT: f64 = 10.0;
/// What has been learnt of a key is forgotten after so long with no call.
const MEMORY_NANOS: u64 = 3_600_000_000_000;

pub struct Adaptive {
    learners: Arc<Table>,
    bounds: Bounds,
    /// When this process took the permits that it holds. Which is given back leaves the mean alone.
    taken_at: Mutex<HashMap<u64, VecDeque<u64>>>,
}

/// One budget for each limit that it may have, made when it is first needed.
pub struct Variants(Box<[OnceLock<Box<Budget>>]>);

struct Learn<F>(u64, f64, F);

fn seconds(nanos: u64) -> f64 {
    nanos as f64 / 1e9
}

impl<F: Fn(&mut Learner)> Step for Learn<F> {
    type Output = f64;

    fn run(&self, usage: &mut impl Usage, _: u64) -> f64 {
        let Self(now, first_limit, change) = self;
        let mut learner = Learner::new(*first_limit, 0.0, 0.0);
        words::read(usage, *now, words::of(&mut learner));
        change(&mut learner);
        words::write(usage, now + MEMORY_NANOS, words::of(&mut learner));
        learner.limit
    }
}

struct ReadLimit(u64);

impl Step for ReadLimit {
    type Output = Option<f64>;

    fn run(&self, usage: &mut impl Usage, _: u64) -> Option<f64> {
        (usage.newest().time > self.0).then(|| words::number_in(usage.get(0)))
    }
}

impl Adaptive {
    pub fn new(learners: Arc<Table>, least: u64, most: u64) -> Arc<Self> {
        let bounds = Bounds {
            least: least as f64,
            most: most as f64,
            slack: 0.0,
        };
        Arc::new(Self {
            learners,
            bounds,
            taken_at: Mutex::default(),
        })
    }

    pub fn variants(&self) -> Variants {
        let count = (0..).take_while(|it| f64::from(*it) <= self.bounds.most);
        Variants(count.map(|_: u32| OnceLock::new()).collect())
    }

    fn first_limit(&self) -> f64 {
        FIRST_LIMIT.clamp(self.bounds.least, self.bounds.most)
    }

    fn hash_for(&self, budget: &Budget, hash: u64) -> u64 {
        self.learners.salted(budget.table.salted(hash))
    }

    #[allow(
        clippy::cast_possible_truncation,
        clippy::cast_sign_loss,
        reason = "it is in range"
    )]
    #[inline(never)]
    pub fn budget_for<'a>(
        &self,
        usual: &'a Budget,
        variants: &'a Variants,
        hash: u64,
    ) -> &'a Budget {
        let (own, clock) = (self.hash_for(usual, hash), &usual.clock);
        let read = || {
            self.learners
                .update(own, &ReadLimit(clock.now()), clock)
                .ok()?
        };
        let limit = (self.learners.has(own).then(read).flatten()).unwrap_or(self.first_limit());
        let limit = limit.clamp(self.bounds.least, self.bounds.most) as usize;
        let policy = Policy::Permits(Permits {
            limit: limit as u64,
        });
        (variants.0.get(limit)).map_or(usual, |it| {
            it.get_or_init(|| {
                Box::new(Budget {
                    policy,
                    ..usual.clone()
                })
            })
        })
    }

    fn with_times<R>(&self, hash: u64, change: impl FnOnce(&mut VecDeque<u64>) -> R) -> R {
        let mut all = self.taken_at.lock().unwrap_or_else(PoisonError::into_inner);
        let times = all.entry(hash).or_default();
        let result = change(times);
        if times.is_empty() {
            all.remove(&hash);
        }
        result
    }

    pub fn note_taken(&self, budget: &Budget, hash: u64) {
        self.with_times(hash, |times| times.push_back(budget.clock.now()));
    }

    /// `held` is how many permits this process has left, and `in_flight` how many all had.
    pub fn note_given_back(&self, budget: &Budget, hash: u64, held: u64, in_flight: u64) {
        let began = self.with_times(hash, |times| {
            let began = times.pop_front();
            times.truncate(usize::try_from(held).unwrap_or(usize::MAX));
            began
        });
        let now = budget.clock.now();
        if let Some(began) = began.map(seconds) {
            self.learn(budget, hash, |it| {
                it.note(seconds(now), began, in_flight as f64, self.bounds)
            });
        }
    }

    pub fn note_timeout(&self, budget: &Budget, hash: u64) {
        self.learn(budget, hash, Learner::note_timeout);
    }

    fn learn(&self, budget: &Budget, hash: u64, change: impl Fn(&mut Learner)) {
        let learn = Learn(budget.clock.now(), self.first_limit(), change);
        if let Ok(limit) = self
            .learners
            .update(self.hash_for(budget, hash), &learn, &budget.clock)
        {
            budget.table.publish(None, Some(limit));
        }
    }
}
