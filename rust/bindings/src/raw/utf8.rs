//! Encodes a `str` of wide characters from its own buffer. CPython's encoder branches on each
//! character, and copies its result to a cache that a chunk's text never needs again.

use std::borrow::Cow;
use std::slice;
use std::sync::atomic::{AtomicPtr, Ordering};

use fearless_simd::{Level, dispatch};
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::PyString;

/// How many characters are encoded at once.
const BLOCK: usize = 32;
/// From how many characters a text is measured before it is encoded.
const LONG: usize = 1 << 16;

/// A `str` that is used once, as UTF-8. Returns `None` if it has a surrogate.
#[inline(always)]
pub fn utf8_once<'a>(text: &'a Bound<'_, PyString>) -> Option<Cow<'a, str>> {
    // SAFETY: `text` is a live `str`.
    match unsafe { ffi::PyUnicode_KIND(text.as_ptr()) } {
        ffi::PyUnicode_2BYTE_KIND => wide_to_utf8::<u16>(text),
        ffi::PyUnicode_4BYTE_KIND => wide_to_utf8::<u32>(text),
        _ => text.to_str().ok().map(Cow::Borrowed),
    }
}

/// `Unit` must be the type in which CPython stores `text`.
#[inline(never)]
fn wide_to_utf8<'a, Unit: Copy + Into<u32>>(text: &'a Bound<'_, PyString>) -> Option<Cow<'a, str>> {
    // SAFETY: a `str` that is not ASCII has this layout, and its buffer has one unit for each
    // character and never changes. Another thread may set the cache, and does so atomically.
    let (is_cached, units) = unsafe {
        let object = text.as_ptr().cast::<ffi::PyCompactUnicodeObject>();
        let cache = AtomicPtr::from_ptr(&raw mut (*object).utf8).load(Ordering::Relaxed);
        let (data, len) = (ffi::PyUnicode_DATA(text.as_ptr()), (*object)._base.length as usize);
        (!cache.is_null(), slice::from_raw_parts(data.cast::<Unit>(), len))
    };
    if is_cached {
        return text.to_str().ok().map(Cow::Borrowed);
    }
    let bytes = dispatch!(Level::new(), _ => encode(units))?;
    // SAFETY: `encode` gives UTF-8, as CPython keeps no unit above U+10FFFF.
    Some(unsafe { String::from_utf8_unchecked(bytes) }.into())
}

#[inline(always)]
fn encode<Unit: Copy + Into<u32>>(units: &[Unit]) -> Option<Vec<u8>> {
    let mut out = Vec::with_capacity(capacity_for(units));
    let (blocks, tail) = units.as_chunks::<BLOCK>();
    for block in blocks {
        encode_block(block, &mut out)?;
    }
    encode_block(tail, &mut out).map(|()| out)
}

/// Enough bytes for the UTF-8 of `units`. A long text is measured, as freeing a buffer of four times
/// its size makes the allocator give back the pages that the next text needs.
#[inline(always)]
fn capacity_for<Unit: Copy + Into<u32>>(units: &[Unit]) -> usize {
    if units.len() < LONG {
        return units.len() * (size_of::<Unit>() + 1).min(4);
    }
    let length = |&unit: &Unit| u32::from(encode_character(unit.into()).1);
    units.chunks(LONG).map(|part| part.iter().map(length).sum::<u32>() as usize).sum()
}

/// Appends at most [`BLOCK`] characters. No step but the last depends on another's result, so the
/// compiler does them all at once.
#[inline(always)]
fn encode_block<Unit: Copy + Into<u32>>(block: &[Unit], out: &mut Vec<u8>) -> Option<()> {
    let characters = || block.iter().map(|&unit| unit.into());
    if characters().fold(0, |bits, each| bits | each) < 0x80 {
        out.extend(characters().map(|each| each as u8));
        return Some(());
    }
    let (mut words, mut lengths, mut has_surrogate) = ([0; BLOCK], [0; BLOCK], false);
    for ((word, length), character) in words.iter_mut().zip(&mut lengths).zip(characters()) {
        (*word, *length) = encode_character(character);
        has_surrogate |= character >> 11 == 0xD800 >> 11;
    }
    // An offset of one byte can only lie inside this, which saves checking each.
    let (mut bytes, mut end) = ([0; u8::MAX as usize + 4], 0_u8);
    for (word, length) in words.iter().zip(lengths).take(block.len()) {
        bytes[end.into()..][..4].copy_from_slice(&word.to_le_bytes());
        end += length;
    }
    out.extend_from_slice(&bytes[..end.into()]);
    (!has_surrogate).then_some(())
}

/// A character's UTF-8 with its first byte lowest, and how many bytes that is.
#[inline(always)]
fn encode_character(character: u32) -> (u32, u8) {
    let continuation = |shift: u32| 0x80 | character >> shift & 0x3F;
    let last_two = continuation(6) | continuation(0) << 8;
    let of_two = 0xC0 | character >> 6 | continuation(0) << 8;
    let of_three = 0xE0 | character >> 12 | last_two << 8;
    let of_four = 0xF0 | character >> 18 | continuation(12) << 8 | last_two << 16;
    let is_from = |first| character >= first;
    let mut word = if is_from(0x80) { of_two } else { character };
    word = if is_from(0x800) { of_three } else { word };
    word = if is_from(0x1_0000) { of_four } else { word };
    (word, 1 + u8::from(is_from(0x80)) + u8::from(is_from(0x800)) + u8::from(is_from(0x1_0000)))
}
