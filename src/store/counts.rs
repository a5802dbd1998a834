//! Counts of decisions. Each writer has its own cache line, so counting needs no atomic add.
//!
//! A process has a block of counts on the list of each limit that it has open. The head's `hash`
//! is the member, and its `owner` how many of that process's tables use the block.

use super::atomics::Word64;
use super::catalogue::{Field, Limit};
use super::pool::Unavailable;
use super::record::{Kind, Record};
use super::recycle::Need;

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

const TOTALS: [Field; 4] = [
    Field::Allowed,
    Field::Refused,
    Field::Waited,
    Field::Degraded,
];

/// This process's counts of one limit. With a GIL, only its holder may add.
pub struct Tally([&'static [Word64; 4]; STRIPES as usize]);

impl Tally {
    #[inline(always)]
    pub fn add(&self, count: Count, amount: u64) {
        match own_stripe() {
            Some(stripe) => {
                let counter = &self.0[stripe][count as usize];
                counter.set(counter.get().wrapping_add(amount));
            }
            None => _ = self.0[STRIPES as usize - 1][count as usize].add(amount),
        }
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

    fn stripes(self, link: u32, head: &Record) -> impl Iterator<Item = &'a [Word64; 4]> + use<'a> {
        let lines = 1..head.glance().slots() / 2;
        lines.map_while(move |line| self.pool.words(link.wrapping_add(2 * line)))
    }

    /// # Safety
    /// The tally must not outlive the pool.
    pub unsafe fn open(self, member: u64, hash: u64) -> Result<Tally, Unavailable> {
        self.is_open_anywhere();
        let own = self.blocks().find(|(_, head)| head.hash.get() == member);
        let (link, head) = own.map_or_else(|| self.add_block(member, hash), Ok)?;
        // SAFETY: slots never move, and the caller keeps the pool alive.
        let lasting = |stripe| unsafe { &*std::ptr::from_ref(stripe) };
        let stripes: Vec<_> = self.stripes(link, head).map(lasting).collect();
        let tally = Tally(stripes.try_into().map_err(|_| Unavailable::Full)?);
        head.owner.set(head.owner.get().saturating_add(1));
        Ok(tally)
    }

    fn add_block(self, member: u64, hash: u64) -> Result<(u32, &'a Record), Unavailable> {
        let (limit, keep) = (self.link, 0);
        let link = self.pool.allocate(CLASS, Need { limit, keep, hash })?;
        let head = (self.pool.mark(link, Kind::Counts, CLASS, 0)).ok_or(Unavailable::Full)?;
        self.stripes(link, head).flatten().for_each(|it| it.set(0));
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
            (TOTALS.iter().zip(stripe)).for_each(|(total, it)| _ = self.add(*total, it.get()));
        }
        self.pool.free(link, head.glance().class());
    }

    /// Summed over every process, in the order of `Count`.
    pub fn totals(self) -> [u64; 4] {
        let sum = || {
            let stripes = self
                .blocks()
                .flat_map(|(link, head)| self.stripes(link, head));
            stripes.fold(TOTALS.map(|total| self.get(total)), |sums, stripe| {
                std::array::from_fn(|at| sums[at].wrapping_add(stripe[at].get()))
            })
        };
        self.pool.locked(sum).unwrap_or_else(|_| sum())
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
