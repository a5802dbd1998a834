//! What a table counts of its calls, for `stats`, metrics and an operator.

use super::busiest::Sample;
use super::catalogue::{Field, Limit};
use super::clock::system_now;
use super::counts::Count;
use super::{Clock, Listing, Table};

/// Those that count are only for a table that `is_own`.
impl Table {
    #[inline(always)]
    pub fn count(&self, is_member: bool, count: Count) {
        self.tally.add(is_member, count);
    }

    /// True if the call should go on to `count_busy`.
    #[inline(always)]
    pub fn count_call(&self, is_member: bool, is_refusal: bool, is_degraded: bool) -> bool {
        self.count(
            is_member,
            if is_refusal {
                Count::Refused
            } else {
                Count::Allowed
            },
        );
        if is_degraded {
            self.count(is_member, Count::Degraded);
        }
        self.tally.sampler(is_refusal).is_due()
    }

    /// It never waits for the pool's lock: a later call then stands for this one too.
    pub fn count_busy(&self, hash: u64, label: &[u8], is_refusal: bool) {
        let (sampler, now) = (self.tally.sampler(is_refusal), system_now());
        let count = || {
            let weight = sampler.weigh(now);
            let sample = Sample {
                hash,
                label,
                weight,
                is_refusal,
            };
            self.limit().inspect(|limit| limit.count_busy(&sample, now));
        };
        if self.pool().if_free(count).is_none() {
            sampler.postpone();
        }
    }

    pub fn add_wait(&self, nanos: u64) {
        let word = self
            .limit()
            .and_then(|it| it.word(Field::MicrosWaited as u32));
        word.map(|word| word.add(nanos / 1000));
    }

    /// A wait in seconds, and a limit.
    #[allow(
        clippy::cast_possible_truncation,
        clippy::cast_sign_loss,
        reason = "they saturate"
    )]
    pub fn publish(&self, wait: Option<f64>, current: Option<f64>) {
        let fields = [
            (Field::WaitReadAt, Field::WaitMicros),
            (Field::LimitReadAt, Field::CurrentLimit),
        ];
        for ((when, what), value) in fields.into_iter().zip([wait.map(|it| it * 1e6), current]) {
            if let Some((limit, value)) = self.limit().zip(value) {
                limit.set(what, (value as u32).into());
                limit.set(when, Clock::System.now());
            }
        }
    }

    /// Of the calls made on it alone, in the order of `Count`.
    pub fn totals(&self) -> [u64; 4] {
        let all = self.limit().map(Limit::totals).unwrap_or_default();
        std::array::from_fn(|at| all[at])
    }

    pub fn evicted(&self) -> u64 {
        self.limit().map_or(0, |limit| limit.get(Field::Evicted))
    }

    pub fn listing(&self) -> Option<Listing> {
        self.limit()?.listing(true)
    }

    /// When a process last reported it. If that was over `nanos` ago, the caller is to do so now,
    /// and gets None.
    pub fn claim_report(&self, nanos: u64) -> Option<u64> {
        let (word, now) = (self.limit()?.word(Field::ReportedAt as u32)?, system_now());
        let last = word.get();
        (now.saturating_sub(last) < nanos || !word.swap_if(last, now)).then_some(last)
    }
}
