//! Callers that always have more to send, before seeded servers of each kind.

use std::collections::VecDeque;

use fastrand::Rng;

use super::{Answer, Fate, LearntLimit, Reading, whole};
use crate::algorithm::{Algorithm, World, seconds};
use crate::engine::State;

const SEEDS: u64 = 3;
const CALLERS: usize = 200;

struct Nowhere;

impl World for Nowhere {
    fn next_edge(&self, now: u64, _: u64) -> u64 {
        now
    }

    fn holder(&self) -> u64 {
        1
    }

    fn is_dead(&self, _: u64) -> bool {
        false
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Sliding,
    /// This and the next give a reset in whole seconds.
    RoundedSliding,
    Fixed,
    Bucket,
    /// A sliding log whose headers are worded as a bucket's.
    FalseBucket,
}

#[derive(Clone, Copy, Debug)]
struct Case {
    kind: Kind,
    limit: f64,
    window: f64,
    latency: f64,
    /// Without them, its limit halves midway.
    has_headers: bool,
}

#[derive(Default)]
struct Server {
    accepted: VecDeque<f64>,
    /// A bucket is full again then.
    full_at: f64,
}

impl Server {
    fn answer(
        &mut self,
        now: f64,
        Case {
            kind,
            limit,
            window,
            ..
        }: Case,
    ) -> (Fate, Reading) {
        let edge = (now / window).floor() * window;
        let oldest = if kind == Kind::Fixed {
            edge
        } else {
            now - window
        };
        while self.accepted.pop_front_if(|it| *it < oldest).is_some() {}
        self.full_at = self.full_at.max(now);
        let left = |it: &Self| match kind {
            Kind::Bucket => (limit - (it.full_at - now) * limit / window + 1e-9).floor(),
            _ => limit - it.accepted.len() as f64,
        };
        let is_served = left(self) >= 1.0;
        if is_served {
            self.accepted.push_back(now);
            self.full_at += window / limit;
        }
        let reset = match kind {
            Kind::Sliding => self.accepted[0] + window - now,
            Kind::RoundedSliding => (self.accepted[0] + window - now).ceil(),
            Kind::Fixed => (edge + window - now).ceil(),
            Kind::Bucket => self.full_at - now,
            Kind::FalseBucket => self.accepted.back().unwrap() + window - now,
        };
        let reading = Reading {
            left: left(self).max(0.0),
            size: Some(limit),
            reset,
            is_bucket: matches!(kind, Kind::Bucket | Kind::FalseBucket),
        };
        (
            [Fate::Refused, Fate::Served][usize::from(is_served)],
            reading,
        )
    }
}

/// The share of the ceiling that was reached, and the share of requests that were refused.
fn run(case: Case, seed: u64) -> (f64, f64) {
    let (limit, mut usage) = (LearntLimit { finds_rate: true }, State::default());
    let (mut chance, mut server) = (Rng::with_seed(seed), Server::default());
    let length = (60.0 * case.window).max(3000.0 * case.window / case.limit);
    let began = whole((1.0 + chance.f64()) * case.window * 1e9);
    let (mut now, mut served, mut refused) = (began, 0.0, 0.0);
    // When each request next moves, its receipt, and its answer once the server has seen it.
    let mut flying = VecDeque::<(u64, u64, Option<Answer>)>::new();
    let way = (case.latency / 2.0).min(0.05);
    let mut travel = |from: u64, mean: f64| from + whole(mean * (0.8 + 0.4 * chance.f64()) * 1e9);
    while seconds(now - began) < length {
        let wait = limit.wait(&mut usage, now, 1, &Nowhere);
        let may_send = flying.len() < CALLERS;
        let next = if may_send && wait == 0 {
            let receipt = limit.spend(&mut usage, now, 1, &Nowhere).unwrap();
            (travel(now, way), receipt, None)
        } else if let Some((at, receipt, answer)) =
            flying.pop_front_if(|it| !may_send || it.0 <= now + wait)
        {
            now = now.max(at);
            if let Some(answer) = answer {
                limit.learn(&mut usage, now, (1, receipt), answer);
                continue;
            }
            let is_halved = !case.has_headers && seconds(now - began) > length / 2.0;
            let limit = case.limit / if is_halved { 2.0 } else { 1.0 };
            let (fate, reading) = server.answer(seconds(now), Case { limit, ..case });
            *(if fate == Fate::Served {
                &mut served
            } else {
                &mut refused
            }) += 1.0;
            let answer = Answer {
                fate,
                reading: case.has_headers.then_some(reading),
                longest_pause: 300.0,
            };
            let rest = if fate == Fate::Served {
                case.latency - way
            } else {
                way
            };
            (travel(now, rest), receipt, Some(answer))
        } else {
            now += wait + 100_000;
            continue;
        };
        flying.insert(flying.partition_point(|it| it.0 <= next.0), next);
    }
    let ceiling = length / case.window * case.limit * if case.has_headers { 1.0 } else { 0.75 };
    (served / ceiling, refused / (served + refused))
}

fn check(kinds: &[Kind], has_headers: bool, least_share: f64, most_refused: f64) {
    let sizes = [
        (6.0, 1.0, 0.02),
        (100.0, 1.0, 0.004),
        (100.0, 10.0, 0.1),
        (1000.0, 1.0, 0.01),
        (60.0, 60.0, 0.2),
        (500.0, 60.0, 2.0),
        (3000.0, 60.0, 0.3),
    ];
    let mut misses = Vec::new();
    for (kind, (limit, window, latency)) in kinds.iter().flat_map(|it| sizes.map(|by| (*it, by))) {
        let case = Case {
            kind,
            limit,
            window,
            latency,
            has_headers,
        };
        let runs = (0..SEEDS).map(|seed| run(case, seed));
        let (share, refused) = runs.fold((1.0, 0.0), |a, b| (b.0.min(a.0), b.1.max(a.1)));
        misses.extend(
            (share < least_share || refused > most_refused).then_some((case, share, refused)),
        );
    }
    assert!(misses.is_empty(), "{misses:?}");
}

#[test]
fn headers_give_nearly_all_of_a_ceiling() {
    check(
        &[Kind::Sliding, Kind::Fixed, Kind::Bucket],
        true,
        0.95,
        0.005,
    );
}

#[test]
fn headers_that_mislead_give_most_of_it() {
    check(&[Kind::FalseBucket, Kind::RoundedSliding], true, 0.8, 0.005);
}

#[test]
fn refusals_alone_give_most_of_a_ceiling_that_halves() {
    check(
        &[Kind::Sliding, Kind::Fixed, Kind::Bucket],
        false,
        0.8,
        0.04,
    );
}
