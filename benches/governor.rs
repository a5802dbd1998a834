//! The core alone against the governor crate. Prints `path<TAB>tidegate ns<TAB>governor ns`.

use std::hint::black_box;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Instant;

use governor::{Quota, RateLimiter};
use tidegate::algorithm::{Ask, Bucket, FOREVER, Policy};
use tidegate::engine::Budget;
use tidegate::store::{Clock, Pool, Table};

const KEYS: usize = 10_000;
const PASSES: usize = 20;
const ROUNDS: usize = 15;
const RATE: u32 = 10;
const CAPACITY: u32 = 1_000_000_000;

fn nanos_per_call(keys: &[String], call: impl Fn(&String) -> bool) -> f64 {
    let start = Instant::now();
    let passed = (0..PASSES)
        .flat_map(|_| keys)
        .filter(|key| call(black_box(key)))
        .count();
    assert_eq!(passed, PASSES * keys.len());
    start.elapsed().as_secs_f64() * 1e9 / passed as f64
}

/// The best of rounds taken in turn.
fn compare(
    path: &str,
    keys: &[String],
    ours: impl Fn(&String) -> bool,
    theirs: impl Fn(&String) -> bool,
) {
    let rounds = (0..ROUNDS).map(|_| (nanos_per_call(keys, &ours), nanos_per_call(keys, &theirs)));
    let best = rounds.fold((f64::MAX, f64::MAX), |a, b| (a.0.min(b.0), a.1.min(b.1)));
    println!("{path}\t{:.2}\t{:.2}", best.0, best.1);
}

fn main() {
    let keys: Vec<_> = (0..KEYS).map(|number| format!("user:{number}")).collect();
    let budget = Budget::new(
        Policy::Bucket(Bucket::new(RATE.into(), CAPACITY.into(), 1_000_000_000, false).unwrap()),
        Arc::new(Table::open(&Arc::new(Pool::private()), b"bench", "", &[], 4_000_000).unwrap()),
        Clock::System,
    );
    let take = |hash| {
        budget
            .decide::<false>(
                hash,
                Ask {
                    cost: 1,
                    spend: true,
                    longest_turn: FOREVER,
                },
            )
            .allowed()
    };
    let quota = Quota::per_second(NonZeroU32::new(RATE).unwrap())
        .allow_burst(NonZeroU32::new(CAPACITY).unwrap());
    let (keyed, direct) = (RateLimiter::keyed(quota), RateLimiter::direct(quota));
    let no_key = budget.table.keyless_hash();
    compare(
        "10,000 keys",
        &keys,
        |key| take(budget.table.hash(b's', key.as_bytes())),
        |key| keyed.check_key(key).is_ok(),
    );
    compare(
        "no key",
        &keys,
        |_| take(black_box(no_key)),
        |_| direct.check().is_ok(),
    );
}
