//! What the Lua twins of the algorithms are given, and what they answer: see `driver.lua`.
//!
//! Products and quotients are worked out here, where integers are exact at any size.

use super::{Algorithm, LARGEST_COUNT, Op, Outcome, Policy, Verdict};

const SECOND: u64 = 1_000_000_000;
pub const VERDICT_BYTES: usize = 2 + 7 * 8;

/// One key's argument to a script.
pub struct Terms {
    pub bytes: Vec<u8>,
    /// What the script will take for the time, near enough.
    pub(super) store_time: u64,
    pub(super) token: u64,
}

/// What a call's terms have beside the policy.
pub struct Request {
    pub op: Op,
    pub cost: u64,
    /// The longest turn, a pause or a receipt.
    pub given: u64,
    pub store_time: u64,
    /// Whether that is a manual clock's, for the script to use.
    pub is_manual: bool,
    pub is_lenient: bool,
    /// The same for a spend that is sent again, and for no other.
    pub token: u64,
}

impl Terms {
    pub(super) fn flag(&mut self, flag: bool) -> &mut Self {
        self.bytes.push(flag.into());
        self
    }

    /// Exact up to 2^53.
    pub fn number(&mut self, number: u64) -> &mut Self {
        self.bytes.extend((number as f64).to_le_bytes());
        self
    }

    pub(super) fn time(&mut self, nanos: u64) -> &mut Self {
        self.number(nanos / SECOND).number(nanos % SECOND)
    }

    /// As `read_ledger` gave it.
    pub fn ledger(&mut self, (born, credited): (u64, u64)) {
        self.bytes.extend(&born.to_le_bytes()[..6]);
        self.bytes.extend(credited.to_le_bytes());
    }

    pub fn new(policy: &Policy, request: Request) -> Self {
        let Request {
            op,
            cost,
            given,
            store_time,
            is_manual,
            is_lenient,
            token,
        } = request;
        let (traits, bytes) = (policy.traits(), Vec::with_capacity(128));
        let mut terms = Self {
            bytes,
            store_time,
            token,
        };
        terms.bytes.extend([traits.lua.1, op as u8]);
        terms
            .flag(traits.holds_permits)
            .flag(is_manual)
            .flag(is_lenient);
        terms.time(store_time).number(cost);
        terms.number(policy.limit()).time(given);
        with_algorithm!(policy, algorithm => algorithm.lua_settings(cost, &mut terms), ());
        terms
    }
}

/// None if the bytes are not a verdict. A spend's receipt is the time at which it is over.
pub fn read_verdict(policy: &Policy, bytes: &[u8]) -> Option<Verdict> {
    let ([outcome, paused], numbers) = bytes.split_first_chunk()?;
    let numbers: &[[u8; 8]; 7] = numbers.as_chunks().0.try_into().ok()?;
    let [used, wait_s, wait, rest_s, rest, now_s, now] = numbers.map(i64::from_le_bytes);
    let time = |s, n| u64::try_from(i128::from(s) * i128::from(SECOND) + i128::from(n)).ok();
    let (wait, reset, used) = (time(wait_s, wait)?, time(rest_s, rest)?, time(0, used)?);
    let used = with_algorithm!(policy, algorithm => algorithm.lua_usage(used, reset), 0);
    let mut verdict = Verdict {
        outcome: Outcome::numbered(*outcome)?,
        reset,
        used,
        ..Verdict::default()
    };
    if *paused == 0 {
        verdict.remaining = policy.limit().saturating_sub(used);
    }
    if verdict.allowed() {
        (verdict.delay, verdict.receipt) = (wait, time(now_s, now)?.checked_add(reset)?);
    } else {
        verdict.retry = wait;
    }
    Some(verdict)
}

/// The first two numbers of a bucket's ledger, the second as the bits of a float.
pub fn read_ledger(bytes: &[u8]) -> Option<(u64, u64)> {
    let born = u64::from_le_bytes(*bytes.first_chunk()?) & LARGEST_COUNT;
    Some((born, u64::from_le_bytes(*bytes.get(6..)?.first_chunk()?)))
}
