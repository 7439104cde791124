//! Finds where a run of plain characters or of digits ends.

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, u8x16, u8x32};

pub(super) const BLOCK: usize = 32;

/// Loads the next block, padded with NULs. Those stop every scan, so none runs past the input.
#[inline(always)]
pub(super) fn block<S: Simd>(simd: S, input: &[u8]) -> u8x32<S> {
    #[cold]
    fn padded(input: &[u8]) -> [u8; BLOCK] {
        let mut block = [0; BLOCK];
        block[..input.len()].copy_from_slice(input);
        block
    }
    match input.first_chunk() {
        Some(block) => u8x32::load_array_ref(simd, block),
        None => u8x32::load_array(simd, padded(input)),
    }
}

/// Splits off the leading bytes that are ASCII and stand for themselves in a string.
#[inline(always)]
pub(crate) fn plain_ascii<S: Simd>(simd: S, input: &[u8]) -> (&[u8], &[u8]) {
    let mut len = 0;
    loop {
        let block = block(simd, &input[len..]);
        let unprintable = block.simd_lt(b' ') | block.simd_ge(0x80);
        let stops = (unprintable | block.simd_eq(b'"') | block.simd_eq(b'\\')).to_bitmask();
        if stops != 0 {
            return input.split_at(len + stops.trailing_zeros() as usize);
        }
        len += BLOCK;
    }
}

/// The number of bytes before the first quote, backslash or control character.
///
/// Most strings are keys and short words, so the first 16 bytes are checked with the instructions
/// that every CPU of the target has. Those are inlined, where a dispatch would be a call.
#[inline(always)]
pub(super) fn plain_len(input: &[u8]) -> usize {
    if let Some(head) = input.first_chunk() {
        let stops = dispatch!(Level::baseline(), simd => {
            let head = u8x16::load_array_ref(simd, head);
            (head.simd_lt(b' ') | head.simd_eq(b'"') | head.simd_eq(b'\\')).to_bitmask()
        });
        if stops != 0 {
            return stops.trailing_zeros() as usize;
        }
    }
    long_plain_len(input)
}

#[inline(never)]
fn long_plain_len(input: &[u8]) -> usize {
    dispatch!(Level::new(), simd => {
        let mut len = 0;
        loop {
            let block = block(simd, &input[len..]);
            let stops = block.simd_lt(b' ') | block.simd_eq(b'"') | block.simd_eq(b'\\');
            match stops.to_bitmask() {
                0 => len += BLOCK,
                stops => break len + stops.trailing_zeros() as usize,
            }
        }
    })
}

/// The number of bytes of a string before its closing quote, a control character, or an escape
/// other than the common ones. `input` must not start inside an escape.
///
/// Code has an escape every few bytes, so the common ones are checked a block at a time.
#[inline(never)]
pub(super) fn common_len(input: &[u8]) -> usize {
    const ODD_BITS: u64 = 0xAAAA_AAAA_AAAA_AAAA;
    dispatch!(Level::new(), simd => {
        let (mut len, mut carry) = (0, 0);
        loop {
            let block = block(simd, &input[len..]);
            let (quotes, backslashes) = (block.simd_eq(b'"'), block.simd_eq(b'\\'));
            let letters = block.simd_eq(b'n') | block.simd_eq(b't') | block.simd_eq(b'r');
            let common = (quotes | backslashes | letters).to_bitmask();
            // The subtraction borrows along each run of backslashes, and so marks every second
            // byte after the run's start: those that are escaped.
            let starts = backslashes.to_bitmask() & !carry;
            let escaped = ((starts << 1 | ODD_BITS).wrapping_sub(starts) ^ ODD_BITS ^ starts) | carry;
            let ends = (quotes | block.simd_lt(b' ')).to_bitmask() & !escaped;
            let stops = (ends | escaped & !common) as u32;
            if stops != 0 {
                let stop = stops.trailing_zeros();
                break len + stop as usize - (escaped >> stop & 1) as usize;
            }
            (len, carry) = (len + BLOCK, escaped >> BLOCK);
        }
    })
}

/// Splits off a number of at most 18 digits, which cannot overflow.
#[inline(always)]
pub(crate) fn positive_int(input: &[u8]) -> Option<(u64, &[u8])> {
    let (mut value, mut digits) = (0, 0);
    for digit in input.iter().take(18).take_while(|byte| byte.is_ascii_digit()) {
        value = value * 10 + u64::from(digit - b'0');
        digits += 1;
    }
    (digits > 0 && input[0] != b'0').then(|| (value, &input[digits..]))
}
