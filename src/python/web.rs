//! Conversions for `crate::web`.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use ipnet::IpNet;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyString;

use super::hooks::warn;
use crate::web::address::{self, Proxies};
use crate::web::paths::Pattern;

type Text<'a, 'py> = &'a Bound<'py, PyString>;

#[pyclass(frozen, module = "tidegate._native")]
pub struct Networks(pub Vec<IpNet>);

#[pymethods]
impl Networks {
    /// `expected` starts the error for a text that is no network.
    #[new]
    fn new(texts: Vec<String>, expected: &str) -> PyResult<Self> {
        let read = |text: &String| {
            address::parse_network(text)
                .ok_or_else(|| PyValueError::new_err(format!("{expected}, not '{text}'")))
        };
        texts.iter().map(read).collect::<PyResult<_>>().map(Self)
    }
}

#[pyclass(frozen, name = "Proxies", module = "tidegate._native")]
pub struct PyProxies {
    pub trusted: Proxies,
    /// Each hint is logged once. A setting that the user has made needs none about the header.
    hinted_at_header: AtomicBool,
    hinted_at_socket: AtomicBool,
}

fn hint(py: Python<'_>, given: &AtomicBool, message: &str) {
    if !given.swap(true, Relaxed) {
        warn(py, message);
    }
}

#[pymethods]
impl PyProxies {
    /// With no arguments, for a user who has said nothing.
    #[new]
    #[pyo3(signature = (*, hops=None, networks=None, unix=false))]
    fn new(hops: Option<usize>, networks: Option<&Networks>, unix: bool) -> Self {
        Self {
            hinted_at_header: (hops.is_some() || networks.is_some()).into(),
            hinted_at_socket: false.into(),
            trusted: Proxies {
                hops: hops.unwrap_or(0),
                networks: networks.map(|it| it.0.clone()).unwrap_or_default(),
                unix,
            },
        }
    }

    #[pyo3(signature = (peer, /))]
    fn trusts(&self, peer: &str) -> bool {
        self.trusted.hops > 0 || self.trusted.trust(peer)
    }

    /// A request's client as limits count it. `prefixes` are for IPv4 and IPv6.
    #[pyo3(signature = (prefixes, header, peer, forwarded, /))]
    pub fn client_key<'py>(
        &self,
        prefixes: (u8, u8),
        header: &str,
        peer: &Bound<'py, PyString>,
        forwarded: &str,
    ) -> Bound<'py, PyString> {
        let (py, host) = (peer.py(), peer.to_string_lossy());
        // A peer that the header itself names was put there by the server, which has dealt with it.
        if !forwarded.is_empty()
            && !self.hinted_at_header.load(Relaxed)
            && address::parse(&host).is_some_and(address::is_private)
            && forwarded.split(',').all(|hop| hop.trim() != host)
        {
            let message = "a private peer named its client in a header, which is ignored, so all \
                           clients behind it share one budget. If it is your proxy, set \
                           trusted_proxies";
            hint(py, &self.hinted_at_header, message);
        }
        let client = self.trusted.client(&host, (header, forwarded));
        if client.is_empty() {
            let message = "a request has no client address, as on a unix socket, so all such \
                           requests share one budget. Behind a proxy, set trusted_proxies=\"unix\"";
            hint(py, &self.hinted_at_socket, message);
        }
        match address::key_of(client, prefixes) {
            None if client == host => peer.clone(),
            key => PyString::new(py, key.as_deref().unwrap_or(client)),
        }
    }
}

#[pyclass(frozen, module = "tidegate._native")]
pub struct Paths(Vec<(Pattern, Py<PyString>)>);

#[pymethods]
impl Paths {
    /// `option` is what errors call the patterns.
    #[new]
    fn new(py: Python<'_>, option: &str, patterns: Vec<String>) -> PyResult<Self> {
        let read = |text: &str| match Pattern::new(text) {
            Ok(pattern) => Ok((pattern, PyString::new(py, text).unbind())),
            Err(why) => Err(PyValueError::new_err(format!("{option}: {why}"))),
        };
        let patterns = patterns.iter().map(|text| read(text.trim()));
        patterns.collect::<PyResult<_>>().map(Self)
    }

    /// The first pattern that matches.
    #[pyo3(signature = (path, /))]
    fn find(&self, path: Text) -> Option<&Py<PyString>> {
        self.first_for(&path.to_string_lossy())
    }
}

impl Paths {
    pub fn first_for(&self, path: &str) -> Option<&Py<PyString>> {
        let found = self.0.iter().find(|(pattern, _)| pattern.matches(path));
        found.map(|(_, text)| text)
    }
}
