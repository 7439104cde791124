//! Lets `async for` take a read's result with no `StopIteration`, and use the read again.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr;

use pyo3::exceptions::PySystemError;
use pyo3::prelude::*;
use pyo3::pyclass::boolean_struct::True;
use pyo3::{PyClass, ffi};

use crate::SlimResult;

pub enum Step {
    Return(Py<PyAny>),
    /// What the task should wait on.
    Yield(Py<PyAny>),
}

/// A class that is its own `__await__` iterator.
pub trait Coroutine: PyClass<Frozen = True> + Sync {
    fn step(&self, py: Python<'_>) -> SlimResult<Step>;
}

/// Gives `T` the interpreter's direct way to resume it. Call this while the module is imported.
pub fn install_send<T: Coroutine>(py: Python<'_>) {
    // SAFETY: PyO3 makes heap types, and each of those owns its async slots. No instance exists yet.
    unsafe {
        let slots = (*T::type_object_raw(py)).tp_as_async;
        (*slots).am_await = Some(ffi::PyObject_SelfIter);
        (*slots).am_send = Some(send::<T>);
    }
}

unsafe extern "C" fn send<T: Coroutine>(
    coroutine: *mut ffi::PyObject,
    _value: *mut ffi::PyObject,
    result: *mut *mut ffi::PyObject,
) -> ffi::PySendResult {
    // SAFETY: the interpreter calls a slot while attached, with a live instance of the slot's type
    // and a valid `result`. No panic gets past `catch_unwind`.
    unsafe {
        let py = Python::assume_attached();
        let coroutine = Borrowed::from_ptr(py, coroutine).cast_unchecked::<T>();
        let step = catch_unwind(AssertUnwindSafe(|| coroutine.get().step(py)));
        let (object, status) =
            match step.unwrap_or_else(|_| Err(PySystemError::new_err("seqlane panicked").into())) {
                Ok(Step::Return(item)) => (item.into_ptr(), ffi::PySendResult::PYGEN_RETURN),
                Ok(Step::Yield(awaited)) => (awaited.into_ptr(), ffi::PySendResult::PYGEN_NEXT),
                Err(error) => {
                    error.restore(py);
                    (ptr::null_mut(), ffi::PySendResult::PYGEN_ERROR)
                }
            };
        *result = object;
        status
    }
}

#[inline]
pub fn reference_count<T>(object: &Bound<'_, T>) -> isize {
    // SAFETY: `object` is alive, and the thread is attached.
    unsafe { ffi::Py_REFCNT(object.as_ptr()) }
}
