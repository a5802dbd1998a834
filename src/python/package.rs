//! Calls from the native module into the Python package around it.

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

use crate::store::Unavailable;
use crate::store::host::{self, Host};

pyo3::import_exception!(tidegate._errors, StoreUnavailable);

impl From<Unavailable> for PyErr {
    fn from(why: Unavailable) -> Self {
        StoreUnavailable::new_err(format!("cannot change this limit now: {why}"))
    }
}

/// Something in a Python module, imported on first use.
pub struct Import {
    module: &'static str,
    name: &'static str,
    found: PyOnceLock<Py<PyAny>>,
}

impl Import {
    pub const fn new(module: &'static str, name: &'static str) -> Self {
        Self {
            module,
            name,
            found: PyOnceLock::new(),
        }
    }

    pub fn get<'py>(&self, py: Python<'py>) -> PyResult<&Bound<'py, PyAny>> {
        self.found.import(py, self.module, self.name)
    }
}

pub fn host_the_store() {
    static WARN: Import = Import::new("tidegate._log", "warn");
    host::install(Host {
        block: |wait| Python::try_attach(|py| py.detach(&mut *wait)).unwrap_or_else(wait),
        warn: |message| {
            Python::try_attach(|py| {
                if let Err(error) = WARN.get(py).and_then(|warn| warn.call1((message,))) {
                    error.write_unraisable(py, None);
                }
            });
        },
    });
}
