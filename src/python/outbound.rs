//! A paced client's request, from its grant to its answer.

use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyList, PyString};

use super::arguments::{Given, Patience};
use super::call::{Call, Part, Parts};
use super::demand::{Demand, Demands};
use super::grant::Grant;
use super::limiter::Core;
use super::waiting::announce;
use crate::algorithm::{Answer, Fate, Op, Policy};
use crate::engine::arrival::{Allowance, margin, tolerance};
use crate::store::Clock;
use crate::web::hints::{Fields, Hints};

/// What one of a lane's members counts.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    /// The user's `cost`.
    Cost,
    Requests,
    Tokens,
}

/// A limiter for a client: the user's members, and then those that follow the server's answers.
#[pyclass(frozen, module = "tidegate._native")]
pub struct Lane {
    /// Has the first members, which `key` and `cost` are spread over.
    given: Py<Core>,
    #[pyo3(get)]
    whole: Py<Core>,
    roles: Vec<Role>,
    patience: Patience,
    longest_pause: f64,
    /// A spend of tokens must stay where it is until it is settled, so none is moved to its answer.
    always_leaves_margin: bool,
    arrivals: Mutex<Arrivals>,
}

/// It belongs to the process.
struct Arrivals {
    allowances: Vec<Allowance>,
    /// Whether the last answer came too late for every ceiling to count from it.
    are_slow: bool,
    mention_tokens: bool,
}

#[pymethods]
impl Lane {
    /// `counts_tokens` has a flag for each member of `whole`.
    #[new]
    fn new(
        given: Py<Core>,
        whole: Py<Core>,
        counts_tokens: Vec<bool>,
        patience: &Patience,
        longest_pause: f64,
    ) -> Self {
        let role = |(at, counts_tokens): (usize, &bool)| match counts_tokens {
            true => Role::Tokens,
            false if at < given.get().members.len() => Role::Cost,
            false => Role::Requests,
        };
        let roles: Vec<_> = counts_tokens.iter().enumerate().map(role).collect();
        let always_leaves_margin = (roles.iter().zip(&whole.get().members))
            .any(|(role, it)| *role == Role::Tokens && it.traits.is_ceiling);
        let arrivals = Arrivals {
            allowances: vec![Allowance::default(); roles.len()],
            are_slow: false,
            mention_tokens: false,
        };
        Self {
            given,
            whole,
            roles,
            patience: *patience,
            longest_pause,
            always_leaves_margin,
            arrivals: Mutex::new(arrivals),
        }
    }

    /// Whether an answer has had a quota of tokens in its headers.
    #[getter]
    fn has_heard_of_tokens(&self) -> bool {
        self.arrivals.lock().mention_tokens
    }

    #[pyo3(signature = (key, cost, tokens, /))]
    fn trip(this: &Bound<'_, Self>, key: Given, cost: Given, tokens: u64) -> PyResult<Trip> {
        let lane = this.get();
        let mut demands = Demands::new(Op::Take, &lane.given.get().members, key.get(), cost.get())?;
        let is_free = demands.0.iter().all(|it| it.cost == 0);
        for (member, role) in lane.roles.iter().enumerate().skip(demands.0.len()) {
            let cost = if *role == Role::Tokens {
                tokens
            } else {
                u64::from(!is_free)
            };
            let key = demands.0[0].key.clone();
            demands.0.push(Demand { member, key, cost });
        }
        Ok(Trip {
            grant: Grant::of(lane.whole.bind(this.py()), demands, lane.patience, None)?.unbind(),
            lane: this.clone().unbind(),
            is_free: is_free && tokens == 0,
            granted: Mutex::default(),
        })
    }
}

#[pyclass(frozen, module = "tidegate._native")]
pub struct Trip {
    lane: Py<Lane>,
    #[pyo3(get)]
    grant: Py<Grant>,
    /// It costs nothing, so that no pause holds it back.
    #[pyo3(get)]
    is_free: bool,
    /// When, on the limiter's clock. None once the answer has been heeded.
    granted: Mutex<Option<u64>>,
}

/// How long the server says to stay away, what is left of that to pause the key for, and the calls
/// that must go to a remote store.
type Advice = (Option<f64>, f64, Vec<Call>);

fn with_bytes<R>(text: &Bound<'_, PyAny>, read: impl FnOnce(&[u8]) -> R) -> PyResult<R> {
    Ok(match text.is_instance_of::<PyBytes>() {
        true => read(text.cast::<PyBytes>()?.as_bytes()),
        false => read(text.cast::<PyString>()?.to_string_lossy().as_bytes()),
    })
}

