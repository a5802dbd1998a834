//! The two calls from the native module into the Python package, and its use of the standard
//! library.
//!
//! Nothing here waits for a lazy value with the GIL released: a `fork` then would hang the child.

use std::sync::OnceLock;

use pyo3::exceptions::{PyException, PyRuntimeError};
use pyo3::prelude::*;

use super::raw::{call, call_method};
use crate::store::Unavailable;
use crate::store::host::{self, Host};

pyo3::create_exception!(
    tidegate,
    StoreUnavailable,
    PyException,
    "The store that holds a limit could not be used."
);

impl From<Unavailable> for PyErr {
    fn from(why: Unavailable) -> Self {
        StoreUnavailable::new_err(format!("cannot change this limit now: {why}"))
    }
}

struct Hooks {
    bind: Py<PyAny>,
    slow_path: Py<PyAny>,
}

static HOOKS: OnceLock<Hooks> = OnceLock::new();

/// The first to be installed stay.
#[pyfunction]
#[pyo3(signature = (*, bind, slow_path))]
pub fn install_hooks(bind: Py<PyAny>, slow_path: Py<PyAny>) {
    _ = HOOKS.set(Hooks { bind, slow_path });
}

fn hooks() -> PyResult<&'static Hooks> {
    (HOOKS.get()).ok_or_else(|| PyRuntimeError::new_err("the tidegate package is not imported"))
}

/// Returns the limiter's `Binding`.
pub fn bind<'py>(limiter: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
    call(hooks()?.bind.bind(limiter.py()), (limiter,))
}

#[derive(Clone, Copy, PartialEq)]
pub enum Caller {
    Blocks,
    Awaits,
}

/// Hands over a `Grant` to fill, or `Call`s to make. One that awaits gets a coroutine.
pub fn slow_path<'py>(work: &Bound<'py, PyAny>, caller: Caller) -> PyResult<Bound<'py, PyAny>> {
    let hook = hooks()?.slow_path.bind(work.py());
    call(hook, (work, caller == Caller::Blocks))
}

/// Something in a module of the standard library, or None if that has not been imported.
pub fn if_loaded<'py>(py: Python<'py>, module: &str, name: &str) -> Option<Bound<'py, PyAny>> {
    let modules = super::raw::loaded_modules(py);
    modules.get_item(module).ok()?.getattr(name).ok()
}

pub fn warn(py: Python<'_>, message: &str) {
    let log = || {
        let import = if_loaded(py, "builtins", "__import__")
            .ok_or_else(|| PyRuntimeError::new_err("the interpreter is ending"))?;
        let logger = call_method(&call(&import, ("logging",))?, "getLogger", ("tidegate",))?;
        call_method(&logger, "warning", ("%s", message))
    };
    if let Err(error) = log() {
        error.write_unraisable(py, None);
    }
}

pub fn host_the_store() {
    host::install(Host {
        block: |wait| Python::try_attach(|py| py.detach(&mut *wait)).unwrap_or_else(wait),
        warn: |message| _ = Python::try_attach(|py| warn(py, message)),
    });
}

/// Makes the lazy values of PyO3's own that a decision could otherwise be the first to need.
pub fn warm_up(py: Python<'_>) -> PyResult<()> {
    py.get_type::<pyo3::panic::PanicException>();
    py.get_type::<super::awaitable::Done>();
    let large = i128::MIN.into_pyobject(py)?;
    large.extract::<num_bigint::BigInt>().map(drop)
}
