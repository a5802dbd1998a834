//! What each call does to one key's usage.

use super::Budget;
use crate::algorithm::{Algorithm, Answer, Ask, LearntLimit, Permits, Usage, Verdict, decide};
use crate::store::Step;

#[derive(Clone, Copy)]
pub struct Decide<'a, A, const FIGURES: bool> {
    pub budget: &'a Budget,
    pub algorithm: &'a A,
    pub ask: Ask,
    pub exact_clock: bool,
}

impl<A: Algorithm, const FIGURES: bool> Step for Decide<'_, A, FIGURES> {
    type Output = Verdict;

    #[inline(always)]
    fn is_refusal(verdict: &Verdict) -> bool {
        !verdict.allowed()
    }

    #[inline(always)]
    fn run(&self, usage: &mut impl Usage, paused_until: u64) -> Verdict {
        let paused_until = paused_until * u64::from(!self.budget.is_lenient());
        if !A::TIMED && !self.ask.spend {
            Permits::reap(usage, self.budget);
        }
        let now = match (A::TIMED || paused_until > 0, self.exact_clock) {
            (false, _) => 0,
            (true, false) => self.budget.clock.now(),
            (true, true) => self.budget.clock.exact_now(),
        };
        decide::<FIGURES, A>(
            self.algorithm,
            usage,
            now,
            paused_until,
            self.ask,
            self.budget,
        )
    }
}

#[derive(Clone, Copy)]
pub enum Change {
    Charge,
    /// The units of one receipt, or else the newest.
    GiveBack(Option<u64>),
}

pub struct Adjust<'a, A> {
    pub budget: &'a Budget,
    pub algorithm: &'a A,
    pub cost: u64,
    pub change: Change,
}

impl<A: Algorithm> Step for Adjust<'_, A> {
    type Output = ();

    fn run(&self, usage: &mut impl Usage, _: u64) {
        let now = self.budget.clock.now();
        self.algorithm.expire(usage, now);
        match self.change {
            _ if self.cost == 0 => {}
            Change::Charge => _ = self.algorithm.spend(usage, now, self.cost, self.budget),
            Change::GiveBack(receipt) => self.algorithm.give_back(usage, now, self.cost, receipt),
        }
    }
}

/// Gives back `cost` permits, provided that `holder` has `required`.
#[derive(Clone, Copy)]
pub struct LetGo {
    pub permits: Permits,
    pub holder: u64,
    pub cost: u64,
    pub required: u64,
}

impl Step for LetGo {
    /// What the holder has left, and what all had. None if it did not have enough.
    type Output = Option<(u64, u64)>;

    #[inline(always)]
    fn run(&self, usage: &mut impl Usage, _: u64) -> Self::Output {
        let (held, in_flight) = (Permits::held(usage, self.holder), usage.total());
        (held >= self.required).then(|| {
            self.permits
                .give_back(usage, 0, self.cost, Some(self.holder));
            (held.saturating_sub(self.cost), in_flight)
        })
    }
}

/// For the end of a request, known by its cost and receipt.
pub struct Learn<'a> {
    pub budget: &'a Budget,
    pub limit: LearntLimit,
    pub spend: (u64, u64),
    pub answer: Answer,
}

impl Step for Learn<'_> {
    type Output = Option<f64>;

    fn run(&self, usage: &mut impl Usage, _: u64) -> Option<f64> {
        (self.limit).learn(usage, self.budget.clock.now(), self.spend, self.answer)
    }
}

pub struct Forget;

impl Step for Forget {
    /// Whether the key has ever been paused.
    type Output = bool;

    fn run(&self, usage: &mut impl Usage, paused_until: u64) -> bool {
        while usage.entries() > 0 {
            usage.pop_oldest();
        }
        paused_until > 0
    }
}
