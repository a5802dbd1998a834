//! What an operator or a scrape reads of a pool. None of it takes a lock or writes.

use std::collections::HashMap;

use super::busiest::BusyKey;
use super::catalogue::{Field, Limit};
use super::clock::system_now;
use super::counts::COUNTS;
use super::pool::Pool;
use super::record::Kind;
use super::recycle::Standing;
use crate::algorithm::holder_of;

/// One entry of the catalogue.
pub struct Listing {
    /// Opens it, with its salt.
    pub link: u32,
    pub salt: u64,
    pub name: String,
    pub policy: String,
    /// Of the calls made on it alone and as a member of an `AllOf`, in the order of `Count`.
    pub counts: [u64; COUNTS],
    pub micros_waited: u64,
    pub evicted: u64,
    /// The latest wait in microseconds and the latest limit, each with its age in nanoseconds.
    pub readings: [Option<(u64, u64)>; 2],
    pub busiest: Vec<BusyKey>,
}

impl Limit<'_> {
    pub fn listing(self, with_busiest: bool) -> Option<Listing> {
        let ((policy, name), totals) = (self.text()?, self.totals());
        let busiest = with_busiest.then(|| self.busiest(system_now()));
        let reading = |when, what| {
            let read_at = Some(self.get(when)).filter(|it| *it > 0)?;
            Some((self.get(what), system_now().saturating_sub(read_at)))
        };
        Some(Listing {
            readings: [
                reading(Field::WaitReadAt, Field::WaitMicros),
                reading(Field::LimitReadAt, Field::CurrentLimit),
            ],
            link: self.link,
            salt: self.get(Field::Salt),
            name,
            policy,
            counts: std::array::from_fn(|at| totals[at].wrapping_add(totals[COUNTS + at])),
            micros_waited: self.get(Field::MicrosWaited),
            evicted: self.get(Field::Evicted),
            busiest: busiest.unwrap_or_default(),
        })
    }
}

impl Pool {
    /// Every limit that has a name, the oldest first.
    pub fn catalogue(&self, with_busiest: bool) -> Vec<Listing> {
        // A walk that ends early has met an entry that was being removed.
        let walk = || self.limits().collect::<Vec<_>>();
        let is_whole = |it: &Vec<Limit>| it.last().is_none_or(|last| last.get(Field::Older) == 0);
        let limits = (0..8).map(|_| walk()).find(is_whole).unwrap_or_else(walk);
        (limits
            .iter()
            .rev()
            .filter_map(|it| it.listing(with_busiest)))
        .collect()
    }

    /// For each limit's link, its live keys and its permits in use. It reads the whole pool.
    pub fn census(&self) -> HashMap<u32, (u64, u64)> {
        let (mut found, now) = (HashMap::<u32, (u64, u64)>::new(), system_now());
        for (_, record) in self
            .each_object()
            .filter(|it| it.1.glance().kind() == Kind::Key)
        {
            let state = record.state();
            let is_held = holder_of(state.entry().time).is_some();
            if let Some(limit) = self.limit_of(record)
                && self.standing_of_key(record, state, now) != Standing::Spare
                && !(is_held && self.is_abandoned(record, state, now))
            {
                let (keys, permits) = found.entry(limit.link).or_default();
                *keys += 1;
                *permits += match self.ring(record, 0).filter(|_| state.has_entries_in_ring()) {
                    _ if !is_held => 0,
                    Some(ring) => ring.sum(),
                    None => state.entry().count,
                };
            }
        }
        found
    }
}
