//! Reads a JSON string a block at a time. Declines whatever would need repair.
//!
//! Replies have an escape every few dozen bytes, at places that no branch predictor can guess. So
//! the common escapes are resolved inside the block, without a branch.

use fearless_simd::prelude::*;
use fearless_simd::u8x32;

use super::RETAINED_BYTES;
use crate::surrogates::{HIGH, LOW};

const BLOCK: usize = 32;
/// The most that one turn writes: part of a block, then a run of `\u` escapes.
const ROOM: usize = 8 * BLOCK;

/// Room for unescaped text. It stays initialised, so whole blocks can be written to it.
#[derive(Debug, Default)]
pub struct Scratch(Vec<u8>);

impl Scratch {
    /// What [`string`] wrote, if it is UTF-8.
    #[inline(always)]
    pub(super) fn text(&self, len: usize) -> Option<&str> {
        // A few bytes are checked fastest as part of a whole block, with no loop to mispredict.
        if len <= BLOCK
            && let Ok(block) = str::from_utf8(&self.0[..BLOCK])
        {
            return block.get(..len);
        }
        simdutf8::basic::from_utf8(&self.0[..len]).ok()
    }

    pub(super) fn trim(&mut self) {
        if self.0.len() > RETAINED_BYTES {
            self.0 = Vec::new();
        }
    }
}

/// The next block, padded with NULs: those stop every scan, so none runs past the input.
#[inline(always)]
fn block<S: Simd>(simd: S, input: &[u8]) -> u8x32<S> {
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
pub(super) fn plain_ascii<S: Simd>(simd: S, input: &[u8]) -> (&[u8], &[u8]) {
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

/// Given what follows an opening quote, writes the text to the scratch buffer. Returns its length
/// and what follows the closing quote.
#[inline(always)]
pub(super) fn string<'a, S: Simd>(
    simd: S,
    mut input: &'a [u8],
    Scratch(out): &mut Scratch,
) -> Option<(usize, &'a [u8])> {
    let mut len = 0;
    loop {
        let Some(room) = out.get_mut(len..).and_then(<[u8]>::first_chunk_mut::<ROOM>) else {
            out.resize(2 * (len + ROOM), 0);
            continue;
        };
        let (text, escapes, stops) = resolve(simd, block(simd, input));
        text.store_slice(&mut room[..BLOCK]);
        if stops == 0 {
            (input, len) = (&input[BLOCK..], len + BLOCK - escapes.count_ones() as usize);
            continue;
        }
        let stop = stops.trailing_zeros();
        let mut written = (stop - (escapes & ((1 << stop) - 1)).count_ones()) as usize;
        input = &input[stop as usize..];
        match input {
            [b'"', rest @ ..] => return Some((len + written, rest)),
            [b'\\', b'u', ..] => {
                // Scripts other than Latin arrive as long runs of these from ASCII-only senders.
                while written <= ROOM - 4 && input.starts_with(b"\\u") {
                    let character;
                    (character, input) = unicode_escape(input)?;
                    written += character.encode_utf8(&mut room[written..]).len();
                }
            }
            [b'\\', letter, rest @ ..] => {
                room[written] = short_escape(*letter)?;
                (input, written) = (rest, written + 1);
            }
            _ => return None,
        }
        len += written;
    }
}

/// Resolves the common escapes, `\n`, `\t` and `\"`, in a block that does not start inside one.
///
/// Returns the text, a bit for each backslash dropped from it, and a bit for each place where the
/// block must stop: the closing quote, a control character, any other escape, or one that is cut.
#[inline(always)]
fn resolve<S: Simd>(simd: S, block: u8x32<S>) -> (u8x32<S>, u64, u64) {
    let (quotes, backslashes) = (block.simd_eq(b'"'), block.simd_eq(b'\\'));
    let (newlines, tabs) = (block.simd_eq(b'n'), block.simd_eq(b't'));
    // Right up to the first `\\`, which is not a common escape and so stops the block.
    let escaped = block.shift_elements_right::<1>(0).simd_eq(b'\\');
    let escapes = backslashes.to_bitmask();
    let stops = (block.simd_lt(b' ') | quotes & !escaped).to_bitmask()
        | escapes & !((quotes | newlines | tabs).to_bitmask() >> 1);

    let splat = |byte| u8x32::splat(simd, byte);
    let text = (escaped & newlines).select(splat(b'\n'), block);
    let text = (escaped & tabs).select(splat(b'\t'), text);
    (text.compress(!backslashes), escapes, stops)
}

fn short_escape(letter: u8) -> Option<u8> {
    match letter {
        b'"' | b'\\' | b'/' => Some(letter),
        b'b' => Some(0x08),
        b'f' => Some(0x0C),
        b'n' => Some(b'\n'),
        b'r' => Some(b'\r'),
        b't' => Some(b'\t'),
        _ => None,
    }
}

/// One `\uXXXX`, or two that form a pair.
#[inline(always)]
fn unicode_escape(input: &[u8]) -> Option<(char, &[u8])> {
    let (unit, rest) = code_unit(input)?;
    if !HIGH.contains(&unit) {
        return Some((char::from_u32(unit.into())?, rest));
    }
    let (low, rest) = code_unit(rest).filter(|(low, _)| LOW.contains(low))?;
    Some((char::decode_utf16([unit, low]).next()?.ok()?, rest))
}

#[inline(always)]
fn code_unit(input: &[u8]) -> Option<(u16, &[u8])> {
    let ([b'\\', b'u', digits @ ..], rest) = input.split_first_chunk::<6>()? else { return None };
    // A byte that is no hex digit is -1, which leaves the whole value negative.
    let value = digits.iter().fold(0, |v, d| v << 4 | i32::from(HEX_DIGITS[usize::from(*d)]));
    Some((u16::try_from(value).ok()?, rest))
}

const HEX_DIGITS: [i8; 256] = {
    let (mut table, mut byte) = ([-1; 256], 0);
    while byte < table.len() {
        if let Some(digit) = (byte as u8 as char).to_digit(16) {
            table[byte] = digit as i8;
        }
        byte += 1;
    }
    table
};
