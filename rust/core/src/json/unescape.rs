//! Unescapes a JSON string a block at a time.
//!
//! Replies have an escape every few dozen bytes, at places that no branch predictor can guess. So
//! the common escapes are resolved inside the block, without a branch.

use std::ops::ControlFlow::{self, Break, Continue};

use fearless_simd::prelude::*;
use fearless_simd::u8x32;

use super::RETAINED_BYTES;
use super::scan::{BLOCK, block};
use crate::json::wtf8::{self, HIGH, LOW};

/// The most that one step writes: part of a block, then a run of `\u` escapes.
const ROOM: usize = 8 * BLOCK;
/// Once `\\` comes every this many bytes, resolving it inside blocks costs less than stopping.
const DENSE_PAIR_SPACING: usize = 128;

/// A buffer that holds the last string that was unescaped. Keep one and reuse it.
#[derive(Debug, Default)]
pub struct Scratch {
    /// It is initialised past the string's end, so that whole blocks can be written to it.
    buffer: Vec<u8>,
    len: usize,
}

impl Scratch {
    #[inline(always)]
    pub(crate) fn wtf8(&self) -> &[u8] {
        &self.buffer[..self.len]
    }

    /// The string, if it is UTF-8.
    #[inline(always)]
    pub(crate) fn utf8(&self) -> Option<&str> {
        // A few bytes are checked fastest as part of a whole block, with no loop to mispredict.
        if let Some(block) = self.buffer.first_chunk::<32>()
            && self.len <= block.len()
            && let Ok(block) = str::from_utf8(block)
        {
            return block.get(..self.len);
        }
        simdutf8::basic::from_utf8(self.wtf8()).ok()
    }

    /// Frees the buffer if it has grown very large.
    pub fn trim(&mut self) {
        if self.buffer.len() > RETAINED_BYTES {
            *self = Self::default();
        }
    }
}

/// Unescapes a string into `scratch`. `input` starts after the opening quote, and the result
/// after the closing one. Bytes that are not ASCII are copied unchecked.
#[inline(always)]
pub(crate) fn string<'a, S: Simd>(
    simd: S,
    input: &'a [u8],
    scratch: &mut Scratch,
) -> Option<&'a [u8]> {
    let mut state = Unescaper { input, len: 0, pairs_met: 0 };
    // A single token is short enough to end in its first block.
    if state.step(simd, &mut scratch.buffer, false)?.is_continue() {
        state = finish(simd, state, &mut scratch.buffer)?;
    }
    scratch.len = state.len;
    Some(state.input)
}

/// Unescapes the rest of a long string. If these loops were inlined into a decoder, they could not
/// keep their state in registers.
#[inline(never)]
fn finish<'a, S: Simd>(simd: S, start: Unescaper<'a>, out: &mut Vec<u8>) -> Option<Unescaper<'a>> {
    simd.vectorize(
        #[inline(always)]
        move || {
            let mut state = start;
            while !state.has_dense_pairs() {
                if state.step(simd, out, false)?.is_break() {
                    return Some(state);
                }
            }
            while state.step(simd, out, true)?.is_continue() {}
            Some(state)
        },
    )
}

/// How far the unescaping of one string has come.
#[derive(Clone, Copy)]
struct Unescaper<'a> {
    /// What is still to be read.
    input: &'a [u8],
    /// How many bytes have been written.
    len: usize,
    /// How many times a `\\` has stopped a block.
    pairs_met: usize,
}

impl Unescaper<'_> {
    /// Whether `\\` is frequent, as it is in quoted JSON. Most text has few or none.
    #[inline(always)]
    fn has_dense_pairs(&self) -> bool {
        self.pairs_met * DENSE_PAIR_SPACING > self.len
    }

    /// Unescapes one block, or its start up to and including a rare escape. Breaks after the
    /// closing quote.
    #[inline(always)]
    fn step(&mut self, simd: impl Simd, out: &mut Vec<u8>, pairs: bool) -> Option<ControlFlow<()>> {
        if out.len() < self.len + ROOM {
            grow(out, self.len + ROOM);
        }
        let room = out[self.len..].first_chunk_mut::<ROOM>()?;
        let (text, escapes, stops) = resolve(simd, block(simd, self.input), pairs);
        text.store_slice(&mut room[..BLOCK]);
        if stops == 0 {
            self.input = &self.input[BLOCK..];
            self.len += BLOCK - escapes.count_ones() as usize;
            return Some(Continue(()));
        }
        let stop = stops.trailing_zeros();
        let mut written = (stop - (escapes & ((1 << stop) - 1)).count_ones()) as usize;
        self.input = &self.input[stop as usize..];
        match self.input {
            [b'"', rest @ ..] => {
                (self.input, self.len) = (rest, self.len + written);
                return Some(Break(()));
            }
            [b'\\', b'u', ..] => {
                // Scripts other than Latin arrive as long runs of these from ASCII-only senders.
                while written <= ROOM - 4 && self.input.starts_with(b"\\u") {
                    let bytes;
                    (bytes, self.input) = unicode_escape(self.input, &mut room[written..])?;
                    written += bytes;
                }
            }
            [b'\\', letter, rest @ ..] => {
                room[written] = short_escape(*letter)?;
                (self.input, written) = (rest, written + 1);
                self.pairs_met += usize::from(*letter == b'\\');
            }
            _ => return None,
        }
        self.len += written;
        Some(Continue(()))
    }
}

#[cold]
fn grow(out: &mut Vec<u8>, needed: usize) {
    out.resize(2 * needed, 0);
}

/// Steps over the escape that `input` starts with. Returns `None` if it is invalid.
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
