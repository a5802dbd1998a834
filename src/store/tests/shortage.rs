//! Several limits in a pool that has run out of room.

use std::collections::HashMap;
use std::sync::Arc;

use super::{ROOM, Rig, WINDOW, counter, table_in};
use crate::algorithm::{Permits, Policy, Sliding};
use crate::store::Pool;
use crate::store::record::Kind;

/// Everything is aligned and accounted for, each key is in its chain, and each ring is its key's.
pub(super) fn assert_whole(pool: &Pool) {
    let mut end = 0;
    for (link, slot) in pool.each_object() {
        let state = slot.state();
        assert_eq!((link - 1, (link - 1) % state.slots()), (end, 0));
        end += state.slots();
        if state.kind() == Kind::Key {
            assert!(pool.limit_of(slot).is_some());
            assert_eq!(pool.link_of(slot.hash.get()), Some(link));
            assert!(pool.slot(slot.ring()).is_none_or(|head| {
                head.state().kind() == Kind::Ring && head.next.get() == link
            }));
        }
    }
    assert_eq!(end, pool.header().slots.get());
}

fn rigs<const N: usize>(room: u32, policies: [Policy; N]) -> [Arc<Rig>; N] {
    ROOM.set(room);
    let pool = Arc::new(Pool::private());
    std::array::from_fn(|at| Rig::on(table_in(&pool, &at.to_string(), u32::MAX), policies[at]))
}

fn key(rig: &Rig, number: u64) -> u64 {
    rig.budget.table.hash(b's', &number.to_le_bytes())
}

fn log(limit: u64) -> Policy {
    Policy::Sliding(Sliding::log(limit, WINDOW))
}

#[test]
fn the_limit_that_holds_the_most_loses_keys_and_its_refused_ones_last() {
    let [flooded, login] = rigs(8192, [counter(1), log(5)]);
    let refused = |number| !flooded.take(key(&flooded, number));
    (0..50).for_each(|number| assert!(!refused(number) && refused(number)));
    for round in 0..6 {
        (1..20_000).for_each(|number| assert!(!refused(round << 32 | number << 8)));
        login.advance(1);
        (0..50).for_each(|user| assert_eq!(login.take(key(&login, user)), round < 5));
    }
    assert_eq!(login.budget.table.evicted(), 0);
    assert!((0..50).filter(|number| refused(*number)).count() >= 40);
    assert_whole(login.budget.table.pool());
}

#[test]
fn with_nothing_to_evict_a_call_passes_and_says_so() {
    let [permits] = rigs(64, [Policy::Permits(Permits { limit: 1 })]);
    let verdicts: Vec<_> = (1..100).map(|number| permits.ask(number, true)).collect();
    assert!(verdicts.iter().all(|verdict| verdict.allowed()));
    assert!(!verdicts[0].degraded && verdicts[98].degraded);
    assert!(!permits.take(1));
}

#[test]
fn under_random_traffic_no_key_is_ever_charged_too_much() {
    let rigs = rigs(4096, [counter(3), log(7), log(100)]);
    let (mut random, mut spent) = (fastrand::Rng::with_seed(3), HashMap::new());
    for step in 1..=300_000 {
        let (which, keys) = (random.usize(..3), [5, 60, 5000][step / 20_000 % 3]);
        let (rig, number) = (&rigs[which], random.u64(..keys));
        rig.advance(u64::from(random.u8(..) < 8));
        let now = rig.budget.clock.now();
        let times: &mut Vec<u64> = spent.entry((which, number)).or_default();
        times.retain(|time| time + WINDOW > now);
        match rig.take(key(rig, number)) {
            true => times.push(now),
            false => assert!(times.len() as u64 >= rig.budget.policy.limit()),
        }
        if step % 5000 == 0 {
            assert_whole(rig.budget.table.pool());
        }
    }
    assert!(rigs.iter().all(|rig| rig.budget.table.evicted() > 0));
}
