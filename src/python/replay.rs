//! Conversions for `crate::replay`.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::io;

use parking_lot::Mutex;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use super::key::TEXT;
use super::labels::label_given;
use super::policy::PyPolicy;
use crate::replay::{Choice, Key, Reader, Skipped, Trial, busy_minutes};
use crate::web::paths::Pattern;

const LISTED_CLIENTS: usize = 20;
const REQUESTS_BETWEEN_SIGNALS: u64 = 1 << 18;

/// Refusals, clients refused, the most refused as (label, refusals, first, last), and a timeline.
type Findings = (u64, usize, Vec<(Vec<u8>, u64, u64, u64)>, Vec<u64>);

fn label(text: &str, is_secret: bool, label: &mut Vec<u8>) {
    label.clear();
    label.push(TEXT);
    label.extend_from_slice(text.as_bytes());
    // A log's reader has all of it before them anyway, so only a likely credential is hidden.
    if is_secret || label.len() > u8::MAX.into() {
        let hidden = label_given(label, |_| true);
        label.clear();
        label.extend_from_slice(&hidden);
    }
}

#[pyclass(frozen, module = "tidegate._native")]
pub struct Replay(Mutex<Reader>);

#[pymethods]
impl Replay {
    #[new]
    fn new(key: &str, paths: Vec<String>, time_format: Option<String>) -> PyResult<Self> {
        let paths = paths.iter().map(|text| Pattern::new(text.trim()));
        let paths = paths
            .collect::<Result<_, _>>()
            .map_err(PyValueError::new_err)?;
        let key = Key::named(key);
        Ok(Self(Mutex::new(Reader::new(
            Choice { key, paths },
            time_format,
            label,
        ))))
    }

    #[pyo3(signature = (data, /))]
    fn feed(&self, data: &[u8]) -> io::Result<()> {
        self.0.lock().feed(data, false)
    }

    fn end_file(&self) -> io::Result<Vec<Skipped>> {
        self.0.lock().end_file()
    }

    /// Requests, lines skipped, requests to other paths, requests with the key, and the first
    /// and last time.
    fn totals(&self) -> (u64, u64, u64, u64, u64, u64) {
        let it = self.0.lock();
        (
            it.requests,
            it.skipped,
            it.other_paths,
            it.keyed,
            it.span.0,
            it.span.1,
        )
    }

    fn busy_minutes(&self) -> io::Result<HashMap<u64, u64>> {
        busy_minutes(&mut self.0.lock().sorter)
    }

    /// Each limit is the policies that a request must all pass.
    #[pyo3(signature = (limits, /))]
    fn run(
        &self,
        py: Python<'_>,
        limits: Vec<Vec<PyRef<'_, PyPolicy>>>,
    ) -> PyResult<Vec<Findings>> {
        let (mut reader, mut requests) = (self.0.lock(), 0_u64);
        let trial = |limit: &Vec<PyRef<'_, PyPolicy>>| {
            Trial::new(
                &limit.iter().map(|it| it.policy).collect::<Vec<_>>(),
                reader.span,
            )
        };
        let mut trials = limits.iter().map(trial).collect::<io::Result<Vec<_>>>()?;
        reader.sorter.each(|time, key| {
            trials.iter_mut().for_each(|trial| trial.put(time, key));
            requests += 1;
            match requests % REQUESTS_BETWEEN_SIGNALS {
                0 => py.check_signals(),
                _ => Ok(()),
            }
        })?;
        let findings = |trial: Trial| {
            let row =
                |(key, (count, first, last)): (Box<[u8]>, _)| (key.into_vec(), count, first, last);
            let mut clients: Vec<_> = trial.refused.into_iter().map(row).collect();
            let count = clients.len();
            clients.sort_unstable_by(|a, b| (Reverse(a.1), &a.0).cmp(&(Reverse(b.1), &b.0)));
            clients.truncate(LISTED_CLIENTS);
            (
                trial.timeline.iter().sum(),
                count,
                clients,
                trial.timeline.into(),
            )
        };
        Ok(trials.into_iter().map(findings).collect())
    }
}
