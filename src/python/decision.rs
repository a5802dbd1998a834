//! The result of a call, with its figures.

use std::cmp::Reverse;
use std::time::Duration;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList};

use super::counting::member_bit;
use super::headers;
use super::policy::PyPolicy;
use crate::algorithm::{FOREVER, Outcome, Policy, Verdict};

/// The result of a call. True when allowed. Times are seconds.
#[pyclass(frozen, module = "tidegate")]
#[derive(Clone, Copy)]
pub struct Decision {
    pub verdict: Verdict,
    pub limit: u64,
    /// The time in which the whole limit comes back; `FOREVER` for permits, and 0 if not known.
    pub recovery: u64,
    /// Whether units come back one at a time, at an even pace.
    pub earns_steadily: bool,
    /// Has a bit for each member that refused, or in a dry run would have.
    pub refused_by: u32,
}

type Pickled = (u8, bool, [u64; 6]);

/// Rounded so that waiting this long is always enough.
fn seconds(nanos: u64) -> f64 {
    const EXACT_BELOW: u64 = 1 << 51;
    match nanos {
        ..EXACT_BELOW => nanos as f64 / 1e9,
        FOREVER => f64::INFINITY,
        _ if nanos.is_multiple_of(1_000_000_000) => (nanos / 1_000_000_000) as f64,
        _ => Duration::from_nanos(nanos).as_secs_f64().next_up(),
    }
}

fn nanos(name: &str, time: f64) -> PyResult<u64> {
    if time.is_nan() || time < 0.0 {
        return Err(PyValueError::new_err(format!(
            "{name} must be 0 or more, not {time}"
        )));
    }
    let exact = Duration::try_from_secs_f64(time).map(|exact| exact.as_nanos());
    Ok(u64::try_from(exact.unwrap_or(u128::MAX)).unwrap_or(FOREVER))
}

#[inline(always)]
fn tightness(it: &Verdict) -> impl Ord {
    (
        !it.allowed(),
        !it.is_lenient,
        it.retry,
        Reverse(it.remaining),
        it.reset,
    )
}

fn outcome_of(number: u8) -> PyResult<Outcome> {
    Outcome::numbered(number).ok_or_else(|| PyValueError::new_err("no such outcome"))
}

impl Decision {
    #[inline(always)]
    pub fn new(policy: &Policy, verdict: Verdict) -> Self {
        Self {
            verdict,
            limit: policy.limit(),
            recovery: policy.recovery(),
            earns_steadily: policy.traits().earns_steadily,
            refused_by: u32::from(!verdict.allowed() || verdict.retry > 0),
        }
    }

    /// The longest refusal, or else the least remaining. None if there are no decisions.
    #[inline(always)]
    pub fn tightest(decisions: impl Iterator<Item = Self>) -> Option<Self> {
        let numbered = decisions.enumerate().map(|(member, it)| Self {
            refused_by: member_bit(member) * u32::from(it.refused_by != 0),
            ..it
        });
        numbered.reduce(|first, second| {
            let (a, b) = (first.verdict, second.verdict);
            let mut tighter = if tightness(&b) > tightness(&a) {
                second
            } else {
                first
            };
            let verdict = &mut tighter.verdict;
            verdict.outcome = a.outcome.max(b.outcome);
            verdict.degraded = a.degraded || b.degraded;
            (verdict.delay, verdict.retry) = match verdict.allowed() {
                true => (a.delay.max(b.delay), a.retry.max(b.retry)),
                false => (0, verdict.retry),
            };
            tighter.refused_by = first.refused_by | second.refused_by;
            tighter
        })
    }

    pub fn tightest_in(decisions: &Bound<'_, PyList>) -> PyResult<Self> {
        let each = decisions
            .iter()
            .filter_map(|it| Some(*it.cast::<Self>().ok()?.get()));
        Self::tightest(each).ok_or_else(|| PyValueError::new_err("there are no decisions"))
    }

    pub fn is_tighter_than(&self, other: &Self) -> bool {
        tightness(&self.verdict) > tightness(&other.verdict)
    }

    #[inline(always)]
    pub fn is_rehearsal(&self) -> bool {
        self.allowed() && self.refused_by != 0
    }

    fn public_fields(&self) -> (bool, u64, u64, f64, f64, f64, bool) {
        (
            self.allowed(),
            self.limit,
            self.remaining(),
            self.retry_after(),
            self.reset_after(),
            self.delay(),
            self.degraded(),
        )
    }
}

