//! Watches one kind of request for a queue inside the app, such as for a pool or for threads.
//!
//! It limits nothing until requests have piled up for several windows in a row while answers come
//! late and no faster. A burst piles up only once, and a slower dependency stops answering for a
//! moment and then catches up.

use super::{Bounds, HoldUps, Learner};

/// A window lasts this long, and until it has so many answers.
const WINDOW: (f64, f64) = (0.2, 8.0);
const WINDOWS_OF_PROOF: u32 = 3;
/// With no past to compare with, or fewer answers than in it, the pile must grow for this long.
const SECONDS_OF_PROOF: f64 = 2.5;
/// So soon after a refusal, less proof is needed.
const RELAPSE_SECONDS: f64 = 10.0;
const CALM_WINDOWS_TO_KNOW: u32 = 3;
/// The limit goes after so long with no refusal, and doubles after so long with no answer.
const QUIET_SECONDS: f64 = 1.0;
const STUCK_SECONDS: f64 = 2.0;

#[derive(Clone, Copy, Default)]
struct Window {
    began: f64,
    answers: f64,
    late: f64,
    latencies: f64,
    /// As it ended.
    in_flight: f64,
    rate: f64,
}

#[derive(Default)]
pub struct RouteGate {
    in_flight: f64,
    /// This one, and the two before.
    windows: [Window; 3],
    /// The latency and the answers a second while all is well.
    usual: (f64, f64),
    calm_windows: u32,
    /// For how many windows the pile has grown, and since when.
    growth: (u32, f64),
    hold_ups: HoldUps,
    answered_at: f64,
    refused_at: f64,
    learner: Option<Learner>,
}

impl RouteGate {
    pub fn limit(&self) -> Option<f64> {
        self.learner.map(|it| it.limit)
    }

    /// `rank` is None if requests have no priorities, and otherwise as for `QueueWatch`.
    pub fn admits(&mut self, now: f64, rank: Option<f64>) -> bool {
        let Some(learner) = &mut self.learner else {
            return true;
        };
        if self.in_flight < learner.limit * (1.0 + rank.unwrap_or(0.0)) {
            if now - self.refused_at > QUIET_SECONDS.max(4.0 * self.usual.0) {
                (self.learner, self.growth.0) = (None, 0);
            }
            return true;
        }
        // Those in flight may be long polls, and no queue at all.
        if now - self.answered_at > STUCK_SECONDS.max(4.0 * self.usual.0) {
            (learner.limit, self.answered_at) = (2.0 * learner.limit, now);
        }
        self.refused_at = now;
        false
    }

    pub fn enter(&mut self) {
        self.in_flight += 1.0;
    }

    /// For one whose time says nothing of the app's.
    pub fn leave(&mut self) {
        self.in_flight -= 1.0;
    }

    pub fn answer(&mut self, now: f64, began: f64, max_delay: Option<f64>) {
        let latency = now - began;
        let waited = latency
            - if self.calm_windows > 0 {
                self.usual.0
            } else {
                0.0
            };
        self.hold_ups
            .note(now, (now - self.answered_at).min(waited).max(0.0));
        let slack = max_delay.map_or_else(|| self.hold_ups.target(), |it| it / 2.0);
        let bounds = Bounds {
            least: 1.0,
            most: f64::MAX,
            slack,
        };
        if let Some(learner) = &mut self.learner {
            learner.note(now, began, self.in_flight, bounds);
        }
        (self.in_flight, self.answered_at) = (self.in_flight - 1.0, now);
        let window = &mut self.windows[0];
        if window.began == 0.0 {
            (window.began, self.growth.1) = (began, now);
        }
        window.answers += 1.0;
        window.latencies += latency;
        window.late += f64::from(u8::from(waited > slack.max(self.usual.0 / 2.0)));
        if now - window.began >= WINDOW.0 && window.answers >= WINDOW.1 {
            (window.in_flight, window.rate) =
                (self.in_flight, window.answers / (now - window.began));
            if self.learner.is_none() {
                self.judge(now, slack);
            }
            self.windows = [
                Window {
                    began: now,
                    ..Window::default()
                },
                self.windows[0],
                self.windows[1],
            ];
        }
    }

    fn judge(&mut self, now: f64, slack: f64) {
        let [this, last, earlier] = self.windows;
        let is_growing = this.in_flight - earlier.in_flight > 0.1 * (this.answers + last.answers);
        self.growth = if is_growing {
            (self.growth.0 + 1, self.growth.1)
        } else {
            (0, now)
        };
        let (latency, is_late) = (
            this.latencies / this.answers,
            this.late > 0.6 * this.answers,
        );
        if !is_growing {
            let weight = (1.0 / f64::from(self.calm_windows + 1)).max(0.1);
            self.usual.0 += weight * (latency - self.usual.0);
            self.usual.1 += weight * (this.rate - self.usual.1);
            self.calm_windows = self.calm_windows.saturating_add(1);
        }
        let arrivals = this.answers + last.answers + this.in_flight - earlier.in_flight;
        let is_plain = self.calm_windows >= CALM_WINDOWS_TO_KNOW
            && this.rate > self.usual.1
            && this.in_flight > 3.0 * self.usual.0 * self.usual.1
            && this.in_flight - last.in_flight > 0.6 * this.answers
            && arrivals / (now - last.began) > 1.6 * self.usual.1;
        let is_relapse = self.refused_at > 0.0 && now - self.refused_at < RELAPSE_SECONDS;
        let is_proved = self.growth.0 >= WINDOWS_OF_PROOF
            && (is_plain || is_relapse || now - self.growth.1 >= SECONDS_OF_PROOF)
            && this.in_flight > last.in_flight
            && last.in_flight > earlier.in_flight
            && this.rate <= 1.15 * last.rate;
        if is_late && is_proved {
            let baseline = self.usual.0.min(latency);
            let limit = this.rate * (1.5 * baseline).max(baseline + slack);
            (self.learner, self.refused_at) =
                (Some(Learner::new(limit.ceil(), baseline, now)), now);
        }
    }
}
