//! Measures UTF-8 text and spreads it over fixed-width units, as CPython stores a `str`.

use std::mem::MaybeUninit;

use fearless_simd::prelude::*;
use fearless_simd::{u8x32, u8x64};

const BLOCK: usize = 32;
/// How many bytes [`fill_dense`] takes at once: one for each bit of a mask.
const DENSE_BLOCK: usize = 64;

/// The number of characters, and the largest byte.
#[inline(always)]
pub fn measure<S: Simd>(simd: S, bytes: &[u8]) -> (usize, u8) {
    let (blocks, tail) = bytes.as_chunks::<BLOCK>();
    let mut last = [0; BLOCK];
    last[..tail.len()].copy_from_slice(tail);
    let (mut len, mut largest) = (bytes.len(), u8x32::splat(simd, 0));
    for block in blocks.iter().chain([&last]) {
        let block = u8x32::load_array_ref(simd, block);
        len -= (block & 0xC0).simd_eq(0x80).to_bitmask().count_ones() as usize;
        largest = largest.max(block);
    }
    (len, largest.reduce_max())
}

/// Writes every one of `units`, or panics: `text` must have a character for each.
#[inline(always)]
pub fn fill<Unit: Copy>(
    simd: impl Simd,
    text: &str,
    units: &mut [MaybeUninit<Unit>],
    narrow: impl Fn(u32) -> Unit,
) {
    // `fill_sparse` is fastest on long runs of ASCII, which text in most other scripts hardly has. It
    // also wins on a short token, which would leave most of a block empty.
    let continuation_bytes = text.len().saturating_sub(units.len());
    if text.len() >= DENSE_BLOCK / 2 && continuation_bytes >= text.len() / 8 {
        fill_dense(simd, text.as_bytes(), units, narrow);
    } else {
        fill_sparse(simd, text, units, narrow);
    }
}

/// [`fill`] with no branch on the characters' lengths. It decodes a block as if a character began
/// at every byte, and then keeps those where one does.
#[inline(always)]
fn fill_dense<Unit: Copy>(
    simd: impl Simd,
    text: &[u8],
    mut units: &mut [MaybeUninit<Unit>],
    narrow: impl Fn(u32) -> Unit,
) {
    const CONTINUATION: u8 = 0x80;
    let mut padded = [CONTINUATION; DENSE_BLOCK + 3];
    for start in (0..text.len()).step_by(DENSE_BLOCK) {
        let rest = &text[start..];
        let bytes = match rest.first_chunk() {
            Some(bytes) => bytes,
            None => {
                padded.fill(CONTINUATION);
                padded[..rest.len()].copy_from_slice(rest);
                &padded
            }
        };
        let mut decoded = [narrow(0); DENSE_BLOCK];
        for (at, unit) in decoded.iter_mut().enumerate() {
            let (first, next) = (u32::from(bytes[at]), |n: usize| u32::from(bytes[at + n] & 0x3F));
            let of_two = (first & 0x1F) << 6 | next(1);
            let of_three = of_two << 6 | next(2);
            let of_four = (of_three & 0x7FFF) << 6 | next(3);
            let mut character = if first < 0x80 { first } else { of_two };
            character = if size_of::<Unit>() >= 2 && first >= 0xE0 { of_three } else { character };
            character = if size_of::<Unit>() == 4 && first >= 0xF0 { of_four } else { character };
            *unit = narrow(character);
        }
        let block = u8x64::from_slice(simd, &bytes[..DENSE_BLOCK]);
        let mut starts = !(block & 0xC0).simd_eq(CONTINUATION).to_bitmask();
        let (run, later) = units.split_at_mut(starts.count_ones() as usize);
        for unit in run {
            unit.write(decoded[starts.trailing_zeros() as usize % DENSE_BLOCK]);
            starts &= starts - 1;
        }
        units = later;
    }
    assert!(units.is_empty());
}

/// [`fill`] for text that is mostly ASCII.
#[inline(always)]
fn fill_sparse<S: Simd, Unit>(
    simd: S,
    mut text: &str,
    mut units: &mut [MaybeUninit<Unit>],
    narrow: impl Fn(u32) -> Unit,
) {
    loop {
        // Widen a whole block, then keep as much of it as was ASCII.
        let (mut bytes, mut ascii) = (text.as_bytes(), 0);
        while let (Some((block, rest)), Some(wide)) =
            (bytes.split_first_chunk::<BLOCK>(), units[ascii..].first_chunk_mut::<BLOCK>())
        {
            let block = *block;
            for index in 0..BLOCK {
                wide[index].write(narrow(block[index].into()));
            }
            let others = u8x32::load_array(simd, block).simd_ge(0x80).to_bitmask();
            if others != 0 {
                ascii += others.trailing_zeros() as usize;
                break;
            }
            (bytes, ascii) = (rest, ascii + BLOCK);
        }
        let mut characters = text[ascii..].chars();
        let mut slots = units[ascii..].iter_mut();
        loop {
            let Some(slot) = slots.next() else { return };
            let character = characters.next().expect("`measure` counted the characters");
            slot.write(narrow(character.into()));
            if character.is_ascii() && slots.len() >= BLOCK {
                break;
            }
        }
        (text, units) = (characters.as_str(), slots.into_slice());
    }
}
