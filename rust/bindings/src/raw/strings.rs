//! Builds a `str` in place, at its exact length and width. CPython's own decoder guesses, and
//! starts again each time that a wider character turns up.

use std::mem::MaybeUninit;
use std::slice;

use fearless_simd::{Level, Simd, dispatch};
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::PyString;
use seqlane_core::LongText;

use crate::values::widen::{fill, measure};

type Units<'a, Unit> = &'a mut [MaybeUninit<Unit>];

/// Text that can be written into a string of any width.
///
/// # Safety
/// `write` initialises every one of `units`, or panics.
unsafe trait UnitSource {
    fn write<Unit: Copy>(
        self,
        simd: impl Simd,
        units: Units<Unit>,
        narrow: impl Fn(u32) -> Unit + Copy,
    );
}

// SAFETY: `fill` makes the same promise.
unsafe impl UnitSource for &str {
    #[inline(always)]
    fn write<Unit: Copy>(
        self,
        simd: impl Simd,
        units: Units<Unit>,
        narrow: impl Fn(u32) -> Unit + Copy,
    ) {
        fill(simd, self, units, narrow);
    }
}

/// A long text, with the number of characters in each of its pieces.
struct Pieces(LongText, Vec<usize>);

// SAFETY: each piece fills the next run of units, and the assertion shows that none is left.
unsafe impl UnitSource for Pieces {
    fn write<Unit: Copy>(
        self,
        simd: impl Simd,
        units: Units<Unit>,
        narrow: impl Fn(u32) -> Unit + Copy,
    ) {
        let (mut lengths, mut start) = (self.1.into_iter(), 0);
        self.0.drain(|piece| {
            let run = &mut units[start..][..lengths.next().unwrap_or_default()];
            start += run.len();
            simd.vectorize(
                #[inline(always)]
                || fill(simd, piece, run, narrow),
            );
        });
        assert_eq!(start, units.len());
    }
}

/// Builds a `str` from `text`. If this returns `None`, a `MemoryError` is set.
#[inline]
pub fn exact_str<'py>(py: Python<'py>, text: &str) -> Option<Bound<'py, PyString>> {
    if text.is_ascii() {
        let copy = |units: Units<u8>| {
            units.iter_mut().zip(text.bytes()).for_each(|(unit, byte)| _ = unit.write(byte));
        };
        // SAFETY: ASCII is stored in bytes, and `copy` has one for each unit.
        return unsafe { new_str(py, text.len(), 0x7F, copy) };
    }
    dispatch!(Level::new(), simd => {
        let (len, largest_byte) = measure(simd, text.as_bytes());
        // SAFETY: that is the text's own largest byte.
        unsafe { narrowest_str(simd, py, text, len, largest_byte) }
    })
}

/// Builds a `str` from `text`, which is freed as it is copied, so that the peak memory is little
/// more than the string itself.
pub fn long_str(py: Python<'_>, text: LongText) -> PyResult<Bound<'_, PyString>> {
    let string = dispatch!(Level::new(), simd => {
        let (mut lengths, mut largest_byte) = (Vec::new(), 0);
        for piece in text.pieces() {
            let (len, largest) = measure(simd, piece);
            lengths.push(len);
            largest_byte = largest_byte.max(largest);
        }
        let len = lengths.iter().sum();
        // SAFETY: that is the text's own largest byte.
        unsafe { narrowest_str(simd, py, Pieces(text, lengths), len, largest_byte) }
    });
    string.ok_or_else(|| PyErr::fetch(py))
}

/// Builds a `str` of `len` characters at the narrowest width that holds them. The closures are
/// inlined so that they are compiled for the instructions of `simd`.
///
/// # Safety
/// `largest_byte` is the largest in the UTF-8 form of `text`.
#[inline(always)]
#[rustfmt::skip]
unsafe fn narrowest_str(
    simd: impl Simd,
    py: Python<'_>,
    text: impl UnitSource,
    len: usize,
    largest_byte: u8,
) -> Option<Bound<'_, PyString>> {
    // SAFETY: the first byte of a UTF-8 sequence tells its range, and is larger than the others.
    // Each range is written in its own unit, and `UnitSource` writes them all.
    unsafe {
        match largest_byte {
            ..0xC4 => {
                let max = if largest_byte < 0x80 { 0x7F } else { 0xFF };
                new_str(py, len, max, #[inline(always)] |units| text.write(simd, units, |c| c as u8))
            }
            0xC4..0xF0 => {
                new_str(py, len, 0xFFFF, #[inline(always)] |units| text.write(simd, units, |c| c as u16))
            }
            0xF0.. => {
                new_str(py, len, 0x10_FFFF, #[inline(always)] |units| text.write(simd, units, |c| c))
            }
        }
    }
}

/// Allocates a `str` of `len` units, and has `write` fill it.
///
/// # Safety
/// - `max` is the top of the narrowest class that holds the text, as CPython's comparisons assume;
/// - `Unit` is the type in which CPython stores that class;
/// - `write` initialises every unit or panics, in which case nobody sees the string.
#[inline(always)]
unsafe fn new_str<Unit>(
    py: Python<'_>,
    len: usize,
    max: u32,
    write: impl FnOnce(Units<Unit>),
) -> Option<Bound<'_, PyString>> {
    // SAFETY: `PyUnicode_New` returns a string with room for `len` units, and shares it with
    // nobody unless it is empty. `len` counts text that is in memory, so it fits `isize`.
    unsafe {
        let string = Bound::from_owned_ptr_or_opt(py, ffi::PyUnicode_New(len as isize, max))?;
        let units = slice::from_raw_parts_mut(ffi::PyUnicode_DATA(string.as_ptr()).cast(), len);
        #[cfg(target_os = "linux")]
        ask_for_huge_pages(units);
        write(units);
        Some(string.cast_into_unchecked())
    }
}

/// Saves most of the page faults in filling a very long string. Only the huge pages that lie wholly
/// inside it are asked for, so it takes no more memory.
#[cfg(target_os = "linux")]
#[inline(always)]
fn ask_for_huge_pages<Unit>(units: Units<Unit>) {
    const HUGE_PAGE_BYTES: usize = 2 << 20;
    if size_of_val(units) >= 2 * HUGE_PAGE_BYTES {
        let start = units.as_mut_ptr().cast::<u8>();
        let skipped = start.addr().next_multiple_of(HUGE_PAGE_BYTES) - start.addr();
        let len = (size_of_val(units) - skipped) / HUGE_PAGE_BYTES * HUGE_PAGE_BYTES;
        // SAFETY: the range lies inside `units`, and this advice changes none of its bytes.
        unsafe { libc::madvise(start.add(skipped).cast(), len, libc::MADV_HUGEPAGE) };
    }
}
