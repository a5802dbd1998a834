//! Takes a third off the cost of a call by shortening the way from the interpreter to it.
//!
//! CPython calls a native method directly only on an instance of the very class that owns the
//! method, so each limiter class gets its own copy of the hot ones. And the two commonest calls
//! have their arguments read without PyO3's general handling.

use std::ffi::CStr;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::null_mut;
use std::sync::OnceLock;

use pyo3::exceptions::PyTypeError;
use pyo3::ffi;
use pyo3::panic::PanicException;
use pyo3::prelude::*;
use pyo3::types::PyType;

use crate::python::arguments::Patience;
use crate::python::limiter::{self, Core};

const HOT_METHODS: [&CStr; 8] = [
    c"try_acquire",
    c"hit",
    c"acquire",
    c"release",
    c"hold",
    c"_hold_for",
    c"_begin_asking",
    c"_begin_acquire",
];
const FASTCALL: i32 = ffi::METH_FASTCALL | ffi::METH_KEYWORDS;

/// PyO3's own `try_acquire`.
static GENERAL: OnceLock<ffi::PyCFunctionFastWithKeywords> = OnceLock::new();

/// Gives a subclass of `Core` that overrides none of the hot methods its own copies of them.
#[pyfunction]
#[pyo3(signature = (cls, /))]
pub fn own_hot_methods<'py>(cls: Bound<'py, PyType>) -> PyResult<Bound<'py, PyType>> {
    let py = cls.py();
    if !cls.is_subclass_of::<Core>()? {
        return Err(PyTypeError::new_err("the class is not a limiter"));
    }
    let sample = Bound::new(py, Core::of(Default::default()))?;
    for name in HOT_METHODS {
        let text = name.to_string_lossy();
        let method = sample.getattr(&*text)?;
        let (signature, doc) = (
            method.getattr("__text_signature__")?,
            method.getattr("__doc__")?,
        );
        let doc = std::ffi::CString::new(format!(
            "{text}{signature}\n--\n\n{}",
            doc.extract::<&str>().unwrap_or("")
        ))?;
        // SAFETY: `method` is a bound native method, and its flags say which kind of pointer it
        // has. The definition is never freed, and `cls` is a `Core`, as the function expects.
        let descriptor = unsafe {
            let mut function = ffi::PyMethodDefPointer::zeroed();
            function.PyCFunction =
                ffi::PyCFunction_GetFunction(method.as_ptr()).ok_or_else(|| PyErr::fetch(py))?;
            let flags = ffi::PyCFunction_GetFlags(method.as_ptr());
            if name == c"_begin_acquire" && flags == FASTCALL {
                function.PyCFunctionFastWithKeywords = begin_acquire;
            } else if name == c"try_acquire" && flags == FASTCALL {
                _ = GENERAL.set(function.PyCFunctionFastWithKeywords);
                function.PyCFunctionFastWithKeywords = try_acquire;
            }
            let definition = Box::leak(Box::new(ffi::PyMethodDef {
                ml_name: name.as_ptr(),
                ml_meth: function,
                ml_flags: flags,
                ml_doc: doc.into_raw(),
            }));
            Bound::from_owned_ptr_or_err(py, ffi::PyDescr_NewMethod(cls.as_type_ptr(), definition))?
        };
        cls.setattr(&*text, descriptor)?;
    }
    Ok(cls)
}

/// A method's result as CPython takes it. A panic becomes an error.
#[inline(always)]
fn answer<'py>(
    py: Python<'py>,
    body: impl FnOnce() -> PyResult<*mut ffi::PyObject>,
) -> *mut ffi::PyObject {
    let panicked = |_| Err(PanicException::new_err("tidegate panicked in a decision"));
    let result = catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(panicked);
    result.unwrap_or_else(|error| {
        error.restore(py);
        null_mut()
    })
}

unsafe extern "C" fn try_acquire(
    this: *mut ffi::PyObject,
    arguments: *const *mut ffi::PyObject,
    count: ffi::Py_ssize_t,
    keywords: *mut ffi::PyObject,
) -> *mut ffi::PyObject {
    // SAFETY: CPython calls this attached, with a `Core` and `count` live arguments.
    unsafe {
        if !keywords.is_null() || count > 1 {
            let general = GENERAL.get();
            return general.map_or(null_mut(), |general| {
                general(this, arguments, count, keywords)
            });
        }
        let py = Python::assume_attached();
        let limiter = Borrowed::from_ptr(py, this).cast_unchecked::<Core>();
        let key = (count == 1).then(|| Borrowed::from_ptr(py, *arguments));
        answer(py, || {
            let allowed = limiter::try_acquire(&limiter, key.as_deref(), None)?;
            Ok(ffi::PyBool_FromLong(allowed.into()))
        })
    }
}

unsafe extern "C" fn begin_acquire(
    this: *mut ffi::PyObject,
    arguments: *const *mut ffi::PyObject,
    count: ffi::Py_ssize_t,
    _keywords: *mut ffi::PyObject,
) -> *mut ffi::PyObject {
    // SAFETY: as in `try_acquire`.
    unsafe {
        let py = Python::assume_attached();
        let limiter = Borrowed::from_ptr(py, this).cast_unchecked::<Core>();
        answer(py, || {
            if count != 3 {
                return Err(PyTypeError::new_err("expected a key, a cost and a timeout"));
            }
            let [key, cost, timeout] =
                [0, 1, 2].map(|at| Borrowed::from_ptr(py, *arguments.add(at)));
            let given = |value: &&Bound<'_, PyAny>| !value.is_none();
            let patience = Patience::of(Some(&*timeout).filter(given))?;
            let key = Some(&*key).filter(given);
            let unmet = limiter::begin_acquire(&limiter, (key, Some(&cost)), patience)?;
            Ok(unmet.map_or_else(|| py.None().into_ptr(), Bound::into_ptr))
        })
    }
}
