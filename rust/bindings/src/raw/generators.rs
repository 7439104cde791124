//! Resumes an async generator directly. `async for` makes an awaitable and a `StopIteration` for
//! every item, which is most of what a small item costs.

use std::ffi::{CStr, c_int, c_void};
use std::ptr;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;

use pyo3::exceptions::PySystemError;
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::PyNone;

use super::send::{Step, resume};
use crate::SlimResult;

/// Where an async generator has stopped.
pub enum Suspension<'py> {
    /// At a `yield` of this item.
    Item(Bound<'py, PyAny>),
    /// In an `await`, for which its task has to wait on this.
    Await(Py<PyAny>),
    Finished,
}

/// Runs an async generator to its next stop.
#[inline(always)]
pub fn resume_generator<'py>(generator: &Bound<'py, PyAny>) -> SlimResult<Suspension<'py>> {
    let py = generator.py();
    let Step::Yield(yielded) = resume(generator, &PyNone::get(py))? else {
        return Ok(Suspension::Finished);
    };
    // The interpreter tells a `yield` from an `await` by wrapping the item in a private type.
    let yielded = yielded.into_bound(py);
    // SAFETY: the object is alive, and so its type is. A type's
    // `tp_traverse` lends each object that an instance refers to, and the wrapper has only the item.
    unsafe {
        let class = yielded.get_type_ptr();
        if !is_wrapper(class) {
            return Ok(Suspension::Await(yielded.unbind()));
        }
        let mut item: *mut ffi::PyObject = ptr::null_mut();
        if let Some(traverse) = (*class).tp_traverse {
            traverse(yielded.as_ptr(), note_referent, (&raw mut item).cast());
        }
        let item = Bound::from_borrowed_ptr_or_opt(py, item);
        Ok(Suspension::Item(item.ok_or_else(|| PySystemError::new_err("a yield has no item"))?))
    }
}

/// # Safety
/// `class` is a live type.
#[inline(always)]
unsafe fn is_wrapper(class: *mut ffi::PyTypeObject) -> bool {
    static WRAPPER: AtomicPtr<ffi::PyTypeObject> = AtomicPtr::new(ptr::null_mut());
    if WRAPPER.load(Relaxed).is_null() {
        // SAFETY: a type's name ends in a NUL. One that is not on the heap is never freed.
        let (name, flags) =
            unsafe { (CStr::from_ptr((*class).tp_name), ffi::PyType_GetFlags(class)) };
        if name == c"async_generator_wrapped_value" && flags & ffi::Py_TPFLAGS_HEAPTYPE == 0 {
            WRAPPER.store(class, Relaxed);
        }
    }
    WRAPPER.load(Relaxed) == class
}

unsafe extern "C" fn note_referent(object: *mut ffi::PyObject, place: *mut c_void) -> c_int {
    // SAFETY: `place` is the pointer that `resume_generator` passed to `tp_traverse`.
    unsafe { place.cast::<*mut ffi::PyObject>().write(object) };
    0
}
