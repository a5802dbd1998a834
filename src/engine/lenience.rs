//! The modes in which every call passes.

use super::{Budget, Mode};
use crate::algorithm::{Ask, FOREVER, LARGEST_COUNT, Outcome, Permits, Policy, Verdict};

impl Budget {
    #[inline(always)]
    pub fn is_lenient(&self) -> bool {
        self.mode >= Mode::DryRun
    }

    /// The policy and cost to put to the store. Permits are always counted, since each is given back.
    pub fn as_asked(&self, cost: u64) -> (Policy, u64) {
        match self.policy {
            Policy::Permits(_) if self.is_lenient() => (
                Policy::Permits(Permits {
                    limit: LARGEST_COUNT,
                }),
                cost,
            ),
            policy => (policy, cost * u64::from(self.mode != Mode::Off)),
        }
    }

    /// Lets the call pass. A `retry` is left only if a dry run would have refused it.
    pub fn soften(&self, mut verdict: Verdict, ask: Ask) -> Verdict {
        if !self.is_lenient() {
            return verdict;
        }
        let limit = self.policy.limit();
        if self.policy.traits().holds_permits {
            let wanted = verdict.used + if ask.spend { 0 } else { ask.cost };
            let is_over = self.mode == Mode::DryRun && ask.cost > 0 && wanted > limit;
            verdict.retry = Verdict::UNAVAILABLE.retry * u64::from(is_over);
            verdict.remaining = limit.saturating_sub(verdict.used);
        } else if !verdict.allowed() || self.mode == Mode::Off {
            verdict.receipt = FOREVER;
        }
        Verdict {
            outcome: Outcome::Allowed,
            is_lenient: true,
            retry: verdict.retry * u64::from(self.mode == Mode::DryRun),
            delay: 0,
            ..verdict
        }
    }
}
