//! A model check: shuttle picks the order of every atomic access. It does not model weak memory.

use std::sync::Arc;

use shuttle::scheduler::{PctScheduler, RandomScheduler};
use shuttle::thread::{JoinHandle, spawn};
use shuttle::{Config, Runner};

use super::{MODE, Mode, ROOM, Rig, WINDOW, counter};
use crate::algorithm::{Permits, Policy, Sliding, Verdict};
use crate::engine::{Claim, Release, decide_all};

const SCHEDULES: usize = 10_000;

fn check(scenario: fn()) {
    MODE.set(Mode::Model);
    let mut config = Config::new();
    config.stack_size = 1 << 17;
    Runner::new(RandomScheduler::new_from_seed(1, SCHEDULES), config.clone()).run(scenario);
    Runner::new(PctScheduler::new_from_seed(2, 4, SCHEDULES), config).run(scenario);
}

fn start<T: Send + 'static>(
    rig: &Arc<Rig>,
    work: impl FnOnce(&Rig) -> T + Send + 'static,
) -> JoinHandle<T> {
    let rig = Arc::clone(rig);
    spawn(move || work(&rig))
}

fn granted(threads: impl IntoIterator<Item = JoinHandle<bool>>) -> u64 {
    threads
        .into_iter()
        .map(|thread| u64::from(thread.join().unwrap()))
        .sum()
}

#[test]
fn threads_that_insert_one_key_end_up_on_one_record() {
    check(|| {
        let rig = Rig::new(counter(2), 100);
        assert_eq!(granted([(); 3].map(|()| start(&rig, |rig| rig.take(7)))), 2);
        assert_eq!((rig.used(7), rig.live_keys()), (2, 1));
    });
}

#[test]
fn a_late_swap_does_not_charge_the_next_tenant() {
    check(|| {
        // On a frozen clock the evicted key and its successor have the very same entry.
        let rig = Rig::new(counter(5), 1);
        rig.take(1);
        let threads = [1, 2].map(|key| start(&rig, move |rig| rig.take(key)));
        assert_eq!(granted(threads), 2);
        assert!(matches!((rig.used(1), rig.used(2)), (1, 0) | (0, 1)));
    });
}

#[test]
fn a_key_that_returns_as_its_record_is_reused_is_counted_once() {
    check(|| {
        let rig = Rig::new(counter(1), 100);
        rig.take(1);
        rig.advance(WINDOW);
        let threads = [1, 1, 2].map(|key| start(&rig, move |rig| rig.take(key)));
        assert_eq!(granted(threads), 2);
        assert_eq!((rig.used(1), rig.used(2), rig.live_keys()), (1, 1, 2));
    });
}

#[test]
fn keys_keep_their_counts_while_their_chains_split() {
    check(|| {
        let rig = Rig::new(counter(2), 100);
        let keys = [8, 16, 0];
        keys.iter().for_each(|key| assert!(rig.take(*key)));
        let growth = start(&rig, |rig| rig.take(24) && rig.take(12));
        let users = [16, 16].map(|key| start(&rig, move |rig| rig.take(key)));
        assert_eq!((granted(users), granted([growth])), (1, 1));
        assert_eq!([8, 16, 0, 24, 12].map(|key| rig.used(key)), [1, 2, 1, 1, 1]);
    });
}

#[test]
fn a_log_stays_exact_while_it_spills_grows_and_is_paused() {
    check(|| {
        let rig = Rig::new(Policy::Sliding(Sliding::log(4, WINDOW)), 100);
        rig.take(1);
        let tick = |rig: &Rig| {
            rig.advance(1);
            rig.take(1)
        };
        let users =
            [(); 2].map(|()| start(&rig, move |rig| u64::from(tick(rig)) + u64::from(tick(rig))));
        let pause = start(&rig, |rig| rig.budget.pause(1, 100));
        let passed: u64 = users.map(|user| user.join().unwrap()).iter().sum();
        pause.join().unwrap().unwrap();
        assert!(passed <= 3 && !rig.take(1));
        rig.advance(100);
        assert_eq!(rig.used(1), 1 + passed);
    });
}

#[test]
fn a_refusal_with_no_lock_hides_no_unit_that_has_come_back() {
    check(|| {
        let rig = Rig::new(Policy::Sliding(Sliding::log(3, WINDOW)), 100);
        for _ in 0..4 {
            rig.take(1);
            rig.advance(1);
        }
        let flood = start(&rig, |rig| u64::from(rig.take(1)) + u64::from(rig.take(1)));
        let later = start(&rig, |rig| {
            rig.advance(WINDOW - 3);
            u64::from(rig.take(1)) + u64::from(rig.take(1))
        });
        assert_eq!(flood.join().unwrap() + later.join().unwrap(), 2);
        assert_eq!(rig.used(1), 3);
    });
}

#[test]
fn a_held_permit_is_never_lost_to_reuse() {
    check(|| {
        let rig = Rig::new(Policy::Permits(Permits { limit: 1 }), 1);
        let threads = [1, 1, 2].map(|key| {
            start(&rig, move |rig| {
                !rig.ask(key, true).allowed() || rig.budget.release(key, 1, 1) == Ok(Release::Done)
            })
        });
        assert_eq!((granted(threads), rig.live_keys()), (3, 0));
    });
}

#[test]
fn a_lost_race_in_all_of_leaves_nothing_spent() {
    check(|| {
        let (roomy, tight) = (Rig::new(counter(9), 100), Rig::new(counter(1), 100));
        let threads = [(); 2].map(|()| {
            let tight = Arc::clone(&tight);
            start(&roomy, move |roomy| {
                let claims = [&roomy.budget, &tight.budget].map(|budget| Claim {
                    budget,
                    hash: 1,
                    cost: 1,
                });
                let mut verdicts = [Verdict::default(); 2];
                decide_all::<false>(&claims, true, 0, &mut verdicts);
                verdicts.iter().all(|verdict| verdict.allowed())
            })
        });
        assert_eq!((granted(threads), roomy.used(1), tight.used(1)), (1, 1, 1));
    });
}

#[test]
fn a_key_that_returns_as_its_record_becomes_part_of_a_ring_is_counted_once() {
    check(|| {
        ROOM.set(24);
        let rig = Rig::new(Policy::Sliding(Sliding::log(4, WINDOW)), 100);
        (1..=6).for_each(|key| assert!(rig.take(key)));
        rig.advance(WINDOW);
        let grower = start(&rig, |rig| {
            (0..3).all(|_| {
                rig.advance(1);
                rig.take(1)
            })
        });
        let returning = start(&rig, |rig| rig.take(3));
        assert_eq!(granted([grower, returning]), 2);
        let evicted = rig.budget.table.evicted();
        assert!((rig.used(1), rig.used(3)) == (3, 1) || evicted > 0);
        assert!(rig.used(1) <= 3 && rig.used(3) <= 1 && rig.used(2) == 0);
        super::shortage::assert_whole(rig.budget.table.pool());
    });
}
