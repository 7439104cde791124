//! The project's only `unsafe` code: two shortcuts through CPython's C API. The gain of each is
//! in docs/performance.md, and `tests/test_native.py` compares each with the safe way.

pub mod slots;

use std::mem::MaybeUninit;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::{ptr, slice};

use fearless_simd::{Level, Simd, dispatch};
use pyo3::exceptions::PySystemError;
use pyo3::prelude::*;
use pyo3::types::PyString;
use pyo3::{PyTypeInfo, ffi};

use crate::read::{Read, Step};
use crate::widen::{fill, measure};

/// Builds a `str` at its exact length and width. CPython's own decoder guesses, and starts again
/// each time that a wider character turns up. `None` leaves a `MemoryError` to be fetched.
#[inline]
pub fn exact_str<'py>(py: Python<'py>, text: &str) -> Option<Bound<'py, PyString>> {
    if text.is_ascii() {
        return new_str(py, text.len(), 0x7F, |units: &mut [MaybeUninit<u8>]| {
            units.iter_mut().zip(text.bytes()).for_each(|(unit, byte)| _ = unit.write(byte));
        });
    }
    dispatch!(Level::new(), simd => wide_str(simd, py, text))
}

/// The closures are inlined so that they are compiled for the instructions of `simd`.
#[inline(always)]
#[rustfmt::skip]
fn wide_str<'py>(simd: impl Simd, py: Python<'py>, text: &str) -> Option<Bound<'py, PyString>> {
    // The first byte of a UTF-8 sequence tells its range, and is larger than the others.
    let (len, largest_byte) = measure(simd, text.as_bytes());
    if largest_byte < 0xC4 {
        new_str(py, len, 0xFF, #[inline(always)] |units| fill(simd, text, units, |c| c as u8))
    } else if largest_byte < 0xF0 {
        new_str(py, len, 0xFFFF, #[inline(always)] |units| fill(simd, text, units, |c| c as u16))
    } else {
        new_str(py, len, 0x10_FFFF, #[inline(always)] |units| fill(simd, text, units, |c| c))
    }
}

/// Invariants, which the two functions above keep:
/// - `max` is the top of the narrowest class that holds the text, as CPython's comparisons assume;
/// - `Unit` is the type in which CPython stores that class;
/// - `write` initialises every unit or panics, in which case nobody sees the string.
#[inline(always)]
fn new_str<Unit>(
    py: Python<'_>,
    len: usize,
    max: u32,
    write: impl FnOnce(&mut [MaybeUninit<Unit>]),
) -> Option<Bound<'_, PyString>> {
    // SAFETY: `PyUnicode_New` returns a string with room for `len` units, and shares it with
    // nobody unless it is empty. `len` is at most a slice's length, so it fits `isize`.
    unsafe {
        let string = Bound::from_owned_ptr_or_opt(py, ffi::PyUnicode_New(len as isize, max))?;
        write(slice::from_raw_parts_mut(ffi::PyUnicode_DATA(string.as_ptr()).cast(), len));
        Some(string.cast_into_unchecked())
    }
}

/// Lets the interpreter take a [`Read`]'s result directly, not wrapped in a `StopIteration`.
pub fn install_send(py: Python<'_>) {
    // SAFETY: `Read` defines `__await__`, so its heap type owns these slots. This runs while the
    // module is imported, before any instance exists.
    unsafe {
        let slots = (*Read::type_object_raw(py)).tp_as_async;
        (*slots).am_await = Some(ffi::PyObject_SelfIter);
        (*slots).am_send = Some(send);
    }
}

unsafe extern "C" fn send(
    read: *mut ffi::PyObject,
    _value: *mut ffi::PyObject,
    result: *mut *mut ffi::PyObject,
) -> ffi::PySendResult {
    // SAFETY: the interpreter calls a slot while attached, with a live instance of the slot's type,
    // which has no subclasses, and a valid `result`. No panic gets past `catch_unwind`.
    unsafe {
        let py = Python::assume_attached();
        let read = Borrowed::from_ptr(py, read).cast_unchecked::<Read>();
        let step = catch_unwind(AssertUnwindSafe(|| read.get().step(py)));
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
