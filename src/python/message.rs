//! A call as a script's arguments, and the script's reply as decisions.

use std::sync::Arc;

use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3::types::PyBytes;
use smallvec::SmallVec;

use super::call::Call;
use super::decision::Decision;
use super::hooks::StoreUnavailable;
use super::leases::{self, Account};
use crate::algorithm::lua::{Request, Terms, VERDICT_BYTES, read_verdict};
use crate::algorithm::{Ask, FOREVER, Op};
use crate::engine::Claim;
use crate::engine::leases::News;
use crate::store::{Clock, process};

#[pyclass(frozen, module = "tidegate._native")]
pub struct Message {
    envelope: Arc<Envelope>,
    /// Each part's argument to the script.
    #[pyo3(get)]
    terms: Vec<Py<PyBytes>>,
}

/// The news of a call's leases, which goes back to the book unless it is delivered.
pub struct Envelope {
    call: Py<Call>,
    /// Each with the index of its part.
    news: Mutex<Vec<(usize, News)>>,
    generation: u64,
}

impl Drop for Envelope {
    fn drop(&mut self) {
        if !self.news.get_mut().is_empty() {
            Python::try_attach(|py| self.undelivered(py, true, true));
        }
    }
}

impl Envelope {
    pub fn undelivered(&self, py: Python<'_>, maybe_sent: bool, is_urgent: bool) -> PyResult<()> {
        for (_, account, news) in self.take_news(py) {
            let doubt_until = maybe_sent.then(|| Clock::System.exact_now() + account.terms.2);
            account.change(None, |holding, _| holding.undelivered(&news, doubt_until))?;
            is_urgent.then(leases::hurry);
        }
        Ok(())
    }

    fn take_news<'a>(&'a self, py: Python<'a>) -> impl Iterator<Item = (usize, Account<'a>, News)> {
        let news = std::mem::take(&mut *self.news.lock());
        let is_own = self.generation == process::generation();
        news.into_iter().filter_map(move |(at, news)| {
            let account = Account::of(py, self.call.get().parts[at].get());
            Some((at, account.filter(|_| is_own)?, news))
        })
    }
}

#[pymethods]
impl Message {
    /// `skew` is how far the store's clock is ahead of this host's.
    #[new]
    #[pyo3(signature = (call, renews=false, skew=0, /))]
    fn new(py: Python<'_>, call: Py<Call>, renews: bool, skew: i64) -> PyResult<Self> {
        let (asked, mut all_news, mut all_terms) = (call.get(), Vec::new(), Vec::new());
        for (at, part) in asked.parts.iter().map(Py::get).enumerate() {
            let budget = part.claim(py).budget;
            let (policy, cost) = match asked.op {
                Op::Peek | Op::Take | Op::Charge => budget.as_asked(part.cost),
                _ => (budget.policy, part.cost),
            };
            let policy = asked.errand.as_ref().map_or(policy, |it| it.policy(policy));
            let (store_time, token) = match budget.clock {
                Clock::System => (0, 0),
                Clock::Calendar => (
                    budget.clock.now().saturating_add_signed(skew),
                    leases::holder(),
                ),
                Clock::Manual(_) => (budget.clock.now(), leases::holder()),
            };
            let given = match asked.op {
                Op::Revoke => part.receipt,
                Op::Peek | Op::Take if budget.is_lenient() => FOREVER,
                _ => asked.nanos,
            };
            let mut terms = Terms::new(
                &policy,
                Request {
                    op: asked.op,
                    cost,
                    given,
                    store_time,
                    is_manual: matches!(budget.clock, Clock::Manual(_)),
                    is_lenient: budget.is_lenient(),
                    token: token.wrapping_add(asked.serial),
                },
            );
            if let Some(errand) = &asked.errand {
                errand.add_to(&mut terms);
            }
            if let Some(account) = Account::of(py, part) {
                let wanted = part.cost * u64::from(asked.takes());
                let written = account.change(Some(asked), |holding, signer| {
                    let news = holding.write(leases::new_lease(signer, wanted), renews);
                    (news, holding.has_news())
                })?;
                if let Some((news, has_more)) = written {
                    terms
                        .number(account.terms.1 / 1_000_000)
                        .bytes
                        .extend(news.records());
                    all_news.push((at, news));
                    (has_more && !renews).then(leases::hurry);
                }
            }
            all_terms.push(PyBytes::new(py, &terms.bytes).unbind());
        }
        let has_news = !all_news.is_empty();
        let envelope = Arc::new(Envelope {
            call,
            news: Mutex::new(all_news),
            generation: process::generation(),
        });
        if has_news {
            let sent = &mut envelope.call.get().custody.lock().sent;
            sent.retain(|earlier| earlier.strong_count() > 0);
            sent.push(Arc::downgrade(&envelope));
        }
        let terms = all_terms;
        Ok(Self { envelope, terms })
    }

    /// The number of each part's Lua twin.
    #[getter]
    fn twins<'py>(&self, py: Python<'py>) -> Bound<'py, PyBytes> {
        let numbers = self
            .envelope
            .call
            .get()
            .policies()
            .map(|it| it.traits().lua.1);
        PyBytes::new(py, &numbers.collect::<SmallVec<u8, 16>>())
    }

    /// A reply is a verdict for each part, and then a purchase's ledger or the leases that a reset
    /// has taken away.
    #[pyo3(signature = (reply, /))]
    fn delivered(&self, py: Python<'_>, reply: &[u8]) -> PyResult<Vec<Decision>> {
        let (call, mut chunks) = (self.envelope.call.get(), reply.chunks(VERDICT_BYTES));
        let claims = call.claims(py);
        let verdicts = claims.iter().map(|&Claim { budget, cost, .. }| {
            let (spend, longest_turn) = (call.takes(), call.nanos);
            let verdict = read_verdict(&budget.policy, chunks.next()?)?;
            Some(budget.soften(
                verdict,
                Ask {
                    cost,
                    spend,
                    longest_turn,
                },
            ))
        });
        let mut verdicts: SmallVec<_, 4> = (verdicts.collect::<Option<_>>())
            .ok_or_else(|| StoreUnavailable::new_err("the store's reply is not a verdict"))?;
        let is_granted = verdicts.iter().all(|it| it.allowed());
        let rest = &reply[verdicts.len() * VERDICT_BYTES..];
        if let Some(errand) = &call.errand {
            errand.answered(&claims[0], &verdicts[0], rest);
        }
        for (at, account, news) in self.envelope.take_news(py) {
            let grant = news.grant.filter(|_| is_granted);
            let grant = grant.map(|lease| (lease, account.count_on_stand_in()));
            let has_news = account.change(None, |holding, _| {
                grant.inspect(|(lease, stands_in)| holding.add(*lease, *stands_in));
                let had_news = holding.has_news();
                holding.delivered(&news, rest);
                holding.has_news() && !had_news
            })?;
            (has_news == Some(true)).then(leases::hurry);
            verdicts[at].receipt = leases::holder();
            if grant.is_some() {
                call.keep_in_custody(py, at, verdicts[at].receipt);
            }
        }
        Ok(Call::decisions(&claims, verdicts))
    }

    #[pyo3(signature = (maybe_sent, is_urgent, /))]
    fn undelivered(&self, py: Python<'_>, maybe_sent: bool, is_urgent: bool) -> PyResult<()> {
        self.envelope.undelivered(py, maybe_sent, is_urgent)
    }
}
