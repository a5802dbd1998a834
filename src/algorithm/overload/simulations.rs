//! The controllers before seeded, open-loop traffic.

use std::collections::VecDeque;

use fastrand::Rng;

use super::{Bounds, Learner, QueueWatch, RouteGate};

const SEEDS: std::ops::Range<u64> = 0..40;
/// Of the servers below, a second.
const CAPACITY: f64 = 125.0;

/// A request's arrival, whether it has priority, and when it was answered if it was served.
type Fate = (f64, bool, Option<f64>);
type Service = fn(&mut Rng, f64) -> f64;

fn exponential(chance: &mut Rng, mean: f64) -> f64 {
    -mean * (1.0 - chance.f64()).ln()
}

/// Poisson arrivals, for each (seconds, requests a second) in turn.
fn arrivals(chance: &mut Rng, phases: &[(f64, f64)]) -> Vec<f64> {
    let (mut all, mut end) = (Vec::new(), 1.0);
    for (seconds, rate) in phases {
        let mut time = end;
        end += seconds;
        while {
            time += exponential(chance, 1.0 / rate);
            time < end
        } {
            all.push(time);
        }
    }
    all
}

/// One worker with its queue outside the app.
fn worker(seed: u64, phases: &[(f64, f64)], service: Service, has_ranks: bool) -> Vec<Fate> {
    let (mut chance, mut watch, mut now) = (Rng::with_seed(seed), QueueWatch::default(), 0.0_f64);
    let serve = |arrived: f64| {
        now = now.max(arrived);
        let is_high = has_ranks && chance.u8(..5) == 0;
        let wait = watch
            .wants_wait(now)
            .then_some(((now - arrived) / 0.004).floor() * 0.004);
        let is_served = watch.admits(now, wait, f64::from(u8::from(is_high || !has_ranks)));
        now += if is_served {
            service(&mut chance, now)
        } else {
            0.0002
        };
        (arrived, is_high, is_served.then_some(now))
    };
    arrivals(&mut Rng::with_seed(!seed), phases)
        .into_iter()
        .map(serve)
        .collect()
}

/// A pool inside the app.
fn pool(
    seed: u64,
    phases: &[(f64, f64)],
    size: usize,
    service: Service,
    has_ranks: bool,
) -> Vec<Fate> {
    let (mut chance, mut gate) = (Rng::with_seed(seed), RouteGate::default());
    let (mut free_at, mut answers) = (vec![0.0_f64; size], VecDeque::<(f64, f64)>::new());
    let serve = |now: f64| {
        while let Some((end, began)) = answers.pop_front_if(|it| it.0 <= now) {
            gate.answer(end, began, None);
        }
        let is_high = has_ranks && chance.u8(..5) == 0;
        let end = gate
            .admits(now, has_ranks.then_some(f64::from(u8::from(is_high))))
            .then(|| {
                gate.enter();
                let first = free_at.iter_mut().min_by(|a, b| a.total_cmp(b)).unwrap();
                *first = first.max(now) + service(&mut chance, first.max(now));
                answers.insert(answers.partition_point(|it| it.0 < *first), (*first, now));
                *first
            });
        (now, is_high, end)
    };
    arrivals(&mut Rng::with_seed(!seed), phases)
        .into_iter()
        .map(serve)
        .collect()
}

fn both(seed: u64, phases: &[(f64, f64)], has_ranks: bool) -> [Vec<Fate>; 2] {
    [
        worker(seed, phases, |_, _| 0.008, has_ranks),
        pool(seed, phases, 4, |_, _| 0.032, has_ranks),
    ]
}

fn refused(fates: &[Fate]) -> f64 {
    fates.iter().filter(|it| it.2.is_none()).count() as f64 / fates.len() as f64
}

/// The share of capacity answered within half a second, of what arrived in that span.
fn useful(fates: &[Fate], from: f64, to: f64) -> f64 {
    let is_useful =
        |it: &&Fate| (from..to).contains(&it.0) && it.2.is_some_and(|end| end - it.0 < 0.5);
    fates.iter().filter(is_useful).count() as f64 / (to - from) / CAPACITY
}

fn mixed(chance: &mut Rng, _: f64) -> f64 {
    if chance.u8(..20) == 0 { 0.5 } else { 0.005 }
}

#[test]
fn a_healthy_server_refuses_nothing() {
    let steady = [(20.0, 0.7 * CAPACITY)];
    let burst = [steady[0], (0.05, 10.0 * CAPACITY), steady[0]];
    for seed in SEEDS {
        let cases = [
            worker(seed, &burst, |_, _| 0.008, false),
            pool(seed, &burst, 4, |_, _| 0.032, false),
            worker(
                seed,
                &steady,
                |_, now| {
                    if (9.0..9.5).contains(&now) {
                        0.5
                    } else {
                        0.008
                    }
                },
                false,
            ),
            pool(
                seed,
                &steady,
                4,
                |_, now| {
                    if (9.0..9.5).contains(&now) {
                        0.5
                    } else {
                        0.032
                    }
                },
                false,
            ),
            pool(
                seed,
                &steady,
                999,
                |_, now| if now > 9.0 { 0.8 } else { 0.032 },
                false,
            ),
            pool(
                seed,
                &steady,
                999,
                |it, now| exponential(it, if now > 9.0 { 0.5 } else { 0.032 }),
                false,
            ),
            pool(seed, &steady, 999, |it, _| exponential(it, 0.5), false),
        ];
        assert_eq!(cases.map(|it| refused(&it)), [0.0; 7], "seed {seed}");
    }
}

