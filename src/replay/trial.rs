//! One limit, put to requests that come in order of time.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Release;

use smallvec::SmallVec;

use super::sorter::Sorter;
use crate::algorithm::{Policy, Verdict};
use crate::engine::{Budget, Claim, decide_all};
use crate::store::{Clock, Flag, MOST_KEYS, Pool, Table};

const SPANS: usize = 40;
const MINUTE: u64 = 60_000_000_000;

pub struct Trial {
    budgets: Vec<Budget>,
    clock: Arc<AtomicU64>,
    span: (u64, u64),
    /// For each client that was refused: how often, and the first and last time.
    pub refused: HashMap<Box<[u8]>, (u64, u64, u64)>,
    pub timeline: [u64; SPANS],
}

impl Trial {
    pub fn new(policies: &[Policy], span: (u64, u64)) -> io::Result<Self> {
        let (pool, clock) = (Arc::new(Pool::private()), Arc::new(AtomicU64::new(0)));
        let budget = |(number, policy): (usize, &Policy)| {
            let table = Table::open(
                &pool,
                &number.to_le_bytes(),
                "",
                &[Flag::OwnClock],
                MOST_KEYS,
            );
            let table = table.map_err(|why| io::Error::other(why.to_string()))?;
            Ok(Budget::new(
                *policy,
                Arc::new(table),
                Clock::Manual(Arc::clone(&clock)),
            ))
        };
        Ok(Self {
            budgets: policies
                .iter()
                .enumerate()
                .map(budget)
                .collect::<io::Result<_>>()?,
            clock,
            span,
            refused: HashMap::new(),
            timeline: [0; SPANS],
        })
    }

    pub fn put(&mut self, time: u64, key: &[u8]) {
        self.clock.store(time, Release);
        let claim = |budget| Claim::new(budget, Table::hash(&budget.table, 0, key), 1);
        let claims: SmallVec<_, 2> = self.budgets.iter().map(claim).collect();
        let mut verdicts = smallvec::from_elem::<_, 2>(Verdict::default(), claims.len());
        decide_all::<false>(&claims, true, 0, &mut verdicts);
        if verdicts.iter().all(Verdict::allowed) {
            return;
        }
        match self.refused.get_mut(key) {
            Some((count, _, last)) => (*count, *last) = (*count + 1, time),
            None => _ = self.refused.insert(key.into(), (1, time, time)),
        }
        let width = (self.span.1 - self.span.0) / SPANS as u64 + 1;
        self.timeline[usize::try_from((time - self.span.0) / width).unwrap_or(0)] += 1;
    }
}

/// How many of the minutes in which some client was active had each number of its requests.
pub fn busy_minutes(sorter: &mut Sorter) -> io::Result<HashMap<u64, u64>> {
    let (mut minutes, mut open) = (HashMap::new(), (0, HashMap::<SmallVec<u8, 24>, u64>::new()));
    let mut close = |clients: &mut HashMap<_, u64>| {
        std::mem::take(clients)
            .into_values()
            .for_each(|it| *minutes.entry(it).or_default() += 1);
    };
    sorter.each(|time, key| {
        if std::mem::replace(&mut open.0, time / MINUTE) != time / MINUTE {
            close(&mut open.1);
        }
        *open.1.entry(key.into()).or_default() += 1;
        io::Result::Ok(())
    })?;
    close(&mut open.1);
    Ok(minutes)
}
