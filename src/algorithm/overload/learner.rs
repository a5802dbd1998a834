//! Finds a limit on concurrency that keeps latency near what it is with no queue.
//!
//! That baseline is never raised on trust, which is how one drifts. When latency rises the limit is
//! cut, and only if latency then stays put is the rise taken for the work's own.

use bytemuck::{Pod, Zeroable};

/// Latency may be this many times the baseline.
const TOLERANCE: f64 = 1.5;
/// A limit that is in full use is cut to this share now and then, to look for a lower baseline.
const PROBE_SHARE: f64 = 0.6;
const ROUNDS_A_PROBE: f64 = 20.0;
/// A round has this many samples, or a second's worth if that is at least the smaller number.
const SAMPLES: (f64, f64) = (10.0, 60.0);

#[derive(Clone, Copy, Debug)]
pub struct Bounds {
    pub least: f64,
    pub most: f64,
    /// Latency may also be this much above the baseline.
    pub slack: f64,
}

/// All numbers, so that workers can keep one in a table.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Learner {
    pub limit: f64,
    /// 0 until it is known.
    baseline: f64,
    round_began: f64,
    samples: f64,
    latencies: f64,
    timeouts: f64,
    most_in_flight: f64,
    /// The concurrency and latency before a cut that this round is testing, or 0.
    before_cut: f64,
    latency_before_cut: f64,
    rounds_to_probe: f64,
}

impl Learner {
    pub fn new(limit: f64, baseline: f64, now: f64) -> Self {
        let rounds_to_probe = if baseline > 0.0 { ROUNDS_A_PROBE } else { 0.0 };
        Self {
            limit,
            baseline,
            round_began: now,
            rounds_to_probe,
            ..Self::default()
        }
    }

    pub fn note_timeout(&mut self) {
        self.timeouts += 1.0;
    }

    /// For a piece of work that ends now. `in_flight` includes it.
    pub fn note(&mut self, now: f64, began: f64, in_flight: f64, bounds: Bounds) {
        // What began under another limit says nothing of this one.
        if began < self.round_began {
            return;
        }
        self.samples += 1.0;
        self.latencies += now - began;
        self.most_in_flight = self.most_in_flight.max(in_flight);
        let is_long = now - self.round_began >= 1.0 && self.samples >= SAMPLES.0;
        if self.samples >= self.most_in_flight && (is_long || self.samples >= SAMPLES.1) {
            self.limit = self.next_limit(bounds).clamp(bounds.least, bounds.most);
            (self.samples, self.latencies, self.timeouts) = (0.0, 0.0, 0.0);
            (self.round_began, self.most_in_flight) = (now, 0.0);
        }
    }

    fn next_limit(&mut self, bounds: Bounds) -> f64 {
        let (mut used, mut latency) = (
            self.most_in_flight.min(self.limit),
            self.latencies / self.samples,
        );
        let (before, earlier) = (
            std::mem::take(&mut self.before_cut),
            self.latency_before_cut,
        );
        if self.timeouts * 10.0 > self.samples {
            return (used * 0.7).floor();
        }
        let mut is_full = self.most_in_flight >= self.limit;
        if before > used {
            // In a queue, latency is in proportion to concurrency.
            if (earlier / latency).ln() < 0.4 * (before / used).ln() {
                (self.baseline, used, latency) = (latency.min(earlier), before, earlier);
                (self.limit, is_full, self.rounds_to_probe) = (before, true, ROUNDS_A_PROBE);
            } else if latency < 1.2 * self.baseline {
                // There was a queue at little more than the baseline, so that may hold one too.
                (self.baseline, self.rounds_to_probe) = (latency.min(self.baseline), 0.0);
            }
        } else if self.baseline == 0.0 {
            self.baseline = latency;
        } else if latency < self.baseline {
            self.baseline = f64::midpoint(self.baseline, latency);
        }
        let room = (TOLERANCE * self.baseline).max(self.baseline + bounds.slack) / latency;
        self.rounds_to_probe -= f64::from(u8::from(is_full));
        let share = if is_full && self.rounds_to_probe < 0.0 && used > bounds.least {
            self.rounds_to_probe = ROUNDS_A_PROBE;
            PROBE_SHARE
        } else if used < self.limit / 2.0 || (0.85..1.1).contains(&room) {
            return self.limit;
        } else if room > 1.0 {
            return self.limit.max((used * room.min(2.0)).ceil());
        } else {
            room.clamp(0.5, 0.75)
        };
        (self.before_cut, self.latency_before_cut) = (used, latency);
        (used * share).round().min(used - 1.0)
    }
}
