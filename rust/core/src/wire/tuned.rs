//! The decoder for what nearly every frame is: a text or reasoning chunk and nothing else.
//!
//! Its keys must be in wire order, compact or spaced as `json.dumps` does it, and are matched as
//! fixed text. It gives exactly the general decoder's result, or declines.

use fearless_simd::{Level, Simd, dispatch};

use crate::chunk::{Chunk, Kind};
use crate::json::{Scratch, scan, unescape};

#[derive(Debug)]
pub struct TextFrame<'a> {
    pub id: &'a [u8],
    pub seq: u64,
    pub chunk: Chunk<'a>,
    /// How much of the input the frame took, with its line ending.
    pub line_bytes: usize,
}

/// The values that come before the text.
struct Head<'a> {
    id: &'a [u8],
    seq: u64,
    kind: Kind,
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

/// Decodes a frame that is all of `frame`, with the instructions of `level`.
pub fn decode_one<'a>(
    level: Level,
    frame: &'a [u8],
    scratch: &'a mut Scratch,
) -> Option<TextFrame<'a>> {
    dispatch!(level, simd => decode(simd, frame, scratch))
        .filter(|text| text.line_bytes == frame.len())
}

/// Decodes the frame that `input` starts with, which ends at a line ending or with the input.
#[inline(always)]
pub(super) fn decode<'a>(
    simd: impl Simd,
    input: &'a [u8],
    scratch: &'a mut Scratch,
) -> Option<TextFrame<'a>> {
    let (Head { id, seq, kind }, rest) = match input.get(r#"{"jsonrpc":"#.len())? {
        b' ' => head(simd, &SPACED, input)?,
        _ => head(simd, &COMPACT, input)?,
    };
    let rest = match skip(unescape::string(simd, rest, scratch)?, "}}}")? {
        [b'\n', rest @ ..] | [b'\r', b'\n', rest @ ..] | rest @ [] => rest,
        _ => return None,
    };
    let chunk = Chunk::plain(kind, scratch.utf8()?);
    Some(TextFrame { id, seq, chunk, line_bytes: input.len() - rest.len() })
}

/// Everything before the text. Inlined for each layout, so that it compares against constants.
#[inline(always)]
fn head<'a>(simd: impl Simd, layout: &Layout, input: &'a [u8]) -> Option<(Head<'a>, &'a [u8])> {
    let (id, rest) = scan::plain_ascii(simd, skip(input, layout.before_id)?);
    let (seq, rest) = scan::positive_int(skip(rest, layout.before_seq)?)?;
    let (kind, rest) = match skip(rest, layout.before_text) {
        Some(rest) => (Kind::Text, rest),
        None => (Kind::Reasoning, skip(rest, layout.before_reasoning)?),
    };
    Some((Head { id, seq, kind }, rest))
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
