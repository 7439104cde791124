//! The decoder for what nearly every frame is: a text or reasoning chunk with its keys in wire
//! order, compact or spaced as `json.dumps` does it.
//!
//! It gives exactly the general decoder's result, or declines.

use super::unescape::{self, Scratch};
use crate::chunk::{Chunk, Kind};

#[derive(Debug)]
pub struct Prose<'a> {
    pub id: &'a [u8],
    pub seq: u64,
    pub chunk: Chunk<'a>,
    /// How much of the input the frame took, with its line ending.
    pub line_bytes: usize,
}

/// The fixed text around a frame's values.
struct Layout {
    before_id: &'static str,
    before_seq: &'static str,
    before_text: &'static str,
    before_reasoning: &'static str,
}

macro_rules! layout {
    ($colon:literal, $comma:literal) => {
        Layout {
            before_id: concat!(
                concat!(r#"{"jsonrpc""#, $colon, r#""2.0""#, $comma),
                concat!(r#""method""#, $colon, r#""extension/provider/stream/chunk""#, $comma),
                concat!(r#""params""#, $colon, r#"{"streamId""#, $colon, '"'),
            ),
            before_seq: concat!('"', $comma, r#""seq""#, $colon),
            before_text: layout!($colon, $comma, r#""text""#),
            before_reasoning: layout!($colon, $comma, r#""reasoning""#),
        }
    };
    ($colon:literal, $comma:literal, $kind:literal) => {
        concat!(
            concat!($comma, r#""chunk""#, $colon, r#"{"type""#, $colon, $kind),
            concat!($comma, r#""text""#, $colon, '"'),
        )
    };
}

const COMPACT: Layout = layout!(":", ",");
const SPACED: Layout = layout!(": ", ", ");

/// Decodes the frame that `input` starts with, which ends at a line ending or with the input.
#[inline(always)]
pub fn decode<'a>(input: &'a [u8], scratch: &'a mut Scratch) -> Option<Prose<'a>> {
    match input.get(r#"{"jsonrpc":"#.len())? {
        b' ' => decode_as(&SPACED, input, scratch),
        _ => decode_as(&COMPACT, input, scratch),
    }
}

/// Inlined for each layout, so that its comparisons are against constants.
#[inline(always)]
fn decode_as<'a>(layout: &Layout, input: &'a [u8], scratch: &'a mut Scratch) -> Option<Prose<'a>> {
    let rest = skip(input, layout.before_id)?;
    let (id, rest) = rest.split_at(unescape::plain_ascii_len(rest));
    let (seq, rest) = seq(skip(rest, layout.before_seq)?)?;
    let (kind, rest) = match skip(rest, layout.before_text) {
        Some(rest) => (Kind::Text, rest),
        None => (Kind::Reasoning, skip(rest, layout.before_reasoning)?),
    };
    let (text, rest) = unescape::string(rest, scratch)?;
    let rest = match skip(rest, "}}}")? {
        [b'\n', rest @ ..] | [b'\r', b'\n', rest @ ..] | rest @ [] => rest,
        _ => return None,
    };
    Some(Prose { id, seq, chunk: Chunk::plain(kind, text), line_bytes: input.len() - rest.len() })
}

/// Steps over fixed text, 16 bytes at a time: longer comparisons would become calls to `memcmp`.
#[inline(always)]
fn skip<'a>(input: &'a [u8], fixed: &str) -> Option<&'a [u8]> {
    let (head, rest) = input.split_at_checked(fixed.len())?;
    let (blocks, tail) = head.as_chunks::<16>();
    let (fixed_blocks, fixed_tail) = fixed.as_bytes().as_chunks::<16>();
    let same = blocks.iter().zip(fixed_blocks).all(|(block, fixed)| block == fixed);
    (same && tail == fixed_tail).then_some(rest)
}

/// A positive integer of at most 18 digits, which cannot overflow.
#[inline(always)]
fn seq(input: &[u8]) -> Option<(u64, &[u8])> {
    let (mut value, mut digits) = (0, 0);
    for digit in input.iter().take(18).take_while(|byte| byte.is_ascii_digit()) {
        value = value * 10 + u64::from(digit - b'0');
        digits += 1;
    }
    (digits > 0 && input[0] != b'0').then(|| (value, &input[digits..]))
}