fn hints_in(status: u16, headers: &Bound<'_, PyAny>, now: impl Fn() -> f64) -> PyResult<Hints> {
    let mut fields = Fields::default();
    for pair in headers.try_iter()? {
        let (name, value): (Bound<'_, PyAny>, Bound<'_, PyAny>) = pair?.extract()?;
        with_bytes(&name, |name| match Fields::is_hint(name) {
            true => with_bytes(&value, |value| fields.add(name, value)),
            false => Ok(()),
        })??;
    }
    Ok(fields.hints(status, now))
}

type Figures = Option<(f64, f64)>;

/// The pause, and what is left and the reset of the quotas of requests and of tokens.
#[pyfunction]
#[pyo3(signature = (status, headers, now, /))]
pub fn read_hints(
    status: u16,
    headers: &Bound<'_, PyAny>,
    now: f64,
) -> PyResult<(Option<f64>, Figures, Figures)> {
    let hints = hints_in(status, headers, || now)?;
    let [requests, tokens] =
        [hints.requests, hints.tokens].map(|it| it.map(|it| (it.left, it.reset)));
    Ok((hints.pause, requests, tokens))
}

impl Trip {
    fn now(&self, py: Python<'_>) -> PyResult<u64> {
        let (binding, _) = self.grant.get().receipts(py)?;
        let clock = &binding.get().budget(self.lane.get().roles.len() - 1).clock;
        Ok(clock.now())
    }

    /// A part with its receipt for each member that `chosen` picks, and the call that has them.
    fn call_on(
        &self,
        py: Python<'_>,
        op: Op,
        chosen: impl Fn(Role, &Policy) -> bool,
    ) -> PyResult<Option<Call>> {
        let (binding, receipts) = self.grant.get().receipts(py)?;
        let demands = self.grant.get().demands().iter().filter(|it| {
            let policy = &binding.get().budget(it.member).policy;
            let role = self.lane.get().roles[it.member];
            it.cost > 0 && !policy.traits().holds_permits && chosen(role, policy)
        });
        let parts = demands.map(|it| it.part(py, binding.get(), it.cost, receipts[it.member]));
        let parts: Parts = parts.collect::<PyResult<_>>()?;
        Ok((!parts.is_empty()).then(|| Call::new(py, &binding, op, parts, 0)))
    }
}

