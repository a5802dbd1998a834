//! Takes a third off the cost of a call by shortening the way from the interpreter to it.
//!
//! CPython calls a native method directly only on an instance of the very class that owns the
//! method, so each limiter class gets its own copy of the hot ones. And the commonest call of all
//! is answered before PyO3's general argument handling.

use std::ffi::CStr;
use std::ptr::null_mut;
use std::sync::OnceLock;

use pyo3::exceptions::PyTypeError;
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::PyType;

use crate::algorithm::{Permits, Policy};
use crate::python::calls::try_here;
use crate::python::limiter::Core;
use crate::python::policy::PyPolicy;

const HOT_METHODS: [&CStr; 8] = [
    c"try_acquire",
    c"hit",
    c"acquire",
    c"release",
    c"hold",
    c"_try_here",
    c"_hit_here",
    c"_acquire_here",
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
    let policy = Py::new(py, PyPolicy(Policy::Permits(Permits { limit: 0 })))?;
    let sample = Bound::new(py, Core::new(vec![(None, policy)])?)?;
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
            if name == c"try_acquire" && flags == FASTCALL {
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

unsafe extern "C" fn try_acquire(
    this: *mut ffi::PyObject,
    arguments: *const *mut ffi::PyObject,
    count: ffi::Py_ssize_t,
    keywords: *mut ffi::PyObject,
) -> *mut ffi::PyObject {
    // SAFETY: CPython calls this attached, with a `Core` and `count` live arguments.
    unsafe {
        if keywords.is_null() && count <= 1 {
            let py = Python::assume_attached();
            let limiter = Borrowed::from_ptr(py, this).cast_unchecked::<Core>();
            let key = (count == 1).then(|| Borrowed::from_ptr(py, *arguments));
            match try_here(&limiter, key.as_deref(), None) {
                Ok(Some(allowed)) => return ffi::PyBool_FromLong(allowed.into()),
                Ok(None) => {}
                Err(error) => {
                    error.restore(py);
                    return null_mut();
                }
            }
        }
        GENERAL.get().map_or(null_mut(), |general| {
            general(this, arguments, count, keywords)
        })
    }
}
