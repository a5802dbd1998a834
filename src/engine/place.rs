//! One policy over one table: every call on a single limiter.

use std::sync::Arc;

use crate::algorithm::{Algorithm, Ask, Permits, Policy, Usage, Verdict, World, decide};
use crate::store::{Clock, KeyUsage, Rank, Step, Table, Unavailable};

pub struct Place {
    pub policy: Policy,
    pub table: Arc<Table>,
    pub clock: Clock,
    /// The table does not reach as far as the limit should.
    pub degraded: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Release {
    Done,
    NotHeld,
}

/// Runs `$body` with the policy's algorithm, or `$off` if it is switched off.
macro_rules! with_algorithm {
    ($place:expr, $algorithm:ident => $body:expr, $off:expr) => {
        match &$place.policy {
            Policy::Bucket($algorithm) => $body,
            Policy::Fixed($algorithm) => $body,
            Policy::Sliding($algorithm) => $body,
            Policy::Permits($algorithm) => $body,
            Policy::Off { .. } => $off,
        }
    };
}

struct Call<'a, F>(&'a Place, F);

impl<R, F: Fn(&mut KeyUsage<'_>, u64) -> R> Step for Call<'_, F> {
    type Output = R;

    #[inline(always)]
    fn run(&self, usage: &mut KeyUsage<'_>, paused_until: u64) -> R {
        self.1(usage, paused_until)
    }

    fn clock(&self) -> &Clock {
        &self.0.clock
    }

    fn rank(&self) -> Rank {
        self.0.rank()
    }
}

impl World for Place {
    fn next_edge(&self, now: u64, window: u64) -> u64 {
        self.clock.next_edge(now, window)
    }

    #[inline(always)]
    fn holder(&self) -> u64 {
        self.table.member()
    }

    fn is_dead(&self, holder: u64) -> bool {
        self.table.is_dead(holder)
    }
}

impl Place {
    fn rank(&self) -> Rank {
        match self.policy {
            Policy::Bucket(_) => Rank::ByTime,
            _ => Rank::ByCount,
        }
    }

    #[inline(always)]
    fn update<R>(
        &self,
        hash: u64,
        step: impl Fn(&mut KeyUsage<'_>, u64) -> R,
    ) -> Result<R, Unavailable> {
        self.table.update(hash, &Call(self, step))
    }

    /// Without `FIGURES`, the verdict lacks `remaining` and `reset`.
    #[inline(always)]
    pub fn decide<const FIGURES: bool>(&self, hash: u64, ask: Ask) -> Verdict {
        let off = || Verdict {
            remaining: self.policy.limit(),
            ..Verdict::default()
        };
        let verdict = with_algorithm!(self, algorithm => self.decide_by::<FIGURES, _>(algorithm, hash, ask), off());
        Verdict {
            degraded: verdict.degraded | self.degraded,
            ..verdict
        }
    }

    #[inline(always)]
    fn decide_by<const FIGURES: bool, A: Algorithm>(
        &self,
        algorithm: &A,
        hash: u64,
        ask: Ask,
    ) -> Verdict {
        let decided = self.update(
            hash,
            #[inline(always)]
            |usage, paused_until| {
                if !A::TIMED && !ask.spend {
                    Permits::reap(usage, self);
                }
                let mut now = if A::TIMED || paused_until > 0 {
                    self.clock.now()
                } else {
                    0
                };
                let mut exact = false;
                loop {
                    let verdict =
                        decide::<FIGURES, A>(algorithm, usage, now, paused_until, ask, self);
                    // A refusal so close that the cheap clock could be its cause is taken again.
                    if verdict.allowed() || verdict.retry > Clock::SLACK || exact {
                        return verdict;
                    }
                    (now, exact) = (self.clock.exact_now(), true);
                }
            },
        );
        decided.unwrap_or(Verdict::UNAVAILABLE)
    }

    pub fn charge(&self, hash: u64, cost: u64) -> Result<(), Unavailable> {
        with_algorithm!(self, algorithm => self.update(hash, |usage, _| {
            let now = self.clock.now();
            algorithm.expire(usage, now);
            if cost > 0 {
                algorithm.spend(usage, now, cost, self);
            }
        }), Ok(()))
    }

    /// Gives back live units: those of one receipt, or else the newest.
    pub fn give_back(&self, hash: u64, cost: u64, receipt: Option<u64>) -> Result<(), Unavailable> {
        if let Policy::Permits(permits) = &self.policy {
            // A forked child may leave a `with` block that its parent entered.
            let mine = receipt.is_none_or(|holder| holder == self.holder());
            return self
                .release_permits(permits, hash, if mine { cost } else { 0 }, 0)
                .map(drop);
        }
        with_algorithm!(self, algorithm => self.update(hash, |usage, _| {
            let now = self.clock.now();
            algorithm.expire(usage, now);
            algorithm.give_back(usage, now, cost, receipt);
        }), Ok(()))
    }

    /// Gives back `cost` permits, provided that this process holds `required`.
    #[inline(always)]
    pub fn release(&self, hash: u64, cost: u64, required: u64) -> Result<Release, Unavailable> {
        match &self.policy {
            Policy::Permits(permits) => self.release_permits(permits, hash, cost, required),
            _ => Ok(Release::Done),
        }
    }

    #[inline(always)]
    fn release_permits(
        &self,
        permits: &Permits,
        hash: u64,
        cost: u64,
        required: u64,
    ) -> Result<Release, Unavailable> {
        let holder = self.holder();
        self.update(
            hash,
            #[inline(always)]
            |usage, _| {
                if Permits::held(usage, holder) < required {
                    return Release::NotHeld;
                }
                permits.give_back(usage, 0, cost, Some(holder));
                Release::Done
            },
        )
    }

    pub fn pause(&self, hash: u64, nanos: u64) -> Result<(), Unavailable> {
        if nanos == 0 || matches!(self.policy, Policy::Off { .. }) {
            return Ok(());
        }
        let now = self.clock.exact_now();
        self.table
            .pause(hash, Some(now + nanos), &self.clock, self.rank())
    }

    pub fn reset(&self, hash: u64) -> Result<(), Unavailable> {
        let was_paused = self.update(hash, |usage, paused_until| {
            while usage.entries() > 0 {
                usage.pop_oldest();
            }
            paused_until > 0
        })?;
        if was_paused {
            self.table.pause(hash, None, &self.clock, self.rank())?;
        }
        Ok(())
    }
}