#[pymethods]
impl Decision {
    #[new]
    #[pyo3(signature = (allowed, limit, remaining, retry_after=0.0, reset_after=0.0, delay=0.0, degraded=false))]
    fn from_fields(
        allowed: bool,
        limit: u64,
        remaining: u64,
        retry_after: f64,
        reset_after: f64,
        delay: f64,
        degraded: bool,
    ) -> PyResult<Self> {
        let verdict = Verdict {
            used: limit.saturating_sub(remaining),
            outcome: if allowed {
                Outcome::Allowed
            } else {
                Outcome::Limited
            },
            degraded,
            is_lenient: false,
            remaining,
            retry: nanos("retry_after", retry_after)?,
            reset: nanos("reset_after", reset_after)?,
            delay: nanos("delay", delay)?,
            receipt: 0,
        };
        Ok(Self {
            verdict,
            limit,
            recovery: 0,
            earns_steadily: false,
            refused_by: u32::from(!verdict.allowed()),
        })
    }

    /// How long the refusals among these are sure to last. `FOREVER` if waiting cannot help.
    #[staticmethod]
    #[pyo3(signature = (decisions, /))]
    fn _known_wait(decisions: Vec<Bound<'_, Self>>) -> u64 {
        let waits = decisions.iter().map(|it| match it.get().verdict {
            Verdict {
                outcome: Outcome::Final,
                ..
            } => FOREVER,
            Verdict {
                outcome: Outcome::Busy | Outcome::Allowed,
                ..
            } => 0,
            Verdict { retry, .. } => retry,
        });
        waits.max().unwrap_or(0)
    }

    /// The refusal of a call that is at least `wait` from its turn, or an unknown time if 0. The
    /// store may have room that is owed to earlier waiters, so its decisions are not enough.
    #[staticmethod]
    #[pyo3(signature = (decisions, wait, /))]
    fn _behind_others(decisions: &Bound<'_, PyList>, wait: u64) -> PyResult<Self> {
        const HINT_NANOS: u64 = 20_000_000;
        let mut tightest = Self::tightest_in(decisions)?;
        let it = &mut tightest.verdict;
        if it.allowed() || wait > it.retry {
            (it.outcome, it.retry) = match wait {
                0 => (Outcome::Busy, HINT_NANOS),
                _ => (Outcome::Limited, wait.min(FOREVER - 1)),
            };
            (it.remaining, it.delay, it.reset) = (0, 0, it.reset.max(it.retry));
            (it.is_lenient, tightest.refused_by) = (false, tightest.refused_by.max(1));
        }
        Ok(tightest)
    }

    /// Whether a timer that is `lateness` late after this refusal loses a noticeable share of the
    /// rate.
    #[pyo3(signature = (policy, lateness, /))]
    fn _suffers_from(&self, policy: &PyPolicy, lateness: u64) -> bool {
        /// Below this, being punctual would keep a core busy.
        const SHORTEST_RECOVERY: u64 = 10_000_000;
        let (policy, verdict) = (&policy.policy, &self.verdict);
        let recovery = policy.least_wait(policy.limit() + 1);
        // A bucket goes on filling until it is full.
        let has_spare = policy.traits().earns_steadily
            && verdict.reset.saturating_sub(verdict.retry) >= lateness;
        !verdict.allowed() && (SHORTEST_RECOVERY..200 * lateness).contains(&recovery) && !has_spare
    }

    /// A leaky bucket's refusal of a full queue or a late turn, as one that time will end.
    fn _as_waitable(&self) -> Self {
        let mut copy = *self;
        if copy.verdict.outcome == Outcome::Final && copy.verdict.retry != FOREVER {
            copy.verdict.outcome = Outcome::Limited;
        }
        copy
    }

    #[pyo3(signature = (receipt, /))]
    fn _as_degraded(&self, receipt: u64) -> Self {
        let mut copy = *self;
        (copy.verdict.degraded, copy.verdict.receipt) = (true, receipt);
        copy
    }

    #[getter]
    fn allowed(&self) -> bool {
        self.verdict.allowed()
    }

    #[getter]
    fn limit(&self) -> u64 {
        self.limit
    }

    #[getter]
    fn remaining(&self) -> u64 {
        self.verdict.remaining
    }

