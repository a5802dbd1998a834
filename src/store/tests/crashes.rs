//! Kills a writer after each of its atomic accesses in turn, and checks what its successor finds.
//! A panic at each step must leave no lock held either.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use super::segments::shared_pool;
use super::shortage::assert_whole;
use super::{MODE, Mode, ROOM, Rig, WINDOW, counter, table_in};
use crate::algorithm::{Permits, Policy, Sliding};
use crate::store::Pool;

fn at_every_step(
    policy: Policy,
    before: impl Fn(&Rig),
    victim: impl Fn(&Rig),
    after: impl Fn(&Rig),
) {
    // A process that lives on keeps its permits, so there is nothing to check of those.
    let ends = [
        (false, true),
        (true, true),
        (true, policy.traits().holds_permits),
    ];
    for (shared, dies) in ends {
        for steps in 0.. {
            let (_file, pool) = match shared.then(shared_pool) {
                Some((file, pool)) => (Some(file), pool),
                None => (None, Arc::new(Pool::private())),
            };
            let rig = Rig::on(table_in(&pool, "test", 100), policy);
            before(&rig);
            MODE.set(Mode::StopAfter(steps, dies));
            let survived = catch_unwind(AssertUnwindSafe(|| victim(&rig))).is_ok();
            MODE.set(Mode::Normal);
            after(&rig);
            assert_whole(&pool);
            if survived {
                assert!(steps > 10);
                break;
            }
        }
    }
}

/// Multiples of 8 make long chains, which splits then cut.
fn keys(numbers: std::ops::Range<u64>) -> impl Iterator<Item = u64> {
    numbers.map(|number| number * 8)
}

/// Reuses every record, and checks that each key is still found and counted once.
fn churn(rig: &Rig) {
    for first in [20, 0] {
        rig.advance(2 * WINDOW);
        keys(first..first + 40).for_each(|key| assert!(rig.take(key)));
        keys(first..first + 40).for_each(|key| assert_eq!(rig.used(key), 1));
        assert_eq!(rig.live_keys(), 40);
    }
}

#[test]
fn during_growth() {
    at_every_step(
        counter(3),
        |rig| keys(0..6).for_each(|key| assert!(rig.take(key))),
        |rig| keys(6..9).for_each(|key| assert!(rig.take(key))),
        |rig| {
            keys(0..6).for_each(|key| assert_eq!(rig.used(key), 1));
            for key in keys(6..9) {
                let used = rig.used(key);
                assert!(used <= 1 && rig.take(key) && rig.used(key) == used + 1);
            }
            churn(rig);
        },
    );
}

#[test]
fn during_reuse() {
    at_every_step(
        counter(3),
        |rig| {
            keys(0..6).for_each(|key| assert!(rig.take(key)));
            rig.budget.pause(8, 1).unwrap();
            rig.advance(WINDOW);
            keys(3..6).for_each(|key| assert!(rig.take(key)));
        },
        |rig| keys(10..14).for_each(|key| assert!(rig.take(key))),
        |rig| {
            keys(3..6).for_each(|key| assert_eq!(rig.used(key), 1));
            keys(0..3).for_each(|key| assert!(rig.take(key) && rig.used(key) == 1));
            churn(rig);
        },
    );
}

#[test]
fn while_a_log_spills_and_grows() {
    let passed = std::cell::Cell::new(0);
    let tick = |rig: &Rig| {
        rig.advance(1);
        assert!(rig.take(8));
        passed.set(passed.get() + 1);
    };
    at_every_step(
        Policy::Sliding(Sliding::log(10, WINDOW)),
        |rig| {
            passed.set(0);
            tick(rig);
        },
        |rig| (0..5).for_each(|_| tick(rig)),
        |rig| {
            let used = rig.used(8);
            assert!(used == passed.get() || used == passed.get() + 1);
            (used..10).for_each(|_| tick(rig));
            assert!(!rig.take(8));
            churn(rig);
        },
    );
}

#[test]
fn holding_permits() {
    at_every_step(
        Policy::Permits(Permits { limit: 3 }),
        |_| {},
        |rig| {
            assert!(rig.take(8) && rig.take(8));
            rig.budget.release(8, 2, 2).unwrap();
        },
        |rig| assert_eq!([(); 4].map(|()| rig.take(8)), [true, true, true, false]),
    );
}

#[test]
fn while_recovered_records_become_a_ring_in_a_full_pool() {
    let tick = |rig: &Rig| {
        rig.advance(1);
        assert!(rig.take(1));
    };
    at_every_step(
        Policy::Sliding(Sliding::log(10, WINDOW)),
        |rig| {
            ROOM.set(128);
            keys(1..200).for_each(|key| assert!(rig.take(key)));
            rig.advance(WINDOW);
            (0..2).for_each(|_| tick(rig));
        },
        |rig| (0..5).for_each(|_| tick(rig)),
        |rig| {
            let used = rig.used(1);
            assert!(used >= 2);
            (used..10).for_each(|_| tick(rig));
            assert!(!rig.take(1));
            churn(rig);
        },
    );
}

#[test]
fn while_limits_come_and_go() {
    let visit = |rig: &Rig, name: &str| {
        let other = Rig::on(table_in(rig.budget.table.pool(), name, 100), counter(1));
        assert!(other.take(other.budget.table.salted(5)));
        other.budget.table.discard();
    };
    at_every_step(
        counter(3),
        |rig| {
            ROOM.set(256); // Sixteen entries.
            keys(0..3).for_each(|key| assert!(rig.take(key)));
            (0..20).for_each(|number| visit(rig, &format!("early {number}")));
        },
        |rig| visit(rig, "victim"),
        |rig| {
            (0..20).for_each(|number| visit(rig, &format!("late {number}")));
            keys(0..3).for_each(|key| assert_eq!(rig.used(key), 1));
        },
    );
}
