//! One policy over one table: every call on a single limiter.

use std::sync::Arc;

use super::steps::{Adjust, Change, Decide, Forget, Learn, LetGo};
use super::{Adaptive, Mode, Overrides};
use crate::algorithm::{Answer, Ask, FOREVER, Policy, Verdict, World, with_algorithm};
use crate::store::{Clock, Step, Table, Unavailable};

#[derive(Clone)]
pub struct Budget {
    pub policy: Policy,
    pub table: Arc<Table>,
    pub clock: Clock,
    /// The table does not reach as far as the limit should.
    pub degraded: bool,
    pub mode: Mode,
    /// None if it has no name, or is itself what `in_force` returns.
    pub overrides: Option<Arc<Overrides>>,
    pub adaptive: Option<Arc<Adaptive>>,
    /// For a remote limit whose units may be bought ahead, where this server keeps them.
    pub stock: Option<Arc<Table>>,
}

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Release {
    Done,
    NotHeld,
}

/// A refusal so close that the cheap clock could be its cause.
#[inline(always)]
fn is_close_call(verdict: &Verdict) -> bool {
    !verdict.allowed() && verdict.retry <= Clock::SLACK
}

impl World for Budget {
    fn next_edge(&self, now: u64, window: u64) -> u64 {
        match (self.clock.next_edge(now, window), &self.clock) {
            (edge, Clock::System) => self.table.agree_on_edge(now, edge, window),
            (edge, _) => edge,
        }
    }

    #[inline(always)]
    fn holder(&self) -> u64 {
        self.table.member()
    }

    fn is_dead(&self, holder: u64) -> bool {
        self.table.is_dead(holder)
    }
}

impl Budget {
    pub fn new(policy: Policy, table: Arc<Table>, clock: Clock) -> Self {
        Self {
            policy,
            table,
            clock,
            degraded: false,
            mode: Mode::Declared,
            overrides: None,
            adaptive: None,
            stock: None,
        }
    }

    #[inline(always)]
    fn update<S: Step>(&self, hash: u64, step: S) -> Result<S::Output, Unavailable> {
        self.table.update(hash, &step, &self.clock)
    }

    /// Without `FIGURES`, the verdict lacks `remaining` and `reset`.
    #[inline(always)]
    pub fn decide<const FIGURES: bool>(&self, hash: u64, ask: Ask) -> Verdict {
        if let Some(verdict) = self.decide_quickly::<FIGURES>(hash, ask) {
            return verdict;
        }
        let mut slow = Verdict::default();
        self.decide_slowly::<FIGURES>(hash, ask.cost, ask.spend, ask.longest_turn, &mut slow);
        // Rebuilt field by field, which lets the usual case stay in registers.
        Verdict {
            degraded: slow.degraded | self.degraded,
            ..slow
        }
    }

    /// `decide` where that needs no wait. Otherwise None, with nothing changed.
    #[inline(always)]
    fn decide_quickly<const FIGURES: bool>(&self, hash: u64, ask: Ask) -> Option<Verdict> {
        let (budget, exact_clock) = (
            Some(self).filter(|it| !it.is_lenient() && it.adaptive.is_none())?,
            false,
        );
        let verdict = with_algorithm!(
            &self.policy,
            algorithm => self.table.update_quickly(hash, &Decide::<_, FIGURES> { budget, algorithm, ask, exact_clock }),
            None
        )?;
        match is_close_call(&verdict) {
            true => None,
            false => Some(Verdict {
                degraded: self.degraded,
                ..verdict
            }),
        }
    }

    #[inline(never)]
    fn decide_slowly<const FIGURES: bool>(
        &self,
        hash: u64,
        cost: u64,
        spend: bool,
        longest_turn: u64,
        verdict: &mut Verdict,
    ) {
        let budget = self;
        let mut ask = Ask {
            cost,
            spend,
            longest_turn,
        };
        if self.is_lenient() && !FIGURES {
            return self.decide_slowly::<true>(hash, cost, spend, longest_turn, verdict);
        }
        let unbounded;
        let mut policy = &self.policy;
        if self.is_lenient() {
            (unbounded, ask.cost) = self.as_asked(cost);
            (policy, ask.longest_turn) = (&unbounded, FOREVER);
        }
        for exact_clock in [false, true] {
            let decided = with_algorithm!(
                policy,
                algorithm => self.update(hash, Decide::<_, FIGURES> { budget, algorithm, ask, exact_clock }),
                Ok(Verdict { remaining: self.policy.limit(), ..Verdict::default() })
            );
            *verdict = decided.unwrap_or_else(|why| match why {
                Unavailable::Full => Verdict::UNCOUNTED,
                _ => Verdict::UNAVAILABLE,
            });
            if !is_close_call(verdict) {
                break;
            }
        }
        if self.is_lenient() {
            *verdict = self.soften(*verdict, ask);
        }
        if let Some(adaptive) = self
            .adaptive
            .as_ref()
            .filter(|_| spend && cost > 0 && verdict.allowed())
        {
            adaptive.note_taken(self, hash);
        }
    }

