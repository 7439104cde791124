//! Unescapes a JSON string a block at a time.
//!
//! Replies have an escape every few dozen bytes, at places that no branch predictor can guess. So
//! the common escapes are resolved inside the block, without a branch.

use fearless_simd::prelude::*;
use fearless_simd::u8x32;

use super::scan::{BLOCK, block};
use super::scratch::Scratch;
use crate::wtf8::{self, HIGH, LOW};

/// The most that one turn writes: part of a block, then a run of `\u` escapes.
const ROOM: usize = 8 * BLOCK;
/// With a `\\` in every stretch of this many bytes, stopping for each costs more than resolving them in blocks.
const DENSE_PAIR_SPACING: usize = 128;

/// Given what follows an opening quote, writes the text to the scratch buffer. Returns what
/// follows the closing quote. Bytes that are not ASCII are copied unchecked.
#[inline(always)]
pub(crate) fn string<'a, S: Simd>(
    simd: S,
    input: &'a [u8],
    scratch: &mut Scratch,
) -> Option<&'a [u8]> {
    append::<S, false>(simd, input, scratch, 0)
}

/// Takes over in a string with many `\\`, such as quoted JSON. Other text has few or none.
#[inline(never)]
fn append_with_pairs<'a, S: Simd>(
    simd: S,
    input: &'a [u8],
    scratch: &mut Scratch,
    len: usize,
) -> Option<&'a [u8]> {
    simd.vectorize(
        #[inline(always)]
        || append::<S, true>(simd, input, scratch, len),
    )
}

/// Unescapes the rest of a string, of which `len` bytes are in the scratch buffer.
#[inline(always)]
fn append<'a, S: Simd, const PAIRS: bool>(
    simd: S,
    mut input: &'a [u8],
    scratch: &mut Scratch,
    mut len: usize,
) -> Option<&'a [u8]> {
    let (out, mut pairs) = (&mut scratch.buffer, 0);
    loop {
        let Some(room) = out.get_mut(len..).and_then(<[u8]>::first_chunk_mut::<ROOM>) else {
            out.resize(2 * (len + ROOM), 0);
            continue;
        };
        let (text, escapes, stops) = resolve(simd, block(simd, input), PAIRS);
        text.store_slice(&mut room[..BLOCK]);
        if stops == 0 {
            (input, len) = (&input[BLOCK..], len + BLOCK - escapes.count_ones() as usize);
            continue;
        }
        let stop = stops.trailing_zeros();
        let mut written = (stop - (escapes & ((1 << stop) - 1)).count_ones()) as usize;
        input = &input[stop as usize..];
        match input {
            [b'"', rest @ ..] => {
                scratch.len = len + written;
                return Some(rest);
            }
            [b'\\', b'u', ..] => {
                // Scripts other than Latin arrive as long runs of these from ASCII-only senders.
                while written <= ROOM - 4 && input.starts_with(b"\\u") {
                    let bytes;
                    (bytes, input) = unicode_escape(input, &mut room[written..])?;
                    written += bytes;
                }
            }
            [b'\\', b'\\', ..] if !PAIRS && (pairs + 1) * DENSE_PAIR_SPACING > len => {
                return append_with_pairs(simd, input, scratch, len + written);
            }
            [b'\\', letter, rest @ ..] => {
                room[written] = short_escape(*letter)?;
                (input, written) = (rest, written + 1);
                pairs += usize::from(*letter == b'\\');
            }
            _ => return None,
        }
        len += written;
    }
}

/// What follows the escape that `input` starts with, if it is a valid one.
#[inline]
pub(super) fn skip_escape(input: &[u8]) -> Option<&[u8]> {
    match input {
        [b'\\', b'u', ..] => code_unit(input).map(|(_, rest)| rest),
        [b'\\', letter, rest @ ..] => short_escape(*letter).map(|_| rest),
        _ => None,
    }
}

/// Resolves the common escapes, `\n`, `\t` and `\"`, in a block that does not start inside one.
/// With `pairs` it also resolves a `\\` that starts a run of backslashes, which takes longer.
///
/// Returns the text, a bit for each backslash dropped from it, and a bit for each place where the
/// block must stop: the closing quote, a control character, any other escape, or one that is cut.
#[inline(always)]
fn resolve<S: Simd>(simd: S, block: u8x32<S>, pairs: bool) -> (u8x32<S>, u64, u64) {
    let (quotes, backslashes) = (block.simd_eq(b'"'), block.simd_eq(b'\\'));
    let (newlines, tabs) = (block.simd_eq(b'n'), block.simd_eq(b't'));
    let common = quotes | newlines | tabs;
    // `escaped` may be wrong after a `\\` that is not common, but the block stops there.
    let one_after = block.shift_elements_right::<1>(0).simd_eq(b'\\');
    let (common, dropped, escaped) = if pairs {
        let two_after = block.shift_elements_right::<2>(0).simd_eq(b'\\');
        let three_after = block.shift_elements_right::<3>(0).simd_eq(b'\\');
        let escaped = one_after & (!two_after | three_after);
        (common | backslashes & !two_after, backslashes & !escaped, escaped)
    } else {
        (common, backslashes, one_after)
    };
    let escapes = dropped.to_bitmask();
    let stops = (block.simd_lt(b' ') | quotes & !escaped).to_bitmask()
        | escapes & !(common.to_bitmask() >> 1);

    let splat = |byte| u8x32::splat(simd, byte);
    let text = (escaped & newlines).select(splat(b'\n'), block);
    let text = (escaped & tabs).select(splat(b'\t'), text);
    (text.compress(!dropped), escapes, stops)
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

/// Writes one `\uXXXX`, or two that form a pair, to `out`. Returns the bytes written and the rest.
#[inline(always)]
fn unicode_escape<'a>(input: &'a [u8], out: &mut [u8]) -> Option<(usize, &'a [u8])> {
    let (unit, rest) = code_unit(input)?;
    if let Some(character) = char::from_u32(unit.into()) {
        return Some((character.encode_utf8(out).len(), rest));
    }
    if let Some((low, rest)) = code_unit(rest)
        && HIGH.contains(&unit)
        && LOW.contains(&low)
    {
        let character = char::decode_utf16([unit, low]).next()?.ok()?;
        return Some((character.encode_utf8(out).len(), rest));
    }
    out[..3].copy_from_slice(&wtf8::encode_surrogate(unit));
    Some((3, rest))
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
