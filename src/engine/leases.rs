//! The permits that one process holds on one key of another host. This is the truth, and the store
//! is told.
//!
//! Each grant is a lease with a name of its own, so telling the store twice does no harm. Whatever
//! a failed or cancelled call leaves untold goes with a later message.

use std::collections::{BTreeMap, BTreeSet};

/// Of each action in one message.
const MOST_RECORDS: usize = 100;

/// The holder's mark, a serial number and the permits, as `permits.lua` reads them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Lease(pub [u8; 20]);

impl Lease {
    fn permits(&self) -> u64 {
        (self.0[14..].iter().rev()).fold(0, |sum, byte| sum << 8 | u64::from(*byte))
    }
}

/// Names one process's leases, in rising order.
pub struct Signer {
    pub mark: u64,
    pub serial: u64,
}

impl Signer {
    pub fn lease(&mut self, permits: u64) -> Lease {
        let mut name = [0; 20];
        self.serial += 1;
        name[..8].copy_from_slice(&self.mark.to_be_bytes());
        name[8..14].copy_from_slice(&self.serial.to_be_bytes()[2..]);
        name[14..].copy_from_slice(&permits.to_le_bytes()[..6]);
        Lease(name)
    }
}

/// What one script tells the store about one key.
#[derive(Default)]
pub struct News {
    drops: Vec<Lease>,
    adds: Vec<Lease>,
    renewals: Vec<Lease>,
    /// To be granted if it fits.
    pub grant: Option<Lease>,
}

impl News {
    /// Each lease after the number that `permits.lua` has for its action.
    pub fn records(&self) -> impl Iterator<Item = u8> {
        let lists = [
            &self.drops,
            &self.adds,
            &self.renewals,
            self.grant.as_slice(),
        ];
        (0..).zip(lists).flat_map(|(action, leases)| {
            (leases.iter()).flat_map(move |lease| std::iter::once(action).chain(lease.0))
        })
    }
}

#[derive(Default)]
pub struct Holding {
    /// Each lease, and whether this host's stand-in counts it too.
    leases: BTreeMap<Lease, bool>,
    pub total: u64,
    /// Permits that the stand-in counts and should no longer.
    pub owed_to_stand_in: u64,
    /// Leases that the store cannot have heard of.
    private: BTreeSet<Lease>,
    to_drop: BTreeSet<Lease>,
    to_add: BTreeSet<Lease>,
    to_renew: BTreeSet<Lease>,
    /// When to drop these once more, in case the first drop overtook the script that grants.
    in_doubt: Vec<(Lease, u64)>,
    under_way: usize,
    empty_since: Option<u64>,
}

fn take_some(leases: &mut BTreeSet<Lease>) -> Vec<Lease> {
    (0..MOST_RECORDS)
        .map_while(|_| leases.pop_first())
        .collect()
}

impl Holding {
    pub fn has_news(&self) -> bool {
        !(self.to_drop.is_empty() && self.to_add.is_empty() && self.to_renew.is_empty())
    }

    pub fn is_settled(&self) -> bool {
        !self.has_news() && self.in_doubt.is_empty() && self.owed_to_stand_in == 0
    }

    pub fn is_over(&self) -> bool {
        self.is_settled() && self.leases.is_empty() && self.under_way == 0
    }

    pub fn add(&mut self, lease: Lease, stands_in: bool) {
        self.leases.insert(lease, stands_in);
        self.total += lease.permits();
    }

    /// For permits granted without the store.
    pub fn add_private(&mut self, lease: Lease, stands_in: bool) {
        self.add(lease, stands_in);
        self.private.insert(lease);
        self.to_add.insert(lease);
    }

    fn remove(&mut self, lease: Lease) {
        if let Some(stands_in) = self.leases.remove(&lease) {
            self.total -= lease.permits();
            self.owed_to_stand_in += u64::from(stands_in) * lease.permits();
            self.to_add.remove(&lease);
            self.to_renew.remove(&lease);
            if !self.private.remove(&lease) {
                self.to_drop.insert(lease);
            }
        }
    }

    /// Up to that many, the newest first.
    pub fn give_back(&mut self, mut permits: u64, signer: &mut Signer) {
        while permits > 0
            && let Some((&lease, &stands_in)) = self.leases.last_key_value()
        {
            self.remove(lease);
            if let kept @ 1.. = lease.permits().saturating_sub(permits) {
                self.add_private(signer.lease(kept), stands_in);
                self.owed_to_stand_in -= u64::from(stands_in) * kept;
            }
            permits = permits.saturating_sub(lease.permits());
        }
    }

    /// `delivered` or `undelivered` must follow.
    pub fn write(&mut self, grant: Option<Lease>, renews: bool) -> News {
        self.under_way += 1;
        let adds = take_some(&mut self.to_add);
        let some_if = |is_due, leases| {
            if is_due {
                take_some(leases)
            } else {
                Vec::new()
            }
        };
        News {
            // Adds go first if there are too many, so that the store never counts too few.
            drops: some_if(self.to_add.is_empty(), &mut self.to_drop),
            renewals: some_if(renews, &mut self.to_renew),
            adds,
            grant,
        }
    }

    /// `lost` is the leases that a reset has taken away.
    pub fn delivered(&mut self, news: &News, lost: &[u8]) {
        self.under_way -= 1;
        self.note_sent(news);
        (lost.as_chunks().0.iter()).for_each(|name| self.remove(Lease(*name)));
    }

    /// `doubt_until` is given if the script may have run.
    pub fn undelivered(&mut self, news: &News, doubt_until: Option<u64>) {
        self.under_way -= 1;
        let is_held = |lease: &&Lease| self.leases.contains_key(lease);
        self.to_drop.extend(&news.drops);
        self.to_add.extend(news.adds.iter().filter(is_held));
        self.to_renew.extend(news.renewals.iter().filter(is_held));
        if let Some(until) = doubt_until {
            self.note_sent(news);
            self.to_drop.extend(news.grant);
            self.in_doubt.extend(news.grant.map(|lease| (lease, until)));
        }
    }

    fn note_sent(&mut self, news: &News) {
        for lease in news.adds.iter().chain(&news.renewals) {
            self.private.remove(lease);
            if !self.leases.contains_key(lease) {
                // It was given back meanwhile, and the script may have brought it to life again.
                self.to_drop.insert(*lease);
            }
        }
    }

    pub fn renew(&mut self) {
        let is_known =
            |lease: &&Lease| !self.private.contains(lease) && !self.to_add.contains(lease);
        self.to_renew = self.leases.keys().filter(is_known).copied().collect();
    }

    /// They stay held, for exit handlers that have yet to release them.
    pub fn drop_all(&mut self) {
        self.to_drop.extend(self.leases.keys());
        self.to_add.clear();
        self.to_renew.clear();
    }

    pub fn tick(&mut self, now: u64, lease_nanos: u64) {
        let is_empty = self.leases.is_empty() && self.in_doubt.is_empty();
        self.empty_since = is_empty.then(|| self.empty_since.unwrap_or(now));
        if self
            .empty_since
            .is_some_and(|since| now - since > lease_nanos)
        {
            self.to_drop.clear(); // They have lapsed by themselves.
        }
        let due = self.in_doubt.extract_if(.., |(_, until)| *until <= now);
        self.to_drop.extend(due.map(|(lease, _)| lease));
    }
}
