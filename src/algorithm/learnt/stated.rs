//! Keeps within what a server's headers say is left. Times are seconds.
//!
//! A reading is out of date when it arrives, so every request with no answer yet is taken to be
//! missing from it.

use bytemuck::{Pod, Zeroable};

/// A request with no answer counts as in flight for one to two of these. Its process may be dead.
const GENERATION: f64 = 5.0;
/// A wait that an answer may end sooner is cut to this.
pub const RECHECK: f64 = 0.05;

/// One quota in an answer's headers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Reading {
    pub left: f64,
    pub size: Option<f64>,
    pub reset: f64,
    /// It fills at an even pace, and `reset` is when it is full. Otherwise that is when some is back.
    pub is_bucket: bool,
}

#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Stated {
    /// 0 while there is no reading.
    size: f64,
    left: f64,
    left_after_reset: f64,
    /// Units that come back a second, until the reset, and long after it if no reading has come.
    refill: f64,
    trickle: f64,
    /// Negative once it has passed.
    until_reset: f64,
    since_reading: f64,
    /// The units of this generation and of the last.
    in_flight: [f64; 2],
    generation_age: f64,
}

impl Stated {
    pub fn is_known(&self) -> bool {
        self.size > 0.0
    }

    pub fn in_flight(&self) -> f64 {
        self.in_flight[0] + self.in_flight[1]
    }

    pub fn available(&self) -> Option<f64> {
        self.is_known().then(|| self.left - self.in_flight())
    }

    pub fn until_reset(&self) -> f64 {
        self.until_reset.max(0.0)
    }

    pub fn advance(&mut self, seconds: f64) {
        let before = self.until_reset.clamp(0.0, seconds);
        self.left += self.refill * before;
        if self.until_reset > 0.0 && self.until_reset <= seconds {
            self.left = self.left.max(self.left_after_reset);
        }
        self.until_reset -= seconds;
        self.since_reading += seconds;
        self.generation_age += seconds;
        if self.generation_age >= GENERATION {
            let [young, old] = self.in_flight;
            let kept = young * f64::from(self.generation_age < 2.0 * GENERATION);
            self.left -= young + old - kept;
            (self.in_flight, self.generation_age) = ([0.0, kept], self.generation_age % GENERATION);
        }
        let overdue = (-self.until_reset - GENERATION).clamp(0.0, seconds);
        self.left = (self.left.max(0.0) + self.trickle * overdue).min(self.size);
    }

    pub fn wait(&self, cost: f64) -> f64 {
        let short = cost.min(self.size) + self.in_flight() - self.left;
        if !self.is_known() || short < 1e-6 {
            return 0.0;
        }
        let wait = match self.until_reset > 0.0 {
            true => self.until_reset.min(short / self.refill),
            false => (self.until_reset + GENERATION).max(0.0) + short / self.trickle,
        };
        match self.in_flight() > 0.0 && (short <= self.in_flight() || self.until_reset <= 0.0) {
            true => wait.min(RECHECK),
            false => wait,
        }
    }

    pub fn send(&mut self, cost: f64) {
        self.in_flight[0] += cost;
    }

    /// For a request of that age that is no longer in flight. Returns the units that still counted.
    pub fn land(&mut self, cost: f64, age: f64) -> f64 {
        let generation = match age - self.generation_age {
            ..=1e-6 => 0,
            ..=GENERATION => 1,
            _ => return 0.0,
        };
        let counted = cost.min(self.in_flight[generation]);
        self.in_flight[generation] -= counted;
        counted
    }

    /// For an answer with no reading. After the reset that shows that the quota no longer applies.
    pub fn miss_reading(&mut self, counted: f64, age: f64, is_success: bool) {
        self.left -= counted * f64::from(self.until_reset > 0.0);
        if is_success && self.until_reset + age <= 0.0 {
            self.size = 0.0;
        }
    }

    /// With `is_wary`, a reset that may bring back only one unit is tried with only one.
    pub fn read(&mut self, reading: Reading, age: f64, is_wary: bool, trusts_refill: bool) {
        let Reading { left, reset, .. } = reading;
        let size = (reading.size.unwrap_or(self.size)).max(left + 1.0);
        let is_same = self.is_known() && (size - self.size).abs() < 0.5;
        let is_in_window = is_same && self.until_reset > 0.0;
        let (reset, refills) = (reset.max(1e-3), reading.is_bucket && trusts_refill);
        // A reset in whole seconds is rounded up, so the window's soonest stands.
        let is_rounded = !reading.is_bucket && reset.fract() == 0.0 && left < self.left;
        if is_same && age > self.since_reading && left >= self.left {
            // Of two that were in flight together, either may have been counted later.
            if reset.fract() > 0.0 || self.until_reset <= 0.0 {
                self.until_reset = self.until_reset.max(reset);
            }
            return;
        } else if !(is_in_window && is_rounded && (0.0..1.0).contains(&(reset - self.until_reset)))
        {
            self.until_reset = reset;
        }
        self.refill = f64::from(refills) * (size - left) / reset;
        self.trickle = match (refills, is_same) {
            (true, _) => self.refill,
            (false, true) => self.trickle.min(size / reset),
            (false, false) => size / reset.max(1.0),
        };
        self.left_after_reset = if is_wary && !reading.is_bucket {
            1.0
        } else {
            size
        };
        (self.size, self.left, self.since_reading) = (size, left, 0.0);
    }
}
