//! Counts of decisions. Each writer has its own cache line, so counting needs no atomic add.
//!
//! A process has a block of counts on the list of each limit that it has open. The head's `hash`
//! is the member, and its `owner` how many of that process's tables use the block.

use super::atomics::Word64;
use super::catalogue::{Field, Limit};
use super::pool::Unavailable;
use super::record::{Kind, Record};
use super::recycle::Need;
use super::sampler::Sampler;

/// Without the GIL, each thread takes a stripe of its own while one is free.
const STRIPES: u32 = if cfg!(Py_GIL_DISABLED) { 7 } else { 1 };
/// The head and each stripe take two slots.
const CLASS: u32 = (2 * (1 + STRIPES)).ilog2();
/// It ends a walk that damage has sent in a circle.
const MOST_PROCESSES: usize = 1 << 14;

#[derive(Clone, Copy)]
pub enum Count {
    Allowed,
    Refused,
    Waited,
    Degraded,
}

pub const COUNTS: usize = 4;

/// A slot for the calls made on a limit alone, and one for those of an `AllOf` that it is in.
type Stripe<'a> = [&'a [Word64; COUNTS]; 2];

/// This process's counts of one limit. With a GIL, only its holder may add.
pub struct Tally {
    stripes: [Stripe<'static>; STRIPES as usize],
    /// Of allowed calls and of refused ones.
    samplers: [[Sampler; 2]; STRIPES as usize],
}

impl Tally {
    #[inline(always)]
    pub fn add(&self, is_member: bool, count: Count) {
        let counter = |stripe: usize| &self.stripes[stripe][usize::from(is_member)][count as usize];
        match own_stripe() {
            Some(stripe) => counter(stripe).set(counter(stripe).get().wrapping_add(1)),
            None => _ = counter(STRIPES as usize - 1).add(1),
        }
    }

    #[inline(always)]
    pub fn sampler(&self, is_refusal: bool) -> &Sampler {
        &self.samplers[own_stripe().unwrap_or(STRIPES as usize - 1)][usize::from(is_refusal)]
    }
}

/// All but `totals` need the pool's lock.
impl<'a> Limit<'a> {
    fn blocks(self) -> impl Iterator<Item = (u32, &'a Record)> {
        let mut link = u32::try_from(self.get(Field::Counts)).unwrap_or(0);
        (0..MOST_PROCESSES).map_while(move |_| {
            let head = self
                .pool
                .slot(link)
                .filter(|it| it.glance().kind() == Kind::Counts)?;
            Some((std::mem::replace(&mut link, head.next.get()), head))
        })
    }

    fn stripes(self, link: u32, head: &Record) -> impl Iterator<Item = Stripe<'a>> + use<'a> {
        let lines = 1..head.glance().slots() / 2;
        let slot = move |at| self.pool.words(link.wrapping_add(at));
        lines.map_while(move |line| Some([slot(2 * line)?, slot(2 * line + 1)?]))
    }

    /// # Safety
    /// The tally must not outlive the pool.
    pub unsafe fn open(self, member: u64, hash: u64) -> Result<Tally, Unavailable> {
        self.is_open_anywhere();
        let own = self.blocks().find(|(_, head)| head.hash.get() == member);
        let (link, head) = own.map_or_else(|| self.add_block(member, hash), Ok)?;
        // SAFETY: slots never move, and the caller keeps the pool alive.
        let lasting = |slot| unsafe { &*std::ptr::from_ref(slot) };
        let stripes: Vec<_> = self.stripes(link, head).map(|it| it.map(lasting)).collect();
        let is_listed = self
            .pool
            .slot(self.link)
            .is_some_and(|it| it.owner.get() > 0);
        let sampler = |_| {
            if is_listed {
                Sampler::default()
            } else {
                Sampler::never()
            }
        };
        let tally = Tally {
            stripes: stripes.try_into().map_err(|_| Unavailable::Full)?,
            samplers: std::array::from_fn(|_| std::array::from_fn(sampler)),
        };
        head.owner.set(head.owner.get().saturating_add(1));
        Ok(tally)
    }

