//! Kills a writer after each of its atomic accesses in turn, and checks what its successor finds.
//! A panic at each step must leave no lock held either.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use super::segments::shared_table;
use super::{MODE, Mode, Rig, WINDOW, counter};
use crate::algorithm::{Permits, Policy, Sliding};
use crate::store::Table;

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
            let file = shared.then(shared_table);
            let (_file, table) = file.map_or_else(
                || (None, Table::private("test", 100)),
                |(file, table)| (Some(file), table),
            );
            let rig: Arc<Rig> = Rig::on(table, policy);
            before(&rig);
            MODE.set(Mode::StopAfter(steps, dies));
            let survived = catch_unwind(AssertUnwindSafe(|| victim(&rig))).is_ok();
            MODE.set(Mode::Normal);
            after(&rig);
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
