//! Gives a class an `add_done_callback` that takes its arguments as the interpreter passes them.
//! A task calls it for every token, and PyO3's matching of keywords cost more than all its work.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr;

use pyo3::exceptions::{PySystemError, PyTypeError};
use pyo3::prelude::*;
use pyo3::pyclass::boolean_struct::True;
use pyo3::{PyClass, ffi};

/// A class that a task can wait on.
pub trait DoneCallbacks: PyClass<Frozen = True> + Sync {
    fn add_done_callback(
        &self,
        callback: Bound<'_, PyAny>,
        context: Bound<'_, PyAny>,
    ) -> PyResult<()>;
}

/// Adds the method `add_done_callback(callback, *, context)` to `T`.
pub fn install_add_done_callback<T: DoneCallbacks>(py: Python<'_>) -> PyResult<()> {
    let definition = Box::leak(Box::new(ffi::PyMethodDef {
        ml_name: c"add_done_callback".as_ptr(),
        ml_meth: ffi::PyMethodDefPointer { PyCFunctionFastWithKeywords: call::<T> },
        ml_flags: ffi::METH_FASTCALL | ffi::METH_KEYWORDS,
        ml_doc: ptr::null(),
    }));
    // SAFETY: the class is alive, and the definition is never freed.
    let method = unsafe {
        Bound::from_owned_ptr_or_err(
            py,
            ffi::PyDescr_NewMethod(T::type_object_raw(py), definition),
        )?
    };
    py.get_type::<T>().setattr("add_done_callback", method)
}

unsafe extern "C" fn call<T: DoneCallbacks>(
    future: *mut ffi::PyObject,
    values: *const *mut ffi::PyObject,
    positional: ffi::Py_ssize_t,
    keywords: *mut ffi::PyObject,
) -> *mut ffi::PyObject {
    // SAFETY: the interpreter calls a method while attached, with an instance of its class.
    // `keywords` is null or a tuple, and `values` has the positional arguments and then one for each
    // keyword. No panic gets past `catch_unwind`.
    unsafe {
        let py = Python::assume_attached();
        let added =
            if positional == 1 && !keywords.is_null() && ffi::PyTuple_GET_SIZE(keywords) == 1 {
                let [callback, context] =
                    [0, 1].map(|index| Bound::from_borrowed_ptr(py, *values.add(index)));
                let future = Borrowed::from_ptr(py, future).cast_unchecked::<T>();
                catch_unwind(AssertUnwindSafe(|| future.get().add_done_callback(callback, context)))
                    .unwrap_or_else(|_| Err(PySystemError::new_err("seqlane panicked")))
            } else {
                Err(PyTypeError::new_err("add_done_callback takes a callback and a context"))
            };
        added.map(|()| py.None().into_ptr()).unwrap_or_else(|error| {
            error.restore(py);
            ptr::null_mut()
        })
    }
}
