//! Watches how long requests wait before they reach the app, after CoDel.
//!
//! It is overload when requests have missed a target for ten targets and the wait is not falling,
//! as it does after a stall or a burst. Refusing what has waited longest then keeps the queue short.

use super::HoldUps;

const TARGETS_AN_INTERVAL: f64 = 10.0;
/// While all is well, a wait is measured only this often.
const CALM_SECONDS: f64 = 0.02;
const GREATEST_FLOOR: f64 = 1.0;

/// A stretch in which most requests were late.
#[derive(Clone, Copy)]
struct Spell {
    since: f64,
    late: u32,
    on_time: u32,
    least: f64,
    peak: f64,
    /// That of the spell which it continues.
    earlier_peak: f64,
}

#[derive(Default)]
pub struct QueueWatch {
    /// The longest that a request should wait, if the user has said.
    pub max_delay: Option<f64>,
    hold_ups: HoldUps,
    /// What every request waits, whatever the load: the work of a middleware outside, say.
    floor: Option<f64>,
    arrived_at: Option<f64>,
    measured_at: f64,
    spell: Option<Spell>,
    /// It is overload until then.
    shedding_until: f64,
}

impl QueueWatch {
    fn target(&self) -> f64 {
        self.max_delay
            .map_or_else(|| self.hold_ups.target(), |it| it / 2.0)
    }

    pub fn wants_wait(&self, now: f64) -> bool {
        self.spell.is_some() || now < self.shedding_until || now - self.measured_at >= CALM_SECONDS
    }

    /// Whether to serve a request. `rank` is from 0 for the lowest priority to 1 for the highest.
    pub fn admits(&mut self, now: f64, wait: Option<f64>, rank: f64) -> bool {
        let gap = now - self.arrived_at.replace(now).unwrap_or(now);
        let Some(measured) = wait else { return true };
        let floor = self.floor.unwrap_or(GREATEST_FLOOR).min(measured);
        let wait = measured - floor;
        (self.floor, self.measured_at) = (Some(floor), now);
        self.hold_ups.note(now, gap.min(wait));
        let (target, is_shedding) = (self.target(), now < self.shedding_until);
        let interval = TARGETS_AN_INTERVAL * target;
        if let Some(ended) = self.follow_spell(now, wait, target, interval) {
            if is_shedding && ended.least > 2.0 * target && ended.peak < ended.least + target {
                // Refusing them all has not shortened it, so it is no queue.
                self.floor = Some((floor + ended.least).min(GREATEST_FLOOR));
            } else if wait > target.max(ended.peak - target / 4.0) {
                self.shedding_until = now + interval;
            }
        }
        // A server that accepts in batches has waits that saw up and down as they rise.
        if self.spell.is_some_and(|it| wait > it.earlier_peak) {
            self.shedding_until = now + interval;
        }
        let is_refused = now < self.shedding_until && wait > target * (1.0 + rank);
        if is_refused {
            self.shedding_until = now + interval;
        }
        !is_refused
    }

    /// Returns the spell if it has just lasted an interval. Another then begins.
    fn follow_spell(&mut self, now: f64, wait: f64, target: f64, interval: f64) -> Option<Spell> {
        let fresh = Spell {
            since: now,
            late: 0,
            on_time: 0,
            least: wait,
            peak: wait,
            earlier_peak: f64::MAX,
        };
        let mut spell = self.spell.take().unwrap_or(fresh);
        (spell.least, spell.peak) = (spell.least.min(wait), spell.peak.max(wait));
        *if wait > target {
            &mut spell.late
        } else {
            &mut spell.on_time
        } += 1;
        // A few may seem on time, since each byte that a client sends starts its wait again.
        if spell.on_time * 4 > spell.late {
            return None;
        }
        let has_lasted = now - spell.since >= interval;
        self.spell = Some(if has_lasted {
            Spell {
                late: 1,
                earlier_peak: spell.peak,
                ..fresh
            }
        } else {
            spell
        });
        has_lasted.then_some(spell)
    }
}