#[pymethods]
impl Trip {
    /// As `Grant._try`. If that leaves it unmet, `stamp` must follow the wait.
    fn begin<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        let unmet = Grant::_try(self.grant.bind(py))?;
        if unmet.is_none() {
            self.stamp(py)?;
        }
        Ok(unmet)
    }

    fn stamp(&self, py: Python<'_>) -> PyResult<()> {
        *self.granted.lock() = Some(self.now(py)?);
        Ok(())
    }

    /// How long a request that has waited for a ceiling should wait further, in seconds.
    fn margin(&self, py: Python<'_>) -> PyResult<f64> {
        let (lane, (binding, _)) = (self.lane.get(), self.grant.get().receipts(py)?);
        let is_due = lane.always_leaves_margin || lane.arrivals.lock().are_slow;
        let budgets = binding.get().budgets.iter().map(|it| &it.get().local);
        let ceilings =
            budgets.filter(|it| it.policy.traits().is_ceiling && matches!(it.clock, Clock::System));
        let margins = ceilings.filter(|_| is_due).map(|it| margin(&it.policy));
        Ok(margins.reduce(f64::min).unwrap_or(0.0))
    }

    /// The `REVOKE` of the spends that were made too long ago to stand for now, if there are any.
    fn stale(&self, py: Python<'_>) -> PyResult<Option<Call>> {
        let granted = *self.granted.lock();
        let now = self.now(py)?;
        let age = now.saturating_sub(granted.unwrap_or(now));
        self.call_on(py, Op::Revoke, |_, policy| age > tolerance(policy))
    }

    /// Takes over the spends of a `TAKE` of those parts.
    #[pyo3(signature = (call, decisions, /))]
    fn renew(&self, call: &Call, decisions: &Bound<'_, PyList>) -> PyResult<()> {
        self.grant.get().renew(call, decisions)?;
        self.stamp(decisions.py())
    }

    /// The `REVOKE` of the spends that `stale` left out, for a request that will not be sent.
    #[pyo3(signature = (stale, /))]
    fn withdraw(&self, py: Python<'_>, stale: &Call) -> PyResult<Option<Call>> {
        *self.granted.lock() = None;
        let Some(all) = self.call_on(py, Op::Revoke, |_, _| true)? else {
            return Ok(None);
        };
        let is_left =
            |it: &&Py<Part>| !(stale.parts.iter()).any(|own| own.get().budget.is(&it.get().budget));
        let parts: Parts = all
            .parts
            .iter()
            .filter(is_left)
            .map(|it| it.clone_ref(py))
            .collect();
        Ok((!parts.is_empty()).then(|| Call::new(py, &all.binding, Op::Revoke, parts, 0)))
    }

    /// A `CHARGE` of the user's `cost`, or with `tokens` of the estimate. Its parts have receipts.
    fn charge(&self, py: Python<'_>, tokens: bool) -> PyResult<Option<Call>> {
        let wanted = if tokens { Role::Tokens } else { Role::Cost };
        self.call_on(py, Op::Charge, |role, policy| {
            role == wanted && !policy.traits().is_learnt
        })
    }

    /// Brings the limits in line with an answer, once. A `status` of 0 is no answer. Returns None
    /// if there is no more to do.
    #[pyo3(signature = (status, headers, /))]
    fn heed(&self, status: u16, headers: &Bound<'_, PyAny>) -> PyResult<Option<Advice>> {
        let (py, lane) = (headers.py(), self.lane.get());
        let Some(granted) = self.granted.lock().take() else {
            return Ok(None);
        };
        let hints = hints_in(status, headers, || Clock::Calendar.now() as f64 / 1e9)?;
        let fate = match status {
            429 => Fate::Refused,
            403 if hints.pause.is_some() => Fate::Refused,
            0 | 500.. => Fate::Failed,
            _ => Fate::Served,
        };
        let (binding, receipts) = self.grant.get().receipts(py)?;
        let (mut pause, mut remote) = (hints.pause.unwrap_or(0.0), Parts::new());
        let mut is_slow = false;
        for demand in self.grant.get().demands() {
            let (claim, receipt) = (demand.claim(binding.get()), receipts[demand.member]);
            let (budget, role) = (claim.budget, lane.roles[demand.member]);
            if budget.policy.traits().is_learnt {
                let reading = [hints.requests, hints.tokens][usize::from(role == Role::Tokens)];
                let is_heeded = lane.longest_pause > 0.0;
                let answer = Answer {
                    fate: if is_heeded { fate } else { Fate::Served },
                    reading: reading.filter(|_| is_heeded),
                    longest_pause: lane.longest_pause,
                };
                budget.learn(claim.hash, (claim.cost, receipt), answer);
                announce(&claim);
                // It knows better, having seen the other readings of this window.
                pause *= f64::from(!(role == Role::Cost && hints.is_pause_in_reading));
            } else if budget.policy.traits().is_ceiling
                && matches!(budget.clock, Clock::System)
                && (role, claim.cost > 0, status > 0) == (Role::Cost, true, true)
                && !lane.always_leaves_margin
            {
                let seconds = budget.clock.now().saturating_sub(granted) as f64 / 1e9;
                let is_moved = (lane.arrivals.lock().allowances[demand.member]).pay(
                    &budget.policy,
                    claim.cost,
                    seconds,
                );
                is_slow |= !is_moved;
                if is_moved && binding.get().budgets[demand.member].get().store.is_some() {
                    remote.push(demand.part(py, binding.get(), claim.cost, receipt)?);
                } else if is_moved && budget.charge(claim.hash, claim.cost).is_ok() {
                    _ = budget.give_back(claim.hash, claim.cost, Some(receipt));
                }
            }
        }
        let mut arrivals = lane.arrivals.lock();
        arrivals.are_slow = is_slow;
        arrivals.mention_tokens |= hints.tokens.is_some();
        drop(arrivals);
        let parts = || remote.iter().map(|it| it.clone_ref(py)).collect();
        let ops = [Op::Charge, Op::Revoke]
            .into_iter()
            .filter(|_| !remote.is_empty());
        let calls: Vec<_> = ops
            .map(|op| Call::new(py, &binding, op, parts(), 0))
            .collect();
        let is_news = hints.pause.is_some() || status == 429 || !calls.is_empty();
        Ok(is_news.then(|| (hints.pause, pause.min(lane.longest_pause), calls)))
    }
}
