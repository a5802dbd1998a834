//! Calls from the native module into the Python package around it.

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

use pyo3::types::PyTuple;

use super::raw::call;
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
        let found = self.found.get_or_try_init(py, || {
            let import = py.import("importlib")?.getattr("import_module")?;
            PyResult::Ok(call(&import, (self.module,))?.getattr(self.name)?.unbind())
        });
        Ok(found?.bind(py))
    }

    /// Whether this is the object's exact type. False until the first `get`, so it imports nothing.
    #[inline]
    pub fn is_type_of(&self, object: &Bound<'_, PyAny>) -> bool {
        self.found
            .get(object.py())
            .is_some_and(|class| class.as_ptr() == object.get_type_ptr().cast())
    }

    pub fn call<'py, A>(&self, py: Python<'py>, arguments: A) -> PyResult<Bound<'py, PyAny>>
    where
        A: IntoPyObject<'py, Output = Bound<'py, PyTuple>>,
    {
        call(self.get(py)?, arguments)
    }
}

pub fn host_the_store() {
    static WARN: Import = Import::new("tidegate._log", "warn");
    host::install(Host {
        block: |wait| Python::try_attach(|py| py.detach(&mut *wait)).unwrap_or_else(wait),
        warn: |message| {
            Python::try_attach(|py| {
                if let Err(error) = WARN.call(py, (message,)) {
                    error.write_unraisable(py, None);
                }
            });
        },
    });
}
