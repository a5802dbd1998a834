//! This process's book of the permits that it holds on other hosts.
//!
//! It is native so that each change is whole: a signal handler may raise between any two steps of
//! Python code.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;
use pyo3::prelude::*;

use super::call::{Call, Part};
use super::waiting::PySignal;
use crate::algorithm::{Ask, FOREVER, Op};
use crate::engine::leases::{Holding, Lease, Signer};
use crate::store::{Clock, process};
use crate::wait::Signal;

const LONGEST_TICK_NANOS: u64 = 250_000_000;
const RENEWALS_A_LEASE: u64 = 3;

/// How a budget's store lends permits.
#[derive(Clone, Copy, FromPyObject)]
pub struct Leasing(
    /// Tells the budget from others, and is the same for stores that reach the same state.
    pub i64,
    /// A lease, and the store's timeout, in nanoseconds.
    pub u64,
    pub u64,
    /// Whether this host's stand-in counts them too, so that they carry over into an outage.
    pub bool,
);

type Name = (i64, Vec<u8>);

struct Page {
    holding: Holding,
    /// A call that asks for nothing, to carry news.
    call: Py<Call>,
    lease_nanos: u64,
}

/// Never locked across a call into Python or a table.
struct Book {
    generation: u64,
    signer: Signer,
    pages: HashMap<Name, Page>,
    /// Between renewals, only these are looked at.
    unsettled: HashSet<Name>,
    shortest_lease: u64,
    renewed_at: u64,
    has_keeper: bool,
    urgent: Arc<Signal>,
}

impl Book {
    fn new() -> Self {
        let mark = RandomState::new().hash_one((std::process::id(), Clock::System.exact_now())) | 1;
        Self {
            generation: process::generation(),
            signer: Signer { mark, serial: 0 },
            pages: HashMap::new(),
            unsettled: HashSet::new(),
            shortest_lease: FOREVER,
            renewed_at: 0,
            has_keeper: false,
            urgent: Arc::default(),
        }
    }
}

fn with_book<R>(change: impl FnOnce(&mut Book) -> R) -> R {
    static BOOK: LazyLock<Mutex<Book>> = LazyLock::new(|| Mutex::new(Book::new()));
    let mut book = BOOK.lock();
    if book.generation != process::generation() {
        std::mem::forget(std::mem::replace(&mut *book, Book::new()));
    }
    change(&mut book)
}

/// The receipt for leased permits. A forked child has another, and so cannot give these back.
pub fn holder() -> u64 {
    with_book(|book| book.signer.mark)
}

/// Has the news sent now, and not at the next tick.
pub fn hurry() {
    with_book(|book| Arc::clone(&book.urgent)).set();
}

/// One part's page of the book.
pub struct Account<'a> {
    py: Python<'a>,
    part: &'a Part,
    pub terms: Leasing,
    name: Name,
}

impl<'a> Account<'a> {
    /// None unless the part's permits are on another host.
    pub fn of(py: Python<'a>, part: &'a Part) -> Option<Self> {
        let terms = part.budget.get().leasing?;
        let name = (terms.0, part.key.as_bytes(py).to_vec());
        Some(Self {
            py,
            part,
            terms,
            name,
        })
    }

    fn open(&self, call: &Call) -> PyResult<()> {
        if with_book(|book| book.pages.contains_key(&self.name)) {
            return Ok(());
        }
        let parts = [Py::new(self.py, self.part.costing(self.py, 0, 0))?];
        let call = Call::new(
            self.py,
            &call.binding,
            Op::Peek,
            parts.into_iter().collect(),
            0,
        );
        let mut page = Some(Page {
            holding: Holding::default(),
            call: Py::new(self.py, call)?,
            lease_nanos: self.terms.1,
        });
        let is_shortest = with_book(|book| {
            if !book.pages.contains_key(&self.name) {
                book.pages
                    .extend(page.take().map(|it| (self.name.clone(), it)));
            }
            let before = book.shortest_lease;
            book.shortest_lease = before.min(self.terms.1);
            book.shortest_lease < before
        });
        if is_shortest {
            hurry();
        }
        Ok(())
    }

    /// Makes the change, opening the page if need be, and squares the stand-in with it.
    pub fn change<R>(
        &self,
        call: Option<&Call>,
        change: impl FnOnce(&mut Holding, &mut Signer) -> R,
    ) -> PyResult<Option<R>> {
        let mut change = Some(change);
        loop {
            call.map(|call| self.open(call)).transpose()?;
            let changed = with_book(|book| {
                let holding = &mut book.pages.get_mut(&self.name)?.holding;
                let result = change.take()?(holding, &mut book.signer);
                let owed = std::mem::take(&mut holding.owed_to_stand_in);
                let (is_over, is_settled) = (holding.is_over() && owed == 0, holding.is_settled());
                if !is_settled {
                    book.unsettled.insert(self.name.clone());
                }
                Some((result, owed, is_over.then(|| book.pages.remove(&self.name))))
            });
            match changed {
                Some((result, owed, _closed)) => {
                    self.free_stand_in(owed)?;
                    return Ok(Some(result));
                }
                None if call.is_none() => return Ok(None),
                None => {}
            }
        }
    }