    fn adjust(&self, hash: u64, cost: u64, change: Change) -> Result<(), Unavailable> {
        let budget = self;
        with_algorithm!(
            &self.policy,
            algorithm => self.update(hash, Adjust { budget, algorithm, cost, change }),
            Ok(())
        )
    }

    pub fn charge(&self, hash: u64, cost: u64) -> Result<(), Unavailable> {
        self.adjust(hash, self.as_asked(cost).1, Change::Charge)
    }

    /// Gives back live units: those of one receipt, or else the newest.
    #[inline]
    pub fn give_back(&self, hash: u64, cost: u64, receipt: Option<u64>) -> Result<(), Unavailable> {
        if let Some(heir) = self.table.successor.get() {
            return self.give_back_to(heir, hash, cost, receipt);
        }
        match receipt {
            _ if !self.policy.traits().holds_permits => {
                self.adjust(hash, cost, Change::GiveBack(receipt))
            }
            // A forked child may leave a `with` block that its parent entered.
            Some(holder) if holder != self.holder() => Ok(()),
            _ => self.release(hash, cost, 0).map(drop),
        }
    }

    #[cold]
    fn give_back_to(
        &self,
        heir: &Arc<Table>,
        hash: u64,
        cost: u64,
        receipt: Option<u64>,
    ) -> Result<(), Unavailable> {
        let (table, hash) = (Arc::clone(heir), heir.salted(self.table.salted(hash)));
        Self {
            table,
            ..self.clone()
        }
        .give_back(hash, cost, receipt)
    }

    /// Gives back `cost` permits, provided that this process holds `required`.
    #[inline]
    pub fn release(&self, hash: u64, cost: u64, required: u64) -> Result<Release, Unavailable> {
        let Policy::Permits(permits) = self.policy else {
            return Ok(Release::Done);
        };
        let holder = self.holder();
        let step = LetGo {
            permits,
            holder,
            cost,
            required,
        };
        let left = match self.table.update_quickly(hash, &step) {
            Some(left) => left,
            None => self.release_slowly(hash, step)?,
        };
        if let (Some(adaptive), Some((held, in_flight)), 1..) = (&self.adaptive, left, cost) {
            adaptive.note_given_back(self, hash, held, in_flight);
        }
        Ok(left.map_or(Release::NotHeld, |_| Release::Done))
    }

    #[inline(never)]
    fn release_slowly(&self, hash: u64, step: LetGo) -> Result<Option<(u64, u64)>, Unavailable> {
        self.update(hash, step)
    }

    /// Tells a learnt limit how a request ended.
    pub fn learn(&self, hash: u64, spend: (u64, u64), answer: Answer) {
        let budget = self;
        if let Policy::Learnt(limit) = self.policy
            && (limit.finds_rate || answer.reading.is_some() || self.table.has(hash))
            && let Ok(rate @ Some(_)) = self.update(
                hash,
                Learn {
                    budget,
                    limit,
                    spend,
                    answer,
                },
            )
        {
            self.table.publish(None, rate);
        }
    }

    pub fn pause(&self, hash: u64, nanos: u64) -> Result<(), Unavailable> {
        if nanos == 0 || matches!(self.policy, Policy::Off { .. }) {
            return Ok(());
        }
        self.table
            .pause(hash, Some(self.clock.exact_now() + nanos), &self.clock)
    }

    pub fn unpause(&self, hash: u64) -> Result<(), Unavailable> {
        self.table.pause(hash, None, &self.clock)
    }

    pub fn reset(&self, hash: u64) -> Result<(), Unavailable> {
        match self.update(hash, Forget)? {
            true => self.unpause(hash),
            false => Ok(()),
        }
    }
}
