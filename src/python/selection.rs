//! Which requests a limit covers, by their method, path and client.

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString};
use smallvec::SmallVec;

use super::raw::call;
use super::request::{Data, Reader};
use super::web::{Networks, Paths};
use crate::web::address;

/// One request before any number of limits. Each thing is read when the first of them needs it.
pub struct Visitor<'a, 'py> {
    pub data: Data<'a, 'py>,
    pub framework: Bound<'py, PyAny>,
    pub reader: Bound<'py, Reader>,
    pub method: Bound<'py, PyString>,
    /// Its path, and the same route's other spellings.
    paths: SmallVec<String, 2>,
}

impl<'a, 'py> Visitor<'a, 'py> {
    pub fn new(framework: Bound<'py, PyAny>, data: Data<'a, 'py>) -> PyResult<Self> {
        let reader = (framework.getattr(intern!(data.py(), "reader"))?).cast_into::<Reader>()?;
        Ok(Self {
            method: reader.get().method(data)?,
            data,
            framework,
            reader,
            paths: SmallVec::new(),
        })
    }

    pub fn ask(&self, question: &Bound<'py, PyString>) -> PyResult<Bound<'py, PyAny>> {
        call(&self.framework.getattr(question)?, (self.data,))
    }

    fn read_paths(&mut self) -> PyResult<()> {
        for path in self.ask(intern!(self.data.py(), "spellings"))?.try_iter()? {
            (self.paths).push(path?.cast::<PyString>()?.to_string_lossy().into_owned());
        }
        Ok(())
    }
}

#[pyclass(frozen, module = "tidegate._native")]
pub struct Selection {
    #[pyo3(get)]
    paths: Option<Py<Paths>>,
    pub methods: Option<Vec<String>>,
    free_paths: Option<Py<Paths>>,
    free_networks: Option<Py<Networks>>,
}

impl Selection {
    fn has(&self, method: &str, spellings: &[String]) -> bool {
        let is_in = |paths: &Py<Paths>| {
            spellings
                .iter()
                .any(|it| paths.get().first_for(it).is_some())
        };
        (self.methods.as_ref()).is_none_or(|all| all.iter().any(|it| it == method))
            && self.paths.as_ref().is_none_or(is_in)
            && !self.free_paths.as_ref().is_some_and(is_in)
    }

    pub fn has_route_of(&self, visitor: &mut Visitor) -> PyResult<bool> {
        if visitor.paths.is_empty() && (self.paths.is_some() || self.free_paths.is_some()) {
            visitor.read_paths()?;
        }
        Ok(self.has(&visitor.method.to_string_lossy(), &visitor.paths))
    }

    pub fn frees_client_of<'py>(
        &self,
        visitor: &Visitor<'_, 'py>,
        settings: &Bound<'py, PyAny>,
    ) -> PyResult<bool> {
        let Some(networks) = &self.free_networks else {
            return Ok(false);
        };
        let it = visitor.reader.get().origin(visitor.data, settings)?;
        let peer = it.peer.to_string_lossy();
        let client = (it.proxies.get().trusted).client(&peer, (it.header.to_str()?, &it.forwarded));
        Ok(address::is_within(client, &networks.get().0))
    }
}

#[pymethods]
impl Selection {
    #[new]
    #[pyo3(signature = (paths, methods, free_paths, free_networks, /))]
    fn new(
        paths: Option<Py<Paths>>,
        methods: Option<Vec<String>>,
        free_paths: Option<Py<Paths>>,
        free_networks: Option<Py<Networks>>,
    ) -> Self {
        Self {
            paths,
            methods,
            free_paths,
            free_networks,
        }
    }

    #[pyo3(signature = (method, path, /))]
    fn covers_route(&self, method: &str, path: String) -> bool {
        self.has(method, &[path])
    }

    #[pyo3(signature = (framework, data, settings, /))]
    fn covers<'py>(
        &self,
        framework: Bound<'py, PyAny>,
        data: &Bound<'py, PyDict>,
        settings: &Bound<'py, PyAny>,
    ) -> PyResult<bool> {
        let mut visitor = Visitor::new(framework, data)?;
        Ok(self.has_route_of(&mut visitor)? && !self.frees_client_of(&visitor, settings)?)
    }
}
