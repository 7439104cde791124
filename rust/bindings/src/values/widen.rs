//! Measures UTF-8 text and spreads it over fixed-width units, as CPython stores a `str`.

use std::mem::MaybeUninit;

use fearless_simd::prelude::*;
use fearless_simd::u8x32;

const BLOCK: usize = 32;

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
pub fn fill<S: Simd, Unit>(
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
