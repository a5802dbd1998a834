//! The rules that all algorithms share, and their result.

use super::{Algorithm, FOREVER, Usage, World};

/// The `retry` of a refusal whose end nobody knows.
const BUSY_HINT: u64 = 50_000_000;

/// What a call does: `docs/architecture.md` has each. The scripts know them by these numbers.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[repr(u8)]
pub enum Op {
    Peek,
    Take,
    Refund,
    Charge,
    Revoke,
    Pause,
    Reset,
    Unpause,
    Release,
}

/// Ordered from best to worst.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(u8)]
pub enum Outcome {
    #[default]
    Allowed,
    /// Refused, and `retry` is only a hint: permits, or a store that did not answer.
    Busy,
    /// Refused until exactly `retry`.
    Limited,
    Paused,
    /// Refused with no waiting: a cost that never fits, a full queue, or too late a turn.
    Final,
}

impl Outcome {
    pub fn numbered(number: u8) -> Option<Self> {
        use Outcome::{Allowed, Busy, Final, Limited, Paused};
        let all = [Allowed, Busy, Limited, Paused, Final];
        all.get(usize::from(number)).copied()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Verdict {
    pub outcome: Outcome,
    pub degraded: bool,
    /// It passes whatever the limit says. A `retry` then means that it would not have.
    pub is_lenient: bool,
    pub remaining: u64,
    /// Whether or not the key is paused. Debt can take it above the limit.
    pub used: u64,
    pub retry: u64,
    pub reset: u64,
    pub delay: u64,
    /// Names this spend to `Algorithm::give_back`.
    pub receipt: u64,
}

impl Verdict {
    /// The answer when the state cannot be reached.
    pub const UNAVAILABLE: Self = Self {
        outcome: Outcome::Busy,
        degraded: true,
        is_lenient: false,
        remaining: 0,
        used: 0,
        retry: BUSY_HINT,
        reset: BUSY_HINT,
        delay: 0,
        receipt: 0,
    };

    /// The answer when there is no room to count a call. Its receipt names no spend.
    pub const UNCOUNTED: Self = Self {
        outcome: Outcome::Allowed,
        retry: 0,
        reset: 0,
        receipt: FOREVER,
        ..Self::UNAVAILABLE
    };

    #[inline(always)]
    pub fn allowed(&self) -> bool {
        self.outcome == Outcome::Allowed
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Ask {
    pub cost: u64,
    /// False to only look.
    pub spend: bool,
    /// The longest turn in a leaky bucket that the caller accepts.
    pub longest_turn: u64,
}

/// One decision. Without `FIGURES`, `used`, `remaining` and `reset` are not worked out.
#[inline(always)]
pub fn decide<const FIGURES: bool, A: Algorithm>(
    algorithm: &A,
    usage: &mut impl Usage,
    now: u64,
    paused_until: u64,
    ask: Ask,
    world: &impl World,
) -> Verdict {
    algorithm.expire(usage, now);
    let pause = paused_until.saturating_sub(now);
    let mut verdict = Verdict::default();
    if ask.cost > algorithm.limit() {
        (verdict.outcome, verdict.retry) = (Outcome::Final, FOREVER);
    } else if ask.cost > 0 {
        let wait = algorithm.wait(usage, now, ask.cost, world);
        let turn = algorithm.turn(usage, now);
        let late = turn.map_or(0, |turn| turn.saturating_sub(ask.longest_turn));
        if pause > 0 {
            let known_wait = if A::TIMED { wait } else { 0 };
            (verdict.outcome, verdict.retry) = (Outcome::Paused, pause.max(known_wait).max(late));
        } else if wait > 0 || late > 0 {
            (verdict.outcome, verdict.retry) = match turn {
                Some(_) => (Outcome::Final, wait.max(late)),
                None if A::TIMED => (Outcome::Limited, wait),
                None => (Outcome::Busy, BUSY_HINT),
            };
        } else {
            verdict.delay = turn.unwrap_or(0);
            if ask.spend {
                let Some(receipt) = algorithm.spend(usage, now, ask.cost, world) else {
                    return if usage.is_cramped() {
                        Verdict::UNCOUNTED
                    } else {
                        Verdict::UNAVAILABLE
                    };
                };
                verdict.receipt = receipt;
            }
        }
    }
    if FIGURES {
        verdict.used = algorithm.used(usage, now);
        if pause == 0 {
            verdict.remaining = algorithm.limit().saturating_sub(verdict.used);
        }
        verdict.reset = algorithm
            .rests_at(usage, now)
            .saturating_sub(now)
            .max(pause);
    }
    verdict
}
