//! The keys of all the limits in one memory, and the lock that adding or removing any takes.

use std::ptr::NonNull;
use std::sync::atomic::AtomicU32;

use rapidhash::v3::{RapidSecrets, rapidhash_v3_inline};

use super::Segment;
use super::array::Array;
use super::atomics::{Word32, Word64};
use super::bell::Bell;
use super::lock::{self, Grudge};
use super::memory::Memory;
use super::record::Record;
use super::slots::CLASSES;

#[derive(Default)]
#[repr(C, align(64))]
pub struct Header {
    /// Read by every decision, so these have a cache line to themselves.
    pub(super) chains: Word32,
    pub(super) settings_version: Word32,
    _rest_of_line: [Word32; 14],
    /// The member that holds the pool's lock, or 0.
    lock: Word64,
    /// How many slots there are, and the next that the sweep looks at.
    pub(super) slots: Word32,
    pub(super) hand: Word32,
    /// How many keys and limits the chains hold, and how many of those are limits.
    pub(super) chained: Word32,
    pub(super) limits: Word32,
    /// The start of the list of limits.
    pub(super) newest_limit: Word32,
    /// A free block is on its list if it carries this number.
    pub(super) list_epoch: Word32,
    pub(super) tenancies: Word32,
    pub(super) free: [Word32; CLASSES],
    pub(super) bell: Bell,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unavailable {
    /// A live process has held a lock for too long.
    Stalled,
    /// The limit has `max_keys`, and each is paused or holds permits.
    AtMaxKeys,
    /// The pool has no room, and nothing that may be evicted.
    Full,
}

struct Visit(NonNull<Segment>);

// SAFETY: it owns the segment, which is both.
unsafe impl Send for Visit {}
// SAFETY: as above.
unsafe impl Sync for Visit {}

impl Drop for Visit {
    fn drop(&mut self) {
        // SAFETY: it came from a box, and the pool that borrowed it has gone.
        drop(unsafe { Box::from_raw(self.0.as_ptr()) });
    }
}

pub struct Pool {
    pub(super) memory: Memory,
    pub(super) secrets: RapidSecrets,
    pub(super) heads: Array<Word32, 0>,
    pub(super) slots: Array<Record, 1>,
    pub(super) even_settings: Array<Word64, 2>,
    pub(super) odd_settings: Array<Word64, 3>,
    pub(super) grudge: Grudge,
    /// A limit whose first eviction this process has made and has yet to log, or 0.
    pub(super) first_evicted: AtomicU32,
    /// The segment, if it goes when the pool does. It is last, and so outlasts the rest.
    visit: Option<Visit>,
}

impl Pool {
    pub fn private() -> Self {
        Self::new(Memory::Private(Box::default()))
    }

    pub fn shared(segment: &'static Segment) -> std::io::Result<Self> {
        Ok(Self::new(Memory::Shared(segment, segment.contents()?)))
    }

    /// For a process that is not one of the segment's users. Reading makes it no member, and
    /// dropping the pool unmaps the file.
    pub fn visiting(descriptor: isize, seed: u64) -> std::io::Result<Self> {
        let visit = Visit(NonNull::from(Box::leak(Box::new(Segment::open(
            descriptor, seed,
        )?))));
        // SAFETY: the pool keeps the segment until it is dropped, and lends nothing for longer.
        let mut pool = Self::shared(unsafe { visit.0.as_ref() })?;
        pool.visit = Some(visit);
        Ok(pool)
    }

    pub(super) fn is_visit(&self) -> bool {
        self.visit.is_some()
    }

    fn new(memory: Memory) -> Self {
        Self {
            secrets: *memory.secrets(),
            memory,
            heads: Array::default(),
            slots: Array::default(),
            even_settings: Array::default(),
            odd_settings: Array::default(),
            visit: None,
            grudge: Grudge::default(),
            first_evicted: AtomicU32::new(0),
        }
    }

    #[inline(always)]
    pub(super) fn header(&self) -> &Header {
        self.memory.header()
    }

    #[inline(always)]
    pub fn id(&self) -> usize {
        std::ptr::from_ref(self.header()).addr()
    }

    #[inline(always)]
    pub(super) fn hash(&self, bytes: &[u8]) -> u64 {
        rapidhash_v3_inline::<true, false, false>(bytes, &self.secrets)
    }

    /// Tells pools apart, in any process.
    pub fn host_mark(&self) -> u64 {
        self.hash(b"mark")
    }

    /// Runs `change` under the pool's lock. It must not wait for a record's lock.
    #[inline(always)]
    pub(super) fn locked<R>(&self, change: impl FnOnce() -> R) -> Result<R, Unavailable> {
        let member = self.memory.member().ok_or(Unavailable::Stalled)?;
        let lock = &self.header().lock;
        let work = |was_abandoned: bool| {
            if was_abandoned {
                self.finish_split();
                self.drop_free_lists();
            }
            change()
        };
        let mut displaced = 0;
        if !lock.swap_if(0, member) {
            let attempt = |dead| match lock.get() {
                holder if (holder == 0 || holder == dead) && lock.swap_if(holder, member) => {
                    Ok(holder)
                }
                holder => Err(holder),
            };
            displaced = lock::acquire(&self.memory, &self.grudge, attempt)?;
        }
        let work_and_unlock = || {
            let result = work(displaced != 0);
            lock.set(0);
            result
        };
        Ok(self.abandoning_on_panic(member, work_and_unlock, || lock.set(lock::ABANDONED)))
    }

    /// `locked`, for work that can be left undone. None if the lock is not free at once.
    pub(super) fn if_free<R>(&self, change: impl FnOnce() -> R) -> Option<R> {
        let (member, lock) = (self.memory.member()?, &self.header().lock);
        let work_and_unlock = || {
            let result = change();
            lock.set(0);
            result
        };
        let abandon = || lock.set(lock::ABANDONED);
        (lock.get() == 0 && lock.swap_if(0, member))
            .then(|| self.abandoning_on_panic(member, work_and_unlock, abandon))
    }

    /// If `work` panics, `abandon` leaves its lock as a dead process would, to be repaired.
    #[inline(always)]
    pub(super) fn abandoning_on_panic<R>(
        &self,
        member: u64,
        work: impl FnOnce() -> R,
        abandon: impl FnOnce(),
    ) -> R {
        let guard = scopeguard::guard((), |()| {
            if self.memory.member() == Some(member) {
                abandon();
            }
        });
        let result = work();
        scopeguard::ScopeGuard::into_inner(guard);
        result
    }
}

impl std::fmt::Display for Unavailable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Stalled => "a stopped process holds one of its locks",
            Self::AtMaxKeys => "it has no room under max_keys, and no key that it may evict",
            Self::Full => "its store has no room left, and no key that it may evict",
        })
    }
}
