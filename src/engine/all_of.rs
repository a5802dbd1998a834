//! Every member or none.

use super::Place;
use crate::algorithm::{Ask, Verdict};

/// One member's part in a call.
#[derive(Clone, Copy)]
pub struct Share<'a> {
    pub place: &'a Place,
    pub hash: u64,
    pub cost: u64,
}

/// Fills in a verdict for each share. If any refuses, nothing stays spent.
pub fn decide_all<const FIGURES: bool>(
    shares: &[Share<'_>],
    spend: bool,
    longest_turn: u64,
    verdicts: &mut [Verdict],
) {
    // A leaky bucket's turn cannot always be undone, so it goes last.
    let last = shares.iter().rposition(|share| share.place.policy.paces());
    let order = |step: usize| match last.map_or(step, |last| last + 1 + step) {
        at if at < shares.len() => at,
        at => at - shares.len(),
    };
    let mut decide = |step, spend| {
        let at = order(step);
        shares[at].decide::<FIGURES>(spend, longest_turn, &mut verdicts[at])
    };
    // The first to be spent on needs no look: if it refuses, there is nothing to undo.
    let others_fit = (1..shares.len()).fold(true, |fit, step| decide(step, false) & fit);
    if shares.is_empty() || !decide(0, spend && others_fit) || !(spend && others_fit) {
        return;
    }
    // A refusal now means that another caller got in since the look.
    if let Some(lost) = (1..shares.len()).find(|step| !decide(*step, true)) {
        for at in (0..lost).map(order) {
            let Share { place, hash, cost } = shares[at];
            _ = place.give_back(hash, cost, Some(verdicts[at].receipt));
        }
    }
}

impl Share<'_> {
    /// Writes in place: copying a verdict that was just built costs as much as building it.
    #[inline(never)]
    pub fn decide<const FIGURES: bool>(
        &self,
        spend: bool,
        longest_turn: u64,
        verdict: &mut Verdict,
    ) -> bool {
        let cost = self.cost;
        *verdict = self.place.decide::<FIGURES>(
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
