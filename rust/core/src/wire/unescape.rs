//! Reads a JSON string a block at a time. Declines whatever would need repair.

use wide::u8x32;

use super::RETAINED_BYTES;
use crate::surrogates::{HIGH, LOW};

const BLOCK: usize = 32;

/// Room for unescaped text. It stays initialised, so whole blocks can be written to it.
#[derive(Debug, Default)]
pub struct Scratch(Vec<u8>);

impl Scratch {
    pub(super) fn trim(&mut self) {
        if self.0.len() > RETAINED_BYTES {
            self.0 = Vec::new();
        }
    }
}

/// The next block, padded with NULs: those are never plain, so no scan runs past the input.
#[inline(always)]
fn block(input: &[u8]) -> u8x32 {
    #[cold]
    fn padded(input: &[u8]) -> [u8; BLOCK] {
        let mut block = [0; BLOCK];
        block[..input.len()].copy_from_slice(input);
        block
    }
    u8x32::from_array(input.first_chunk().copied().unwrap_or_else(|| padded(input)))
}

/// One bit for each quote, backslash and control character.
#[inline(always)]
fn specials(block: u8x32) -> u32 {
    let quotes = block.simd_eq(u8x32::splat(b'"'));
    let backslashes = block.simd_eq(u8x32::splat(b'\\'));
    let controls = block.min(u8x32::splat(0x1F)).simd_eq(block);
    (quotes | backslashes | controls).to_bitmask()
}

/// How many leading bytes are ASCII that stands for itself in a string.
#[inline(always)]
pub(super) fn plain_ascii_len(input: &[u8]) -> usize {
    let mut len = 0;
    loop {
        let block = block(&input[len..]);
        let plain = (specials(block) | block.to_bitmask()).trailing_zeros() as usize;
        len += plain;
        if plain < BLOCK {
            return len;
        }
    }
}

/// Given what follows an opening quote, returns the text and what follows the closing quote.
#[inline(always)]
pub(super) fn string<'a>(input: &'a [u8], scratch: &'a mut Scratch) -> Option<(&'a str, &'a [u8])> {
    let (text, rest) = match input.split_at(plain_ascii_len(input)) {
        (text, [b'"', rest @ ..]) => (text, rest),
        _ => unescape(input, &mut scratch.0)?,
    };
    Some((simdutf8::basic::from_utf8(text).ok()?, rest))
}

#[inline(never)]
fn unescape<'a>(mut input: &'a [u8], out: &'a mut Vec<u8>) -> Option<(&'a [u8], &'a [u8])> {
    let mut len = 0;
    loop {
        // One turn writes at most a block, then a block's worth of escapes.
        let Some(room) =
            out.get_mut(len..).and_then(|room| room.first_chunk_mut::<{ 2 * BLOCK }>())
        else {
            out.resize(2 * (len + BLOCK), 0);
            continue;
        };
        let block = block(input);
        room[..BLOCK].copy_from_slice(&block.to_array());
        let specials = specials(block);
        if specials == 0 {
            (input, len) = (&input[BLOCK..], len + BLOCK);
            continue;
        }
        let mut written = specials.trailing_zeros() as usize;
        input = &input[written..];
        match input {
            [b'\\', b'u', ..] => {
                // Scripts other than Latin arrive as long runs of these from ASCII-only senders.
                while written <= room.len() - 4 && input.starts_with(b"\\u") {
                    let character;
                    (character, input) = unicode_escape(input)?;
                    written += character.encode_utf8(&mut room[written..]).len();
                }
            }
            [b'\\', letter, rest @ ..] => {
                room[written] = Some(SHORT_ESCAPES[usize::from(*letter)]).filter(|b| *b != 0)?;
                (input, written) = (rest, written + 1);
            }
            [b'"', rest @ ..] => return Some((&out[..len + written], rest)),
            _ => return None,
        }
        len += written;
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

/// What each letter after a backslash stands for; zero where it is no escape.
const SHORT_ESCAPES: [u8; 256] = {
    let (letters, meanings) = (br#""\/bfnrt"#, b"\"\\/\x08\x0C\n\r\t");
    let (mut table, mut index) = ([0; 256], 0);
    while index < letters.len() {
        table[letters[index] as usize] = meanings[index];
        index += 1;
    }
    table
};
