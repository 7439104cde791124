//! Builds a `str` at its exact length and width. This is the project's only `unsafe` code.
//!
//! CPython's decoder guesses, and starts again each time a wider character turns up; measuring
//! first is several times faster on long text (see docs/performance.md).
//!
//! Invariants:
//! - `PyUnicode_New(len, max)` returns a new, unshared string with room for `len` units of the
//!   narrowest type that holds `max`, and `build` is called with that type;
//! - `max` is the top of the narrowest class that holds the text, as CPython's comparisons assume;
//! - all `len` units are written before the string is shared. Writes go through a slice, so a
//!   mistake in the arithmetic would panic and not corrupt memory.

use std::mem::MaybeUninit;
use std::slice;

use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::PyString;

const BLOCK: usize = 16;

pub fn exact_str<'py>(py: Python<'py>, text: &str) -> PyResult<Bound<'py, PyString>> {
    if text.is_ascii() {
        return build(py, text.len(), 0x7F, |units: &mut [MaybeUninit<u8>]| {
            units.iter_mut().zip(text.bytes()).for_each(|(unit, byte)| _ = unit.write(byte));
        });
    }
    let len = text.chars().count();
    // The first byte of a UTF-8 sequence tells its range, and is larger than the others.
    match text.bytes().fold(0, u8::max) {
        ..0xC4 => build(py, len, 0xFF, |units| decode(text, units, |c| c as u8)),
        0xC4..0xF0 => build(py, len, 0xFFFF, |units| decode(text, units, |c| c as u16)),
        _ => build(py, len, 0x10_FFFF, |units| decode(text, units, |c| c)),
    }
}

#[inline(always)]
fn build<Unit>(
    py: Python<'_>,
    len: usize,
    max: u32,
    fill: impl FnOnce(&mut [MaybeUninit<Unit>]),
) -> PyResult<Bound<'_, PyString>> {
    // SAFETY: see the invariants above; `len` is at most a slice's length, so it fits `isize`.
    unsafe {
        let string = Bound::from_owned_ptr_or_err(py, ffi::PyUnicode_New(len as isize, max))?;
        fill(slice::from_raw_parts_mut(ffi::PyUnicode_DATA(string.as_ptr()).cast(), len));
        Ok(string.cast_into_unchecked())
    }
}

/// Fills `units` with the characters of `text`, of which there are exactly as many.
fn decode<Unit>(text: &str, mut units: &mut [MaybeUninit<Unit>], narrow: impl Fn(u32) -> Unit) {
    let mut rest = text;
    loop {
        // Widen a whole block, then keep as much of it as was ASCII.
        while let (Some(block), Some(wide)) =
            (rest.as_bytes().first_chunk::<BLOCK>(), units.first_chunk_mut::<BLOCK>())
        {
            *wide = block.map(|byte| MaybeUninit::new(narrow(byte.into())));
            let high_bits = u128::from_le_bytes(*block) & u128::from_le_bytes([0x80; BLOCK]);
            if high_bits != 0 {
                let ascii = high_bits.trailing_zeros() as usize / 8;
                (rest, units) = (&rest[ascii..], &mut units[ascii..]);
                break;
            }
            (rest, units) = (&rest[BLOCK..], &mut units[BLOCK..]);
        }
        let mut characters = rest.chars();
        loop {
            let Some(character) = characters.next() else {
                return assert!(units.is_empty());
            };
            units[0].write(narrow(character.into()));
            units = &mut units[1..];
            if character.is_ascii() {
                break;
            }
        }
        rest = characters.as_str();
    }
}
