//! Controllers that find how much work a server or a dependency can take. Times are seconds.

mod learner;
mod queue;
mod route;
#[cfg(test)]
mod simulations;

pub use learner::{Bounds, Learner};
pub use queue::QueueWatch;
pub use route::RouteGate;

/// No wait shorter than this is a sign of overload.
const LEAST_TARGET: f64 = 0.1;
const GREATEST_TARGET: f64 = 2.0;

/// How long a queue is held up at a time. Where one request in twenty takes a hundred times as long
/// as the rest, a healthy server has waits that would be overload for another.
#[derive(Default)]
struct HoldUps {
    seconds: f64,
    squares: f64,
    noted_at: f64,
}

impl HoldUps {
    const MEMORY: f64 = 60.0;

    fn note(&mut self, now: f64, held_up: f64) {
        let kept = 1.0 / (1.0 + (now - self.noted_at).max(0.0) / Self::MEMORY);
        self.seconds = self.seconds * kept + held_up;
        self.squares = self.squares * kept + held_up * held_up;
        self.noted_at = now;
    }

    /// The wait that a healthy queue seldom stays above: four times E[S²]/E[S].
    fn target(&self) -> f64 {
        (4.0 * self.squares / self.seconds.max(1e-9)).clamp(LEAST_TARGET, GREATEST_TARGET)
    }
}
