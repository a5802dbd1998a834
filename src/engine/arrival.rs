//! Makes a ceiling hold where a server counts it: at a request's arrival.
//!
//! One request can be slower on its way than the one that takes its place a window later, and the
//! server then sees both in one window. It has seen a request by the time it answers, so the spend
//! is moved to that moment. The time between is lost, so slow answers are moved only as far as an
//! allowance reaches. Failing that, a request that has waited for its place waits a margin more.

use crate::algorithm::Policy;

/// The share of a ceiling that may be given up in the long run.
const SHARE: f64 = 0.01;
/// The share of one window's budget that can be saved up, for first requests and slow spells.
const RESERVE: f64 = 0.25;
/// An answer that takes longer says little about when the request arrived.
const SLOWEST_SECONDS: f64 = 1.0;

/// How much of one ceiling's reserve is used, in unit-windows.
#[derive(Clone, Copy, Default)]
pub struct Allowance(f64);

impl Allowance {
    /// Whether to move a spend whose answer took `seconds`.
    pub fn pay(&mut self, policy: &Policy, cost: u64, seconds: f64) -> bool {
        let (cost, lost) = (cost as f64, seconds * 1e9 / policy.period() as f64);
        let used = self.0 - SHARE * cost;
        let fits = used + lost * cost <= policy.limit() as f64 * RESERVE;
        let is_paid = seconds < SLOWEST_SECONDS && lost < 1.0 && fits;
        self.0 = (used + if is_paid { lost * cost } else { 0.0 }).max(0.0);
        is_paid
    }
}

/// In seconds.
pub fn margin(policy: &Policy) -> f64 {
    (SHARE * policy.period() as f64 / 1e9).min(SLOWEST_SECONDS)
}

/// How long after its spend a request may leave, with the spend still standing for that moment.
pub fn tolerance(policy: &Policy) -> u64 {
    const MILLI: u64 = 1_000_000;
    match policy.traits() {
        // A turn cannot be given back, and a new one costs the rate as much as being one late.
        traits if traits.paces => policy.least_wait(2).max(2 * MILLI),
        traits if traits.is_learnt => 50 * MILLI,
        _ => (policy.recovery() / 200).clamp(2 * MILLI, 250 * MILLI),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::algorithm::Sliding;

    #[test]
    fn slow_answers_cost_at_most_one_percent_and_a_reserve() {
        let policy = Policy::Sliding(Sliding::log(10, 1_000_000_000));
        let moved = [0.005, 0.2, 1.5].map(|seconds| {
            let mut allowance = Allowance::default();
            (0..1000)
                .filter(|_| allowance.pay(&policy, 1, seconds))
                .count()
        });
        assert_eq!(moved, [1000, 62, 0]);
    }
}