    fn add_block(self, member: u64, hash: u64) -> Result<(u32, &'a Record), Unavailable> {
        let (limit, keep) = (self.link, 0);
        let link = self.pool.allocate(CLASS, Need { limit, keep, hash })?;
        let head = (self.pool.mark(link, Kind::Counts, CLASS, 0)).ok_or(Unavailable::Full)?;
        self.stripes(link, head)
            .flatten()
            .flatten()
            .for_each(|it| it.set(0));
        head.hash.set(member);
        head.owner.set(0);
        (head.next).set(u32::try_from(self.get(Field::Counts)).unwrap_or(0));
        self.set(Field::Counts, link.into());
        Ok((link, head))
    }

    pub fn close(self, member: u64) {
        if let Some((link, head)) = self.blocks().find(|(_, head)| head.hash.get() == member) {
            match head.owner.get() {
                0 | 1 => self.fold(link, head),
                tables => head.owner.set(tables - 1),
            }
        }
    }

    /// It closes the limit for the processes that have died.
    pub fn is_open_anywhere(self) -> bool {
        for (link, head) in self.blocks() {
            if self.pool.memory.is_dead(head.hash.get()) {
                self.fold(link, head);
            }
        }
        self.blocks().next().is_some()
    }

    /// Moves a block's counts to the entry, and frees it.
    fn fold(self, link: u32, head: &Record) {
        match self.blocks().find(|(_, before)| before.next.get() == link) {
            Some((_, before)) => before.next.set(head.next.get()),
            None => self.set(Field::Counts, head.next.get().into()),
        }
        for stripe in self.stripes(link, head) {
            let pairs = self.total_words().zip(stripe.into_iter().flatten());
            pairs.for_each(|(total, it)| total.set(total.get().wrapping_add(it.get())));
        }
        self.pool.free(link, head.glance().class());
    }

    fn total_words(self) -> impl Iterator<Item = &'a Word64> {
        (0..8).filter_map(move |at| self.word(Field::Totals as u32 + at))
    }

    /// Summed over every process, as a stripe has them. It takes no lock, so it reads again if a
    /// process's counts moved to the entry meanwhile.
    pub fn totals(self) -> [u64; 2 * COUNTS] {
        let closed = || self.total_words().map(Word64::get).collect::<Vec<_>>();
        let mut sums = [0; 2 * COUNTS];
        for _ in 0..8 {
            let before = closed();
            sums = std::array::from_fn(|at| before.get(at).copied().unwrap_or(0));
            for stripe in self
                .blocks()
                .flat_map(|(link, head)| self.stripes(link, head))
            {
                let pairs = sums.iter_mut().zip(stripe.into_iter().flatten());
                pairs.for_each(|(sum, it)| *sum = sum.wrapping_add(it.get()));
            }
            if closed() == before {
                break;
            }
        }
        sums
    }
}

#[cfg(not(Py_GIL_DISABLED))]
#[inline(always)]
fn own_stripe() -> Option<usize> {
    Some(0)
}

/// None for the threads that share the last stripe.
#[cfg(Py_GIL_DISABLED)]
#[inline(always)]
fn own_stripe() -> Option<usize> {
    use std::sync::atomic::AtomicBool;
    use std::sync::atomic::Ordering::{Acquire, Release};

    static TAKEN: [AtomicBool; STRIPES as usize - 1] =
        [const { AtomicBool::new(false) }; STRIPES as usize - 1];
    struct Claim(Option<usize>);
    impl Drop for Claim {
        fn drop(&mut self) {
            self.0
                .inspect(|stripe| TAKEN[*stripe].store(false, Release));
        }
    }
    thread_local! {
        static CLAIM: Claim = Claim(TAKEN.iter().position(|taken| !taken.swap(true, Acquire)));
    }
    CLAIM.try_with(|claim| claim.0).ok().flatten()
}
