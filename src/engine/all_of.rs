//! Every member or none.

use super::Budget;
use crate::algorithm::{Ask, Verdict};

/// One member's part in a call.
#[derive(Clone, Copy)]
pub struct Claim<'a> {
    pub budget: &'a Budget,
    pub hash: u64,
    pub cost: u64,
}

/// Fills in a verdict for each claim. If any refuses, nothing stays spent.
pub fn decide_all<const FIGURES: bool>(
    claims: &[Claim<'_>],
    spend: bool,
    longest_turn: u64,
    verdicts: &mut [Verdict],
) {
    // A leaky bucket's turn cannot always be undone, so it goes last.
    let last = claims
        .iter()
        .rposition(|claim| claim.budget.policy.traits().paces);
    let order = |step: usize| match last.map_or(step, |last| last + 1 + step) {
        at if at < claims.len() => at,
        at => at - claims.len(),
    };
    let mut decide = |step, spend| {
        let at = order(step);
        claims[at].decide::<FIGURES>(spend, longest_turn, &mut verdicts[at])
    };
    // The first to be spent on needs no look: if it refuses, there is nothing to undo.
    let others_fit = (1..claims.len()).fold(true, |fit, step| decide(step, false) & fit);
    if claims.is_empty() || !decide(0, spend && others_fit) || !(spend && others_fit) {
        return;
    }
    // A refusal now means that another caller got in since the look.
    if let Some(lost) = (1..claims.len()).find(|step| !decide(*step, true)) {
        for at in (0..lost).map(order) {
            let Claim { budget, hash, cost } = claims[at];
            _ = budget.give_back(hash, cost, Some(verdicts[at].receipt));
        }
    }
}

/// One key of one limit: (pool, hash).
pub type Subject = (usize, u64);

impl<'a> Claim<'a> {
    /// On the budget that is in force for the key.
    #[inline(always)]
    pub fn new(declared: &'a Budget, hash: u64, cost: u64) -> Self {
        let budget = declared.in_force(|| hash);
        Self { budget, hash, cost }
    }

    #[inline(always)]
    pub fn subject(&self) -> Subject {
        (self.budget.table.pool_id(), self.hash)
    }

    /// Writes in place: copying a verdict that was just built costs as much as building it.
    #[inline(never)]
    pub fn decide<const FIGURES: bool>(
        &self,
        spend: bool,
        longest_turn: u64,
        verdict: &mut Verdict,
    ) -> bool {
        let cost = self.cost;
        *verdict = self.budget.decide::<FIGURES>(
            self.hash,
            Ask {
                cost,
                spend,
                longest_turn,
            },
        );
        verdict.allowed()
    }
}
