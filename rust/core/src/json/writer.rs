//! Appends JSON strings and integers to a buffer.
//!
//! As in unescaping, the common escapes are made inside a block, without a branch for each.

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, u8x16, u8x32, u64x2};

use super::scan::{BLOCK, plain_len};
use crate::json::wtf8::{self, SURROGATE_LEAD};

/// Whether each byte is sure to stand for itself in a string.
const IS_PLAIN: [bool; 256] = {
    let (mut table, mut byte) = ([false; 256], 0);
    while byte < table.len() {
        table[byte] = !matches!(byte as u8, ..b' ' | b'"' | b'\\' | SURROGATE_LEAD);
        byte += 1;
    }
    table
};

/// How many bytes one shuffle escapes.
const GROUP: usize = 8;

/// For each set of places in a group, the shuffle that puts a backslash before those. It picks
/// from the group's bytes followed by backslashes.
static SHUFFLES: [[u8; 2 * GROUP]; 1 << GROUP] = {
    let (mut table, mut places) = ([[GROUP as u8; 2 * GROUP]; 1 << GROUP], 0);
    while places < table.len() {
        let (mut from, mut to) = (0, 0);
        while from < GROUP {
            to += places >> from & 1;
            table[places][to] = from as u8;
            (from, to) = (from + 1, to + 1);
        }
        places += 1;
    }
    table
};

/// Whether [`write_string`] would do more than put `text` in quotes.
pub fn needs_escapes(text: &str) -> bool {
    plain_len(text.as_bytes()) < text.len()
}

#[inline]
pub fn write_int(out: &mut Vec<u8>, value: impl itoa::Integer) {
    out.extend_from_slice(itoa::Buffer::new().format(value).as_bytes());
}

/// Writes `wtf8` in quotes. Text that is not ASCII stays raw, but a surrogate is escaped.
pub fn write_string(out: &mut Vec<u8>, wtf8: &[u8]) {
    out.reserve(wtf8.len() + 2 * BLOCK);
    out.push(b'"');
    // Padding a short string to a block costs more than looking at each of its bytes.
    if wtf8.len() < BLOCK && wtf8.iter().all(|byte| IS_PLAIN[usize::from(*byte)]) {
        out.extend_from_slice(wtf8);
    } else {
        dispatch!(Level::new(), simd => escape(simd, out, wtf8));
    }
    out.push(b'"');
}

#[inline(always)]
fn escape<S: Simd>(simd: S, out: &mut Vec<u8>, mut input: &[u8]) {
    // Base64, names and most tokens have nothing to escape, and are copied in one go.
    let plain = input.as_chunks().0.iter().take_while(|block| {
        let block = u8x32::load_array_ref(simd, block);
        let quoting = block.simd_eq(b'"') | block.simd_eq(b'\\');
        (quoting | block.simd_lt(b' ') | block.simd_eq(SURROGATE_LEAD)).to_bitmask() == 0
    });
    if let Some(plain) = input.split_off(..plain.count() * BLOCK) {
        out.extend_from_slice(plain);
    }
    while let Some((block, rest)) = input.split_first_chunk() {
        input = if escape_block(simd, out, block) { rest } else { escape_bytes(out, input) };
    }
    let mut padded = [b' '; BLOCK];
    padded[..input.len()].copy_from_slice(input);
    if escape_block(simd, out, &padded) {
        out.truncate(out.len() - (BLOCK - input.len()));
    } else {
        escape_bytes(out, input);
    }
}

/// Writes a block and returns true, unless it needs a `\u` escape or may end inside a surrogate.
#[inline(always)]
fn escape_block<S: Simd>(simd: S, out: &mut Vec<u8>, block: &[u8; BLOCK]) -> bool {
    let block = u8x32::load_array_ref(simd, block);
    let (newlines, returns) = (block.simd_eq(b'\n'), block.simd_eq(b'\r'));
    let tabs = block.simd_eq(b'\t');
    let escaped = newlines | returns | tabs | block.simd_eq(b'"') | block.simd_eq(b'\\');
    let (leads, highs) =
        (block.simd_eq(SURROGATE_LEAD).to_bitmask(), block.simd_ge(0xA0).to_bitmask());
    let surrogates = leads & (highs >> 1 | 0b11 << (BLOCK - 2));
    if surrogates | (block.simd_lt(b' ') & !escaped).to_bitmask() != 0 {
        return false;
    }

    let splat = |byte| u8x32::splat(simd, byte);
    let text = newlines.select(splat(b'n'), block);
    let text = returns.select(splat(b'r'), text);
    let text = tabs.select(splat(b't'), text);
    let (groups, escaped) = (text.to_array(), escaped.to_bitmask().to_le_bytes());

    let start = out.len();
    out.extend_from_slice(&[0; 2 * BLOCK]);
    let (room, mut len) = (&mut out[start..][..2 * BLOCK], 0);
    for (group, escaped) in groups.as_chunks::<GROUP>().0.iter().zip(escaped) {
        let source = [u64::from_ne_bytes(*group), u64::from_ne_bytes([b'\\'; GROUP])];
        let source: u8x16<S> = u64x2::load_array(simd, source).bitcast();
        let shuffle = u8x16::load_array_ref(simd, &SHUFFLES[usize::from(escaped)]);
        source.swizzle_dyn(shuffle).store_slice(&mut room[len..][..2 * GROUP]);
        len += GROUP + escaped.count_ones() as usize;
    }
    out.truncate(start + len);
    true
}

/// Writes about a block, a byte at a time, and returns the rest.
#[cold]
fn escape_bytes<'a>(out: &mut Vec<u8>, mut input: &'a [u8]) -> &'a [u8] {
    let left = input.len().saturating_sub(BLOCK);
    while input.len() > left {
        if let Some((unit, rest)) = wtf8::split_surrogate(input) {
            write_code_unit(out, unit);
            input = rest;
            continue;
        }
        match input[0] {
            byte @ (b'"' | b'\\') => out.extend([b'\\', byte]),
            b'\n' => out.extend(br"\n"),
            b'\r' => out.extend(br"\r"),
            b'\t' => out.extend(br"\t"),
            0x08 => out.extend(br"\b"),
            0x0C => out.extend(br"\f"),
            byte @ ..b' ' => write_code_unit(out, byte.into()),
            byte => out.push(byte),
        }
        input = &input[1..];
    }
    input
}

fn write_code_unit(out: &mut Vec<u8>, unit: u16) {
    out.extend(br"\u");
    out.extend([12, 8, 4, 0].map(|shift| b"0123456789abcdef"[usize::from(unit >> shift & 0xF)]));
}
