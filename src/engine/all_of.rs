//! Every member or none.

use smallvec::SmallVec;

use super::Place;
use crate::algorithm::{Ask, Verdict};

/// One member's part in a call.
#[derive(Clone, Copy)]
pub struct Share<'a> {
    pub place: &'a Place,
    pub hash: u64,
    pub cost: u64,
}

/// A verdict for each share. If any refuses, nothing stays spent.
pub fn decide_all(shares: &[Share<'_>], spend: bool, longest_turn: u64) -> SmallVec<[Verdict; 3]> {
    let decide = |share: &Share<'_>, spend| {
        let cost = share.cost;
        let ask = Ask {
            cost,
            spend,
            longest_turn,
        };
        share.place.decide::<true>(share.hash, ask)
    };
    let mut verdicts = SmallVec::<[_; 3]>::from_elem(Verdict::default(), shares.len());
    // A leaky bucket's turn cannot always be undone, so those go last.
    let indexes =
        |paces| (0..shares.len()).filter(move |&at| shares[at].place.policy.paces() == paces);
    let order = || indexes(false).chain(indexes(true));
    let mut all_fit = spend;
    for at in order().skip(1) {
        verdicts[at] = decide(&shares[at], false);
        all_fit &= verdicts[at].allowed();
    }
    for (taken, at) in order().enumerate() {
        verdicts[at] = decide(&shares[at], all_fit);
        if !verdicts[at].allowed() {
            // Past the first member, another caller got in since the look.
            for at in order().take(taken) {
                let Share { place, hash, cost } = shares[at];
                _ = place.give_back(hash, cost, Some(verdicts[at].receipt));
            }
            break;
        }
        if !all_fit {
            break;
        }
    }
    verdicts
}
