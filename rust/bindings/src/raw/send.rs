//! Native coroutines that the interpreter resumes through their type's slots, with no call through
//! PyO3.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr;

use pyo3::exceptions::{PyStopIteration, PySystemError};
use pyo3::prelude::*;
use pyo3::pyclass::boolean_struct::True;
use pyo3::types::PyTuple;
use pyo3::{PyClass, ffi};

use crate::SlimResult;

/// Where a coroutine has stopped after being resumed once.
pub enum Step {
    /// It has finished, with this result.
    Return(Py<PyAny>),
    /// It is suspended, and its task should wait on this.
    Yield(Py<PyAny>),
}

impl Step {
    /// Converts the step to what a coroutine's `send` method returns or raises.
    pub fn into_result(self) -> PyResult<Py<PyAny>> {
        match self {
            Self::Return(item) => Err(PyStopIteration::new_err((item,))),
            Self::Yield(awaited) => Ok(awaited),
        }
    }
}

/// A class that is its own `__await__` iterator.
pub trait Coroutine: PyClass<Frozen = True> + Sync {
    fn step(&self, py: Python<'_>) -> SlimResult<Step>;
}

/// Lets the interpreter resume `T` with no call through PyO3. Call this while the module is imported.
pub fn install_send<T: Coroutine>(py: Python<'_>) {
    // SAFETY: PyO3 makes heap types, and each of those owns its async slots. No instance exists yet.
    unsafe {
        let slots = (*T::type_object_raw(py)).tp_as_async;
        (*slots).am_await = Some(ffi::PyObject_SelfIter);
        (*slots).am_send = Some(send::<T>);
        (*T::type_object_raw(py)).tp_iternext = Some(next::<T>);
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

/// The `__next__` slot, which `await` uses from 3.12 on. A result then has to travel in a
/// `StopIteration`, and making that by hand skips a call of the class.
unsafe extern "C" fn next<T: Coroutine>(coroutine: *mut ffi::PyObject) -> *mut ffi::PyObject {
    // SAFETY: `send` gets what this slot was given. A new `StopIteration` has no value yet, and
    // nobody else has seen it. `PyErr_Restore` takes over both references.
    unsafe {
        let (py, class) = (Python::assume_attached(), ffi::PyExc_StopIteration);
        // Made first: if memory ran out after the step, its result would be lost.
        let new = (*class.cast::<ffi::PyTypeObject>()).tp_new.unwrap_unchecked();
        let stop = new(class.cast(), PyTuple::empty(py).as_ptr(), ptr::null_mut());
        let Some(stop) = Bound::from_owned_ptr_or_opt(py, stop) else { return ptr::null_mut() };
        let mut result = ptr::null_mut();
        if send::<T>(coroutine, ffi::Py_None(), &mut result) != ffi::PySendResult::PYGEN_RETURN {
            return result;
        }
        (*stop.as_ptr().cast::<ffi::PyStopIterationObject>()).value = result;
        #[allow(deprecated, reason = "3.11 does not have its successor")]
        ffi::PyErr_Restore(ffi::Py_NewRef(class), stop.into_ptr(), ptr::null_mut());
        ptr::null_mut()
    }
}

/// Takes an object off the garbage collector's lists, as CPython does with a tuple of plain values.
#[inline]
pub fn untrack(object: &Bound<'_, PyAny>) {
    // SAFETY: `object` is alive, the thread is attached, and only a tracked object is passed on.
    unsafe {
        if ffi::PyObject_GC_IsTracked(object.as_ptr()) == 1 {
            ffi::PyObject_GC_UnTrack(object.as_ptr().cast());
        }
    }
}

#[inline]
pub fn reference_count<T>(object: &Bound<'_, T>) -> isize {
    // SAFETY: `object` is alive, and the thread is attached.
    unsafe { ffi::Py_REFCNT(object.as_ptr()) }
}

/// Resumes any coroutine as `await` does, with no `StopIteration` for its result.
#[inline(always)]
pub fn resume(coroutine: &Bound<'_, PyAny>, value: &Bound<'_, PyAny>) -> SlimResult<Step> {
    let (py, mut result) = (coroutine.py(), ptr::null_mut());
    // SAFETY: both objects are alive. `result` is a new reference, or null with an error set.
    unsafe {
        let status = ffi::PyIter_Send(coroutine.as_ptr(), value.as_ptr(), &mut result);
        let result = Bound::from_owned_ptr_or_err(py, result)?.unbind();
        let has_returned = status == ffi::PySendResult::PYGEN_RETURN;
        Ok(if has_returned { Step::Return(result) } else { Step::Yield(result) })
    }
}
