//! Conversions for `engine::stored`.

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyBytes;
use smallvec::SmallVec;

use super::call::Call;
use super::decision::Decision;
use super::demand::Verdicts;
use crate::algorithm::{KEPT_NANOS, Op, Verdict};
use crate::engine::State;
use crate::store::Clock;

pyo3::create_exception!(tidegate._native, MalformedState, PyValueError);

/// A part's index, its new state, and the Unix time in seconds from which that may be deleted.
type Write = (usize, Vec<u8>, u64);

/// Carries out a call on its parts' states: on all of them, or for a refusal on none.
#[pyfunction]
#[pyo3(signature = (call, states, /))]
pub fn step(
    py: Python<'_>,
    call: &Call,
    states: Vec<Bound<'_, PyAny>>,
) -> PyResult<(Vec<Decision>, Vec<Write>)> {
    let before = states
        .iter()
        .map(|it| State::read(it.cast::<PyBytes>().ok()?.as_bytes()))
        .collect::<Option<SmallVec<_, 2>>>();
    let before = before.ok_or_else(|| MalformedState::new_err("a key's state is malformed"))?;
    let claims = call.claims(py);
    let run = |op| {
        let mut after = before.clone();
        let each = claims.iter().zip(&call.parts).zip(&mut after);
        let given = |receipt| {
            if op == Op::Revoke {
                receipt
            } else {
                call.nanos
            }
        };
        let verdicts: Verdicts = each
            .map(|((claim, part), state)| claim.step(op, given(part.get().receipt), state))
            .collect();
        (verdicts, after)
    };
    let (mut verdicts, after) = run(call.op);
    if call.op == Op::Peek || !verdicts.iter().all(Verdict::allowed) {
        // The parts that fitted were not spent on after all. One that refused stays refused.
        let looks =
            (verdicts.iter().any(Verdict::allowed) && call.takes()).then(|| run(Op::Peek).0);
        let pairs = verdicts.iter_mut().zip(looks.into_iter().flatten());
        pairs
            .filter(|(it, _)| it.allowed())
            .for_each(|(it, look)| *it = look);
        return Ok((Call::decisions(&claims, verdicts), Vec::new()));
    }
    let write = |at: usize| {
        let (clock, state) = (claims[at].lasting_clock(), &after[at]);
        let is_kept =
            matches!(clock, Clock::Manual(_)) || claims[at].budget.policy.traits().must_last;
        let rest = state.ends_at().saturating_sub(clock.now()) + KEPT_NANOS * u64::from(is_kept);
        (
            at,
            state.bytes(),
            (Clock::Calendar.now() + rest) / 1_000_000_000 + 1,
        )
    };
    let writes = (0..claims.len())
        .filter(|at| before[*at] != after[*at])
        .map(write)
        .collect();
    Ok((Call::decisions(&claims, verdicts), writes))
}
