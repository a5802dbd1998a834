//! Recent refusals from another host, so that a flood on one key does not reach it.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, Instant};

use smallvec::SmallVec;

use super::{Claim, Subject};
use crate::algorithm::{FOREVER, Outcome, Verdict};
use crate::store::Clock;

const MOST_KEYS: usize = 8192;
const STRIPES: usize = 256;

#[derive(Clone)]
struct Refusal {
    /// Tells apart the calls that share a subject.
    signature: u64,
    verdicts: SmallVec<Verdict, 1>,
    received: Instant,
    until: Instant,
}

/// Answers only the very call that was refused: the same limits, keys and costs.
pub struct Refusals {
    /// Filed under each claim that refused.
    recent: HashMap<Subject, Refusal>,
    all_over: Instant,
    changed: [Option<Instant>; STRIPES],
    hasher: RandomState,
}

impl Default for Refusals {
    fn default() -> Self {
        Self {
            recent: HashMap::new(),
            all_over: Instant::now(),
            changed: [None; STRIPES],
            hasher: RandomState::new(),
        }
    }
}

fn stripe(claim: &Claim) -> usize {
    usize::from(claim.hash.to_le_bytes()[0])
}

impl Refusals {
    pub fn keys(&self) -> usize {
        self.recent.len()
    }

    fn signature(&self, claims: &[Claim], longest_turn: u64) -> u64 {
        claims.iter().fold(longest_turn, |earlier, claim| {
            let policy = &claim.budget.policy;
            let amounts = (
                policy.limit(),
                policy.recovery(),
                claim.cost,
                claim.budget.is_lenient(),
            );
            self.hasher.hash_one((earlier, claim.subject(), amounts))
        })
    }

    /// The refusal's verdicts as they stand now. Every claim that refused must still know it.
    pub fn recall(&self, claims: &[Claim], longest_turn: u64) -> Option<Vec<Verdict>> {
        let find = |claim: &Claim| self.recent.get(&claim.subject());
        let mut filed = claims.iter().filter_map(find).peekable();
        filed.peek()?;
        let (signature, now) = (self.signature(claims, longest_turn), Instant::now());
        let known = filed.find(|known| known.signature == signature && now < known.until)?;
        let gone = u64::try_from((now - known.received).as_nanos()).ok()?;
        let aged = |(claim, verdict): (_, &Verdict)| {
            let stands = verdict.allowed() || find(claim)?.signature == signature;
            stands.then_some(Verdict {
                retry: match verdict.retry {
                    FOREVER => FOREVER,
                    retry => retry.saturating_sub(gone),
                },
                reset: verdict.reset.saturating_sub(gone),
                ..*verdict
            })
        };
        claims.iter().zip(&known.verdicts).map(aged).collect()
    }

    /// Takes note of the answer to a spend that was asked for at `asked`.
    ///
    /// Nothing is kept on a manual clock, or about permits, which may be free at any moment.
    pub fn note(
        &mut self,
        claims: &[Claim],
        longest_turn: u64,
        verdicts: &[Verdict],
        asked: Instant,
        longest: Duration,
    ) {
        let pairs = || claims.iter().zip(verdicts);
        let refusing = || pairs().filter(|(_, verdict)| !verdict.allowed());
        let Some(retry) = refusing().map(|(_, verdict)| verdict.retry).min() else {
            return self.forget(claims); // A spend makes a remembered refusal's figures wrong.
        };
        let is_unsure = |(claim, verdict): (&Claim, &Verdict)| {
            verdict.degraded
                || verdict.outcome == Outcome::Busy
                || matches!(claim.budget.clock, Clock::Manual(_))
                || self.changed[stripe(claim)].is_some_and(|changed| changed >= asked)
        };
        if pairs().any(is_unsure) {
            return;
        }
        if asked > self.all_over || self.recent.len() >= MOST_KEYS {
            self.recent.clear();
        }
        self.all_over = asked + longest;
        let refusal = Refusal {
            signature: self.signature(claims, longest_turn),
            verdicts: verdicts.into(),
            received: Instant::now(),
            // The store decided after `asked`, so this never outlasts the refusal itself.
            until: asked + longest.min(Duration::from_nanos(retry)),
        };
        let filed = refusing().map(|(claim, _)| (claim.subject(), refusal.clone()));
        self.recent.extend(filed);
    }

    fn forget(&mut self, claims: &[Claim]) {
        if !self.recent.is_empty() {
            (claims.iter()).for_each(|claim| _ = self.recent.remove(&claim.subject()));
        }
    }

    /// For a change that may end a refusal, even one whose reply is still on its way.
    pub fn overrule(&mut self, claims: &[Claim]) {
        for claim in claims {
            self.changed[stripe(claim)] = Some(Instant::now());
        }
        self.forget(claims);
    }
}
