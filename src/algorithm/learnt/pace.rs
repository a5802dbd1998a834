//! Finds a server's rate from its refusals alone. Times are seconds.
//!
//! The rate grows e-fold a second until the first refusal. After that it is cut a little at each,
//! and creeps back up, faster the longer that none comes.

use std::mem::take;

use bytemuck::{Pod, Zeroable};

const FIRST_RATE: f64 = 10.0;
const LEAST_RATE: f64 = 1.0 / 60.0;
/// Fewer successes say nothing of a window.
const LEAST_RUN: f64 = 20.0;
const LONG_SPELL: f64 = 3.0;
const CUT: f64 = 0.88;
/// A refusal is followed by a silence, which doubles for each in a row.
const SILENCE: (f64, f64) = (0.05, 64.0);
/// Time that a late timer lost is made up, as far as this.
const CATCH_UP: f64 = 0.01;
/// The rate is back where it was cut after about twice so many answers, or seconds if that is more.
const PATIENCE: (f64, f64) = (100.0, 2.0);

#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Pace {
    /// Requests a second, or 0 for no pacing.
    rate: f64,
    until_next: f64,
    /// 1 if the last request left as soon as it could, so that a higher rate would be used.
    is_pressed: f64,
    /// Successes, each fading over a second.
    recent: f64,
    /// Since the last cut.
    successes: f64,
    /// 0 if there has been none.
    since_cut: f64,
    refusals_in_a_row: f64,
    /// The next request is a trial, and the one after waits this long for its refusal.
    trial: f64,
    /// Since the last long spell of refusals: the successes, and the time not spent idle.
    run_successes: f64,
    run_seconds: f64,
    since_refusals_began: f64,
    /// What a long window was found to hold. Too high a rate shows only after about that many.
    window: f64,
}

impl Pace {
    pub fn first() -> Self {
        Self {
            rate: FIRST_RATE,
            ..Self::default()
        }
    }

    pub fn rate(&self) -> Option<f64> {
        (self.rate > 0.0).then_some(self.rate)
    }

    pub fn was_cut(&self) -> bool {
        self.since_cut > 0.0
    }

    /// While nothing is known of the server, slow answers must not let requests pile up at it.
    pub fn most_in_flight(&self) -> Option<f64> {
        (self.rate > 0.0 && !self.was_cut()).then_some(4.0 + self.successes)
    }

    pub fn advance(&mut self, seconds: f64) {
        self.run_seconds += seconds.min((self.until_next + 1.0).max(0.0));
        self.until_next -= seconds;
        self.recent /= 1.0 + seconds;
        self.since_refusals_began += seconds;
        self.since_cut += seconds * f64::from(self.was_cut());
    }

    pub fn wait(&self) -> f64 {
        self.until_next.max(0.0)
    }

    pub fn send(&mut self) {
        if let Some(rate) = self.rate() {
            self.is_pressed = f64::from(self.until_next > -CATCH_UP - 1.0 / rate);
            self.until_next =
                self.until_next.max(-CATCH_UP) + take(&mut self.trial).max(1.0 / rate);
        }
    }

    /// For a request of that age that was not sent after all.
    pub fn take_back(&mut self, age: f64) {
        if let Some(rate) = self.rate().filter(|rate| age * rate < 1.0) {
            self.until_next -= 1.0 / rate;
        }
    }

    /// With `is_told`, the server's headers give its limit, so there is no need to feel for it.
    pub fn succeed(&mut self, age: f64, is_told: bool) {
        self.recent += 1.0;
        self.run_successes += 1.0;
        self.successes += 1.0;
        if !self.was_cut() {
            self.rate = (self.rate + self.is_pressed) * f64::from(!is_told && self.rate > 0.0);
            self.until_next = self.until_next.min(1.0 / self.rate) * f64::from(self.rate > 0.0);
        } else if age < self.since_cut {
            if take(&mut self.refusals_in_a_row) > 0.0 {
                self.resume(age);
            }
            let patience = PATIENCE
                .0
                .max(PATIENCE.1 * self.rate)
                .max(self.window / 4.0);
            let growth = 0.03 / patience * (1.0 + (self.successes / patience).powi(2));
            self.rate += self.is_pressed * (self.rate * growth.min(2.0 / patience)).min(1.0);
        }
    }

    /// If the refusals lasted long, a long window was spent early, and its average is the rate.
    fn resume(&mut self, age: f64) {
        let is_long = self.since_refusals_began - age > LONG_SPELL.max(4.0 / self.rate);
        if is_long && self.run_successes >= LEAST_RUN {
            let (successes, seconds) = (take(&mut self.run_successes), take(&mut self.run_seconds));
            self.rate = self.rate.min(successes / seconds).max(LEAST_RATE);
            self.window = successes.min(self.rate * SILENCE.1);
        }
    }

    pub fn refuse(&mut self, age: f64, longest_silence: f64) {
        // One that left before the last cut says nothing of the new rate.
        if self.was_cut() && age >= self.since_cut {
            return;
        }
        let average = self.successes / self.since_cut;
        self.rate = match self.was_cut() {
            // Only a long window lets the rate get so far ahead.
            true if self.successes > PATIENCE.0
                && self.rate > 3.0 * average
                && self.run_seconds > SILENCE.1 / 2.0 =>
            {
                self.window = self.successes.min(average * SILENCE.1) * 2.0;
                average.max(self.rate / 5.0)
            }
            true => (self.rate * CUT).max(LEAST_RATE),
            false => self.recent.max(1.0),
        };
        if self.refusals_in_a_row == 0.0 {
            self.since_refusals_began = 0.0;
        }
        self.trial = (1.5 * age).min(SILENCE.1);
        let silence = SILENCE.0.max(2.0 / self.rate) * self.refusals_in_a_row.exp2();
        self.until_next = silence.min(SILENCE.1).min(longest_silence);
        self.refusals_in_a_row = (self.refusals_in_a_row + 1.0).min(20.0);
        (self.successes, self.since_cut) = (0.0, 1e-9);
    }
}
