//! Units of a hot key that a server has paid a remote store for, ahead of its calls.
//!
//! A lot is usable only while a call at that moment would have been charged no more than the lot
//! was, so the limit holds exactly. Times are on the server's own clock.

use super::{Entry, LARGEST_COUNT, Policy, Usage};

const MILLI: u64 = 1_000_000;
/// How long a lot may be usable. Under the first, it would be over before it was of any use.
const LIVES: (u64, u64) = (5 * MILLI, 200 * MILLI);
/// A key is hot once it has had so many times a call's cost, within two lives.
const HOT_CALLS: u64 = 8;
/// The fewest calls that a lot is worth buying for.
const LEAST_CALLS: u64 = 4;
/// A server's clock may be slower than the store's by one part in so many.
const DRIFT: u64 = 64;
/// How long to stop buying after an answer that came too late.
const LATE_PAUSE: u64 = 1000 * MILLI;
/// How long another worker can still give back what a killed one had bought.
const KEPT: u64 = 60_000 * MILLI;
const ENTRIES: usize = 6;

/// How a policy's units may be bought ahead.
#[derive(Clone, Copy)]
pub struct Prepayment {
    /// With a quarter less, so that the last of a limit goes to calls and never to stock.
    pub with_reserve: Policy,
    pub most: u64,
    pub life: u64,
}

impl Policy {
    pub fn prepayment(&self) -> Option<Prepayment> {
        let (limit, lower) = (self.limit(), self.limit() - self.limit() / 4);
        let (with_reserve, most, life) = match *self {
            // A lot is charged from the end of its life, which costs a full bucket as much again.
            Self::Bucket(it) if !self.traits().paces => (
                Self::Bucket(it.with_capacity(lower)),
                limit / 200,
                self.recovery() / 200,
            ),
            Self::Fixed(it) => (self.with_amount(lower as f64)?, limit / 100, it.window),
            Self::Sliding(it) => (Self::Sliding(it.with_limit(lower)), limit / 100, it.grain()),
            _ => return None,
        };
        (most >= LEAST_CALLS && life >= LIVES.0).then_some(Prepayment {
            with_reserve,
            most,
            life: life.min(LIVES.1),
        })
    }

    /// For how long a lot is usable, given the time to rest that its purchase left.
    pub fn usable_for(&self, life: u64, reset: u64) -> u64 {
        let nanos = life.min(match self {
            Self::Sliding(it) => it.time_in_grain(reset),
            _ => reset,
        });
        nanos - nanos / DRIFT
    }
}

/// Units, and what the store needs to take them back.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Lot {
    pub units: u64,
    pub receipt: u64,
    /// A bucket's ledger as it then stood: see `bucket.lua`.
    pub ledger: (u64, u64),
}

/// One key's. It has one entry until it is hot.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Stock {
    /// The units spent since the last order, and when they are forgotten.
    demand: Entry,
    lot: Lot,
    usable_until: u64,
    /// Names the latest order.
    ordered_at: u64,
    /// Limiters of one name may differ in their amounts.
    limit: u64,
}

impl Stock {
    #[inline(always)]
    pub fn read(usage: &impl Usage) -> Self {
        if usage.entries() < ENTRIES {
            let demand = (usage.entries() > 0).then(|| usage.get(0));
            return Self {
                demand: demand.unwrap_or_default(),
                ..Self::default()
            };
        }
        let [demand, left, order, receipt, credited] = std::array::from_fn(|at| usage.get(at));
        Self {
            demand,
            lot: Lot {
                units: left.count,
                receipt: receipt.time,
                ledger: (receipt.count, credited.time),
            },
            usable_until: left.time,
            ordered_at: order.time,
            limit: order.count,
        }
    }

    /// False if there is no room. The units go last, so a writer that is killed makes none usable.
    #[inline(always)]
    pub fn write(&self, usage: &mut impl Usage) -> bool {
        let Lot {
            units,
            receipt,
            ledger,
        } = self.lot;
        let end = self.ordered_at.max(self.demand.time) + KEPT;
        let entries = [
            (self.demand.time, self.demand.count),
            (self.usable_until, units),
            (self.ordered_at, self.limit),
            (receipt, ledger.0),
            (ledger.1, 0),
            (end, 0),
        ]
        .map(|(time, count)| Entry { time, count });
        let needed = if self.ordered_at == 0 { 1 } else { ENTRIES };
        if !(usage.entries()..needed).all(|_| usage.push(entries[ENTRIES - 1])) {
            return false;
        }
        for at in (0..needed).rev() {
            usage.set(at, entries[at]);
        }
        true
    }

    /// The lot as it is left, if it has `cost`.
    #[inline(always)]
    pub fn draw(&mut self, now: u64, limit: u64, cost: u64, spend: bool) -> Option<Lot> {
        if now >= self.usable_until || limit != self.limit || self.lot.units < cost.max(1) {
            return None;
        } else if spend {
            self.lot.units -= cost;
            self.demand.count += cost;
        }
        Some(self.lot)
    }

    /// Undoes a `draw`, unless the lot has changed since.
    pub fn put_back(&mut self, receipt: u64, cost: u64) {
        if self.lot.receipt == receipt && self.usable_until > self.ordered_at {
            self.lot.units += cost;
            self.demand.count = self.demand.count.saturating_sub(cost);
        }
    }

    /// For a spend that the store has granted. A burst that is all sent at once thus buys nothing,
    /// and gets the whole limit.
    pub fn note_spend(&mut self, now: u64, life: u64, cost: u64) {
        if now >= self.demand.time {
            (self.demand.time, self.demand.count) = (now + 2 * life, 0);
        }
        self.demand.count = (self.demand.count + cost).min(LARGEST_COUNT / 2);
    }

    /// For a spend that it could not serve. Returns how many units to order, if it is time to.
    pub fn order(&mut self, now: u64, policy: &Policy, cost: u64) -> Option<u64> {
        let Prepayment { most, life, .. } = policy.prepayment()?;
        let demand = (now < self.demand.time).then_some(self.demand.count + cost)?;
        // One that is under way, or was refused, holds the next back.
        let is_held_back = self.has_unfilled_order() && now < self.ordered_at + life;
        let is_worth_it = demand >= HOT_CALLS * cost && most >= LEAST_CALLS * cost;
        (is_worth_it && !is_held_back).then(|| {
            let units = most.min(2 * demand);
            self.ordered_at = now.max(self.ordered_at + 1);
            (self.limit, self.usable_until) = (policy.limit(), 0);
            (self.demand.time, self.demand.count) = (now + 2 * life, 0);
            units
        })
    }

    fn has_unfilled_order(&self) -> bool {
        self.ordered_at >= self.usable_until.max(1)
    }

    pub fn latest_order(&self) -> u64 {
        self.ordered_at
    }

    /// Takes in what an order has bought. False if that must go back instead.
    pub fn shelve(&mut self, now: u64, order: u64, lot: Lot, (life, usable): (u64, u64)) -> bool {
        let is_latest = order == self.ordered_at;
        if is_latest && now >= order + life {
            self.ordered_at = now + LATE_PAUSE;
        } else if is_latest {
            (self.lot, self.usable_until) = (lot, order + usable.max(1));
            return true;
        }
        false
    }

    /// Takes out what is left, to give it back.
    pub fn clear(&mut self) -> Option<Lot> {
        let lot = std::mem::take(&mut self.lot);
        (lot.units > 0).then_some(lot)
    }

    /// Has any order that is under way go back too.
    pub fn cancel_order(&mut self) {
        self.ordered_at += u64::from(self.has_unfilled_order());
    }
}