    /// How long until the same call passes: 0 when allowed, infinite if it never can.
    #[getter]
    fn retry_after(&self) -> f64 {
        seconds(self.verdict.retry * u64::from(!self.allowed()))
    }

    /// For one that an operator's dry run let pass: the refusal that it would have been.
    #[getter]
    fn _rehearsed(&self) -> Option<Self> {
        let mut refusal = *self;
        refusal.verdict.outcome = Outcome::Limited;
        self.is_rehearsal().then_some(refusal)
    }

    #[getter]
    fn _is_lenient(&self) -> bool {
        self.verdict.is_lenient
    }

    /// How long until the whole limit is back.
    #[getter]
    fn reset_after(&self) -> f64 {
        seconds(self.verdict.reset)
    }

    /// How long until this call's turn in a leaky bucket.
    #[getter]
    fn delay(&self) -> f64 {
        seconds(self.verdict.delay)
    }

    /// Whether the store could not be reached, so that a fallback decided.
    #[getter]
    fn degraded(&self) -> bool {
        self.verdict.degraded
    }

    #[getter]
    fn _outcome(&self) -> u8 {
        self.verdict.outcome as u8
    }

    #[getter]
    fn _retry_nanos(&self) -> u64 {
        self.verdict.retry
    }

    #[getter]
    fn _delay_nanos(&self) -> u64 {
        self.verdict.delay
    }

    #[getter]
    fn _used(&self) -> u64 {
        self.verdict.used
    }

    #[getter]
    fn _receipt(&self) -> u64 {
        self.verdict.receipt
    }

    /// The HTTP response headers for this decision.
    #[pyo3(signature = (style="x-ratelimit"))]
    fn headers<'py>(&self, py: Python<'py>, style: &str) -> PyResult<Bound<'py, PyDict>> {
        headers::as_dict(py, self, style)
    }

    /// Adds them to a response's pairs, which then have one set of figures. `raw` pairs are bytes.
    #[pyo3(signature = (pairs, status, style, raw, policies, /))]
    fn _add_headers(
        &self,
        pairs: &Bound<'_, PyList>,
        status: u16,
        style: Option<&str>,
        raw: bool,
        policies: Option<Vec<PyRef<'_, PyPolicy>>>,
    ) -> PyResult<()> {
        let quotas = policies.iter().flatten();
        let quotas: Vec<_> = (quotas.map(|it| (it.policy.limit(), it.policy.recovery()))).collect();
        headers::among(pairs, status, self, (style, &quotas), raw)
    }

    fn __bool__(&self) -> bool {
        self.allowed()
    }

    fn __eq__(&self, other: &Self) -> bool {
        self.public_fields() == other.public_fields()
    }

    fn __hash__(&self, py: Python<'_>) -> PyResult<isize> {
        self.public_fields().into_pyobject(py)?.hash()
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> PyResult<(Bound<'py, PyAny>, Pickled)> {
        let Self {
            verdict: v,
            limit,
            recovery,
            ..
        } = *self;
        let figures = [limit, recovery, v.remaining, v.retry, v.reset, v.delay];
        Ok((
            py.get_type::<Self>().getattr("_unpickle")?,
            (v.outcome as u8, v.degraded, figures),
        ))
    }

    #[staticmethod]
    fn _unpickle(outcome: u8, degraded: bool, figures: [u64; 6]) -> PyResult<Self> {
        let ([limit, recovery, remaining, retry, reset, delay], receipt) = (figures, 0);
        let verdict = Verdict {
            outcome: outcome_of(outcome)?,
            degraded,
            is_lenient: false,
            remaining,
            used: limit.saturating_sub(remaining),
            retry,
            reset,
            delay,
            receipt,
        };
        Ok(Self {
            verdict,
            limit,
            recovery,
            earns_steadily: false,
            refused_by: u32::from(!verdict.allowed()),
        })
    }

    fn __repr__(&self) -> String {
        let (allowed, limit, remaining, retry, reset, delay, degraded) = self.public_fields();
        let [allowed, degraded] = [allowed, degraded].map(|yes| if yes { "True" } else { "False" });
        format!(
            "Decision(allowed={allowed}, limit={limit}, remaining={remaining}, \
             retry_after={retry:?}, reset_after={reset:?}, delay={delay:?}, degraded={degraded})"
        )
    }
}
