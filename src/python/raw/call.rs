//! Calls that may run Python code. Every such call goes through here.
//!
//! Before 3.14, a daemon thread that wants the GIL while the interpreter exits is ended by a
//! forced unwind, which aborts the process if it meets a Rust frame. Here the thread is parked
//! for good instead, which is what later versions do themselves.

use pyo3::ffi::{PyObject, PyObject_CallObject};
use pyo3::prelude::*;
use pyo3::types::PyTuple;

type Call = unsafe extern "C" fn(*mut PyObject, *mut PyObject) -> *mut PyObject;
type UnwindingCall = unsafe extern "C-unwind" fn(*mut PyObject, *mut PyObject) -> *mut PyObject;

struct ParkIfDropped;

impl Drop for ParkIfDropped {
    fn drop(&mut self) {
        loop {
            std::thread::park();
        }
    }
}

#[inline(never)]
fn call_with<'py>(
    function: &Bound<'py, PyAny>,
    arguments: &Bound<'py, PyTuple>,
) -> PyResult<Bound<'py, PyAny>> {
    // Hidden from the optimizer, which has been told that this function never unwinds.
    let call = std::hint::black_box(PyObject_CallObject as Call);
    let guard = ParkIfDropped;
    // SAFETY: the two pointer types have one calling convention, both objects are live, and the
    // result is a new reference or null with an exception set.
    unsafe {
        let result =
            std::mem::transmute::<Call, UnwindingCall>(call)(function.as_ptr(), arguments.as_ptr());
        std::mem::forget(guard);
        Bound::from_owned_ptr_or_err(function.py(), result)
    }
}

pub fn call<'py, A>(function: &Bound<'py, PyAny>, arguments: A) -> PyResult<Bound<'py, PyAny>>
where
    A: IntoPyObject<'py, Output = Bound<'py, PyTuple>>,
{
    call_with(
        function,
        &arguments.into_pyobject(function.py()).map_err(Into::into)?,
    )
}

pub fn call_method<'py, A>(
    object: &Bound<'py, PyAny>,
    name: &str,
    arguments: A,
) -> PyResult<Bound<'py, PyAny>>
where
    A: IntoPyObject<'py, Output = Bound<'py, PyTuple>>,
{
    call(&object.getattr(name)?, arguments)
}

/// `sys.modules`, without the import lock that looking up `sys` could wait for.
pub fn loaded_modules(py: Python<'_>) -> Bound<'_, PyAny> {
    // SAFETY: an interpreter always has the dictionary, and lends it.
    unsafe { Bound::from_borrowed_ptr(py, pyo3::ffi::PyImport_GetModuleDict()) }
}
