//! The limit of someone else's server, as its answers show it.

mod pace;
#[cfg(test)]
mod simulations;
mod stated;

use std::mem::offset_of;

use bytemuck::{Pod, Zeroable};
use pace::Pace;
pub use stated::Reading;
use stated::{RECHECK, Stated};

use super::lua::Terms;
use super::{Algorithm, FOREVER, LARGEST_AMOUNT, Traits, Usage, World, seconds, traits, words};

/// A key is forgotten so long after its last use, and later if it has ever been refused.
const MEMORY_SECONDS: (f64, f64) = (120.0, 900.0);
/// After so many refusals in a row, a server whose headers speak of a bucket is not believed.
const DISPROOFS: f64 = 3.0;

#[derive(Clone, Copy, Debug)]
pub struct LearntLimit {
    /// Whether it stands alone. Otherwise it only keeps within what headers say.
    pub finds_rate: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    Served,
    Refused,
    /// An error, or no answer.
    Failed,
}

#[derive(Clone, Copy, Debug)]
pub struct Answer {
    pub fate: Fate,
    pub reading: Option<Reading>,
    /// The longest that the server may hold requests back, in seconds.
    pub longest_pause: f64,
}

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
struct Knowledge {
    /// How long it was to be kept when it was written, in whole seconds.
    memory: f64,
    disproofs: f64,
    stated: Stated,
    /// It comes last, since only a limit that finds the rate keeps it.
    pace: Pace,
}

#[allow(
    clippy::cast_possible_truncation,
    clippy::cast_sign_loss,
    reason = "it saturates"
)]
fn whole(number: f64) -> u64 {
    number as u64
}

impl LearntLimit {
    #[inline(always)]
    fn kept<'a>(&self, it: &'a mut Knowledge) -> &'a mut [f64] {
        const STATED: usize = offset_of!(Knowledge, pace) / size_of::<f64>();
        let all = words::of(it);
        if self.finds_rate {
            all
        } else {
            &mut all[..STATED]
        }
    }

    #[inline(always)]
    fn read(&self, usage: &impl Usage, now: u64) -> Option<Knowledge> {
        let mut it = Knowledge::default();
        let until = words::read(usage, now, self.kept(&mut it))?;
        let passed = (it.memory - seconds(until - now)).max(0.0);
        it.stated.advance(passed);
        it.pace.advance(passed);
        Some(it)
    }

    #[inline(always)]
    fn write(&self, mut it: Knowledge, usage: &mut impl Usage, now: u64) -> bool {
        let kept = match it.pace.was_cut() {
            true => MEMORY_SECONDS.1,
            false => MEMORY_SECONDS.0,
        };
        let memory = whole(kept + it.stated.until_reset());
        it.memory = memory as f64;
        words::write(usage, now + memory * 1_000_000_000, self.kept(&mut it))
    }

    #[inline(always)]
    fn knowledge(&self, usage: &impl Usage, now: u64) -> Option<Knowledge> {
        let first = || Knowledge {
            pace: Pace::first(),
            ..Knowledge::default()
        };
        self.read(usage, now)
            .or_else(|| self.finds_rate.then(first))
    }

    /// For the end of the request that `receipt` names. Returns the rate, if it is pacing.
    pub fn learn(
        &self,
        usage: &mut impl Usage,
        now: u64,
        (cost, receipt): (u64, u64),
        answer: Answer,
    ) -> Option<f64> {
        let known = self.knowledge(usage, now);
        let mut it = known.or(answer.reading.map(|_| Knowledge::default()))?;
        let (age, counted) = match receipt {
            // It left before anything was known.
            0 | FOREVER => (f64::MAX, cost as f64),
            _ => {
                let age = seconds((now + 1).saturating_sub(receipt));
                (age, it.stated.land(cost as f64, age))
            }
        };
        let is_explained = answer.reading.is_some_and(|it| it.left < cost as f64);
        if it.disproofs < DISPROOFS && answer.fate != Fate::Failed {
            let is_disproof = is_explained && answer.fate == Fate::Refused;
            it.disproofs = (it.disproofs + 1.0) * f64::from(is_disproof);
        }
        match answer.reading {
            Some(reading) => {
                let reset = reading.reset.min(answer.longest_pause);
                let trusts_refill = it.disproofs < DISPROOFS;
                let reading = Reading { reset, ..reading };
                it.stated.read(reading, age, self.finds_rate, trusts_refill);
            }
            None => (it.stated).miss_reading(counted, age, answer.fate == Fate::Served),
        }
        match answer.fate {
            _ if !self.finds_rate => {}
            Fate::Served => it.pace.succeed(age, answer.reading.is_some()),
            Fate::Refused if !is_explained => it.pace.refuse(age, answer.longest_pause),
            _ => {}
        }
        self.write(it, usage, now);
        it.pace.rate()
    }
}

impl Algorithm for LearntLimit {
    fn traits(&self) -> &'static Traits {
        &traits::LEARNT_LIMIT
    }

    fn limit(&self) -> u64 {
        LARGEST_AMOUNT
    }

    fn period(&self) -> u64 {
        0
    }

    fn arguments(&self) -> String {
        format!(
            "finds_rate={}",
            ["False", "True"][usize::from(self.finds_rate)]
        )
    }

    fn lua_settings(&self, _: u64, _: &mut Terms) {}

    #[inline(never)]
    fn wait(&self, usage: &mut impl Usage, now: u64, cost: u64, _: &impl World) -> u64 {
        self.knowledge(usage, now).map_or(0, |it| {
            let most = it.pace.most_in_flight().filter(|_| !it.stated.is_known());
            let is_crowded = most.is_some_and(|most| it.stated.in_flight() >= most);
            let waits = [it.stated.wait(cost as f64), it.pace.wait()];
            let longest = waits
                .into_iter()
                .fold(RECHECK * f64::from(is_crowded), f64::max);
            whole((longest.min(it.memory) * 1e9).ceil())
        })
    }

    /// The receipt is the time plus one, since 0 is none.
    #[inline(never)]
    fn spend(&self, usage: &mut impl Usage, now: u64, cost: u64, _: &impl World) -> Option<u64> {
        let Some(mut it) = self.knowledge(usage, now) else {
            return Some(FOREVER);
        };
        it.stated.send(cost as f64);
        it.pace.send();
        self.write(it, usage, now).then_some(now + 1)
    }

    #[inline(never)]
    fn give_back(&self, usage: &mut impl Usage, now: u64, cost: u64, receipt: Option<u64>) {
        if let Some(mut it) = self.read(usage, now).filter(|_| receipt != Some(FOREVER)) {
            let age = receipt.map_or(0.0, |it| seconds((now + 1).saturating_sub(it)));
            it.stated.land(cost as f64, age);
            it.pace.take_back(age);
            self.write(it, usage, now);
        }
    }

    /// So that `remaining` is what the server has left. One that goes with another limit shows none.
    #[inline(never)]
    fn used(&self, usage: &impl Usage, now: u64) -> u64 {
        let known = self.finds_rate.then(|| self.read(usage, now));
        let available = known.flatten().and_then(|it| it.stated.available());
        available.map_or(0, |it| LARGEST_AMOUNT.saturating_sub(whole(it)))
    }

    fn rests_at(&self, _: &impl Usage, now: u64) -> u64 {
        now
    }
}
