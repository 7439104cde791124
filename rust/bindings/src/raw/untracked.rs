//! Makes and frees the instances of a class without the garbage collector's bookkeeping.
//!
//! PyO3 has every class tracked, even one that shows the collector no references.

use std::ffi::c_ulong;

use pyo3::exceptions::PyImportError;
use pyo3::prelude::*;
use pyo3::{PyClass, ffi};

use crate::SlimResult;

/// A class that has no `__traverse__`. It must be passed to [`untrack`] before it has an instance.
pub trait Untracked: PyClass<BaseType = PyAny> {
    /// Drops the fields, and does not panic. A plain drop would only queue their references, as
    /// PyO3 does not know that the thread is attached.
    fn release(self, py: Python<'_>);
}

#[repr(C)]
struct Instance<T> {
    head: ffi::PyObject,
    value: T,
}

/// Call this while the module is imported.
pub fn untrack<T: Untracked>(py: Python<'_>) -> PyResult<()> {
    let class = T::type_object_raw(py);
    // SAFETY: no instance exists yet, and no other thread has seen the class. An instance of this
    // size has room for nothing but its head and its value.
    unsafe {
        if T::IS_BASETYPE || (*class).tp_basicsize as usize != size_of::<Instance<T>>() {
            return Err(PyImportError::new_err("the class's instances have an unknown layout"));
        }
        *(&raw mut (*class).tp_flags).cast::<c_ulong>() &= !ffi::Py_TPFLAGS_HAVE_GC;
        (*class).tp_free = Some(ffi::PyObject_Free);
        (*class).tp_dealloc = Some(deallocate::<T>);
    }
    Ok(())
}

/// Does what `Py::new` does.
#[inline(always)]
pub fn instantiate<T: Untracked>(py: Python<'_>, value: T) -> SlimResult<Py<PyAny>> {
    let class = T::type_object_raw(py);
    // SAFETY: only `untrack` clears the flag. It has checked the layout, and made this the way to
    // allocate the class.
    unsafe {
        assert!(ffi::PyType_IS_GC(class) == 0, "the class is still tracked");
        let instance = ffi::PyObject_New::<Instance<T>>(class);
        if instance.is_null() {
            value.release(py);
            return Err(PyErr::fetch(py).into());
        }
        (&raw mut (*instance).value).write(value);
        Ok(Bound::from_owned_ptr(py, instance.cast()).unbind())
    }
}

unsafe extern "C" fn deallocate<T: Untracked>(instance: *mut ffi::PyObject) {
    // SAFETY: the interpreter calls this once, while attached, with an instance of exactly this
    // class. An instance of a heap type owns a reference to the type.
    unsafe {
        let class = ffi::Py_TYPE(instance);
        (&raw const (*instance.cast::<Instance<T>>()).value)
            .read()
            .release(Python::assume_attached());
        ffi::PyObject_Free(instance.cast());
        ffi::Py_DECREF(class.cast());
    }
}