#[test]
fn mixed_work_at_70_percent_is_hardly_refused() {
    let at_70 = |workers: f64| [(300.0, 0.7 * workers / 0.02975)];
    let on_a_worker: Vec<_> = SEEDS
        .flat_map(|seed| worker(seed, &at_70(1.0), mixed, false))
        .collect();
    let on_a_pool: Vec<_> = SEEDS
        .flat_map(|seed| pool(seed, &at_70(4.0), 4, mixed, false))
        .collect();
    let shares = [refused(&on_a_worker), refused(&on_a_pool)];
    assert!(shares.iter().all(|it| *it < 0.001), "{shares:?}");
}

#[test]
fn a_step_settles_in_three_seconds_and_refusals_end_in_two() {
    for (seed, times) in SEEDS.zip([3.0, 10.0].into_iter().cycle()) {
        let calm = (5.0, 0.5 * CAPACITY);
        for (kind, fates) in both(seed, &[calm, (20.0, times * CAPACITY), calm], false)
            .iter()
            .enumerate()
        {
            let (settled, least) = if times == 3.0 {
                (9.0, 0.9)
            } else {
                (14.0, 0.7)
            };
            let share =
                useful(fates, settled, 26.0).min(useful(fates, settled, settled + 2.0) + 0.1);
            assert!(share > least, "seed {seed}, kind {kind}: {share}");
            assert!(fates.iter().all(|it| it.0 < 28.0 || it.2.is_some()));
        }
    }
}

#[test]
fn ten_minutes_of_mild_overload_cause_no_drift() {
    for seed in 0..3 {
        for fates in both(
            seed,
            &[(5.0, 0.5 * CAPACITY), (600.0, 1.3 * CAPACITY)],
            false,
        ) {
            let minutes: Vec<_> = (0..9)
                .map(|it| f64::from(it) * 60.0 + 30.0)
                .map(|it| useful(&fates, it, it + 60.0))
                .collect();
            assert!(minutes.iter().all(|it| *it > 0.95), "{minutes:?}");
        }
    }
}

#[test]
fn high_priority_is_served() {
    for seed in SEEDS {
        for mut fates in both(seed, &[(5.0, 0.5 * CAPACITY), (30.0, 3.0 * CAPACITY)], true) {
            fates.retain(|it| it.0 > 9.0 && it.1);
            assert!(refused(&fates) < 0.01, "seed {seed}: {}", refused(&fates));
        }
    }
}

#[test]
fn a_queue_that_drains_slowly_is_refused_to_its_end() {
    let mut watch = QueueWatch::default();
    for step in 0..900 {
        let now = f64::from(step) / 100.0;
        let wait = now.min(2.5 - now / 4.0);
        assert!(!watch.admits(now, Some(wait), 1.0) || now < 2.0, "{now}");
    }
}

#[test]
fn a_wait_that_saws_as_it_rises_is_overload() {
    let mut watch = QueueWatch::default();
    let first_refused = (0..900).map(|step| f64::from(step) / 100.0).find(|now| {
        let wait = now / 2.0 + now * ((now + 0.7) % 1.0);
        !watch.admits(*now, Some(wait), 1.0)
    });
    assert!(
        first_refused.is_some_and(|it| it < 2.0),
        "{first_refused:?}"
    );
}

#[test]
fn a_wait_that_is_no_queue_is_not_refused_for_long() {
    for (begins, most) in [(0, 0), (500, 210)] {
        let mut watch = QueueWatch::default();
        let wait = |step| if step < begins { 0.0 } else { 0.3 };
        let refusals =
            (0..3000).filter(|it| !watch.admits(f64::from(*it) / 100.0, Some(wait(*it)), 1.0));
        assert!(refusals.count() <= most);
    }
}

#[test]
fn a_learner_follows_a_dependency_that_halves_and_then_doubles() {
    let bounds = Bounds {
        least: 1.0,
        most: 1000.0,
        slack: 0.0,
    };
    for (seed, size) in SEEDS.zip([4, 16, 100].into_iter().cycle()) {
        let (mut chance, mut learner) = (Rng::with_seed(seed), Learner::new(10.0, 0.0, 0.0));
        let (mut answers, mut now) = (VecDeque::<(f64, f64)>::new(), 0.0_f64);
        for size in [size, size / 2, size * 2] {
            let (began, mut free_at, mut latencies) = (now, vec![now; size], Vec::new());
            while now < began + 60.0 {
                while (answers.len() as f64) < learner.limit {
                    let first = free_at.iter_mut().min_by(|a, b| a.total_cmp(b)).unwrap();
                    *first = first.max(now) + 0.016 + exponential(&mut chance, 0.016);
                    answers.insert(answers.partition_point(|it| it.0 < *first), (*first, now));
                }
                let (in_flight, (end, sent)) = (answers.len() as f64, answers.pop_front().unwrap());
                now = end;
                learner.note(now, sent, in_flight, bounds);
                latencies.extend((now > began + 10.0).then_some(now - sent));
            }
            let share = latencies.len() as f64 / 50.0 / (size as f64 / 0.032);
            let slowdown = latencies.iter().sum::<f64>() / latencies.len() as f64 / 0.032;
            assert!(
                share > 0.9 && slowdown < 2.0,
                "seed {seed}, {size}: {share}, {slowdown}"
            );
        }
    }
}