    fn free_stand_in(&self, permits: u64) -> PyResult<()> {
        let claim = self.part.claim(self.py);
        if permits == 0 {
            return Ok(());
        } else if claim.budget.give_back(claim.hash, permits, None).is_ok() {
            return self.change(None, no_change).map(drop);
        }
        // A stopped process has the key locked, so the keeper tries again.
        with_book(|book| {
            book.unsettled.insert(self.name.clone());
            (book.pages.get_mut(&self.name)).map(|page| page.holding.owed_to_stand_in += permits)
        });
        Ok(())
    }

    pub fn held(&self) -> u64 {
        with_book(|book| book.pages.get(&self.name).map_or(0, |it| it.holding.total))
    }

    /// Takes the part's cost on the stand-in, if that counts permits and has room.
    pub fn count_on_stand_in(&self) -> bool {
        let claim = self.part.claim(self.py);
        let ask = Ask {
            cost: claim.cost,
            spend: true,
            longest_turn: 0,
        };
        self.terms.3 && claim.budget.decide::<false>(claim.hash, ask).allowed()
    }

    /// For permits granted in an outage. The store hears of them when it is back.
    pub fn add_private(&self, call: &Call, stands_in: bool) -> PyResult<()> {
        let add = |holding: &mut Holding, signer: &mut Signer| {
            holding.add_private(signer.lease(self.part.cost), stands_in);
        };
        self.change(Some(call), add).map(drop)
    }

    pub fn give_back(&self, permits: u64) -> PyResult<()> {
        let is_own = [0, holder()].contains(&self.part.receipt);
        let permits = permits * u64::from(is_own);
        (self.change(None, |holding, signer| holding.give_back(permits, signer))).map(drop)
    }
}

fn no_change(_: &mut Holding, _: &mut Signer) {}

pub fn new_lease(signer: &mut Signer, permits: u64) -> Option<Lease> {
    (permits > 0).then(|| signer.lease(permits))
}

/// What the thread that renews the leases works with.
#[pyclass(frozen, module = "tidegate._native")]
pub struct Leases;

#[pymethods]
impl Leases {
    /// How many keys have permits or news.
    #[staticmethod]
    fn count() -> usize {
        with_book(|book| book.pages.len())
    }

    #[staticmethod]
    fn need_keeper() -> bool {
        with_book(|book| !book.has_keeper && !book.pages.is_empty())
    }

    /// Makes the caller the keeper, and returns what wakes it. None if there is one already.
    #[staticmethod]
    fn appoint() -> Option<PySignal> {
        with_book(|book| {
            let is_new = !std::mem::replace(&mut book.has_keeper, true);
            is_new.then(|| {
                book.renewed_at = Clock::System.exact_now();
                PySignal(Arc::clone(&book.urgent))
            })
        })
    }

    /// The seconds until the next tick. None, which ends the keeper's term, if the book is empty.
    #[staticmethod]
    fn tick(py: Python<'_>) -> PyResult<Option<f64>> {
        let now = Clock::System.exact_now();
        let calls: Vec<_> = with_book(|book| {
            let renews =
                now.saturating_sub(book.renewed_at) >= book.shortest_lease / RENEWALS_A_LEASE;
            if renews {
                book.renewed_at = now;
                book.unsettled.extend(book.pages.keys().cloned());
            }
            let tick = |name: Name| {
                let page = book.pages.get_mut(&name)?;
                renews.then(|| page.holding.renew());
                page.holding.tick(now, page.lease_nanos);
                Some(page.call.clone_ref(py))
            };
            book.unsettled.drain().filter_map(tick).collect()
        });
        for part in calls.iter().flat_map(|call| &call.get().parts) {
            (Account::of(py, part.get()).map(|it| it.change(None, no_change))).transpose()?;
        }
        Ok(with_book(|book| {
            book.has_keeper = !book.pages.is_empty();
            if !book.has_keeper {
                book.shortest_lease = FOREVER;
            }
            let nanos = LONGEST_TICK_NANOS.min(book.shortest_lease / 10);
            book.has_keeper.then_some(nanos as f64 / 1e9)
        }))
    }

    /// A call that asks for nothing, for each key that has news.
    #[staticmethod]
    fn with_news(py: Python<'_>) -> Vec<Py<Call>> {
        with_book(|book| {
            let pages = book.unsettled.iter().filter_map(|it| book.pages.get(it));
            let due = pages.filter(|page| page.holding.has_news());
            due.map(|page| page.call.clone_ref(py)).collect()
        })
    }

    /// After an outage, in which the store may have lost them.
    #[staticmethod]
    fn renew_all() {
        with_book(|book| book.renewed_at = 0);
        hurry();
    }

    /// At exit, to spare other processes the wait for the leases to lapse.
    #[staticmethod]
    fn drop_all() {
        with_book(|book| {
            book.pages.values_mut().for_each(|it| it.holding.drop_all());
            book.unsettled.extend(book.pages.keys().cloned());
        });
    }
}
