//! A fast decoder for the commonest frame: a text or reasoning chunk with no other fields.
//!
//! It knows the layouts that JSON libraries write, and matches them as fixed text: keys in wire
//! order or sorted, compact or spaced as `json.dumps` does it. It gives exactly the general
//! decoder's result, or declines.

use fearless_simd::{Level, Simd, dispatch};

use crate::json::{Scratch, scan, unescape};
use crate::stream::chunk::{Chunk, Kind};

/// A frame that this decoder has accepted.
#[derive(Debug)]
pub struct TextFrame<'a> {
    pub id: &'a [u8],
    pub seq: u64,
    pub chunk: Chunk<'a>,
    /// How much of the input the frame took, with its line ending.
    pub line_bytes: usize,
}

/// What varies between frames, besides the text.
struct FrameValues<'a> {
    id: &'a [u8],
    seq: u64,
    kind: Kind,
}

/// The fixed text around a frame's values.
struct FrameLayout {
    envelope: &'static str,
    /// The params in wire order, up to the text.
    before_id: &'static str,
    before_seq: &'static str,
    before_text: &'static str,
    before_reasoning: &'static str,
    /// The params in sorted order, which puts the text first.
    sorted_before_text: &'static str,
    sorted_after_text: &'static str,
    sorted_after_reasoning: &'static str,
    sorted_before_id: &'static str,
}

macro_rules! layout {
    ($colon:literal, $comma:literal) => {
        FrameLayout {
            envelope: concat!(
                concat!(r#"{"jsonrpc""#, $colon, r#""2.0""#, $comma),
                concat!(r#""method""#, $colon, r#""extension/provider/stream/chunk""#, $comma),
                concat!(r#""params""#, $colon, '{'),
            ),
            before_id: concat!(r#""streamId""#, $colon, '"'),
            before_seq: concat!('"', $comma, r#""seq""#, $colon),
            before_text: layout!(before $colon, $comma, r#""text""#),
            before_reasoning: layout!(before $colon, $comma, r#""reasoning""#),
            sorted_before_text: concat!(r#""chunk""#, $colon, r#"{"text""#, $colon, '"'),
            sorted_after_text: layout!(after $colon, $comma, r#""text""#),
            sorted_after_reasoning: layout!(after $colon, $comma, r#""reasoning""#),
            sorted_before_id: concat!($comma, r#""streamId""#, $colon, '"'),
        }
    };
    (before $colon:literal, $comma:literal, $kind:literal) => {
        concat!(
            concat!($comma, r#""chunk""#, $colon, r#"{"type""#, $colon, $kind),
            concat!($comma, r#""text""#, $colon, '"'),
        )
    };
    (after $colon:literal, $comma:literal, $kind:literal) => {
        concat!($comma, r#""type""#, $colon, $kind, '}', $comma, r#""seq""#, $colon)
    };
}

const COMPACT: FrameLayout = layout!(":", ",");
const SPACED: FrameLayout = layout!(": ", ", ");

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
    let spaced = *input.get(r#"{"jsonrpc":"#.len())? == b' ';
    let (values, rest) =
        if spaced { head(simd, &SPACED, input) } else { head(simd, &COMPACT, input) }?;
    let rest = unescape::string(simd, rest, scratch)?;
    let (FrameValues { id, seq, kind }, rest) = match values {
        Some(values) => (values, skip(rest, "}}}")?),
        None if spaced => sorted_tail(simd, &SPACED, rest)?,
        None => sorted_tail(simd, &COMPACT, rest)?,
    };
    let rest = match rest {
        [b'\n', rest @ ..] | [b'\r', b'\n', rest @ ..] | rest @ [] => rest,
        _ => return None,
    };
    let chunk = Chunk::plain(kind, scratch.utf8()?);
    Some(TextFrame { id, seq, chunk, line_bytes: input.len() - rest.len() })
}

/// Matches everything before the text. If the keys are sorted, that part holds no values. This is
/// inlined for each layout, so that it compares against constants.
#[inline(always)]
fn head<'a>(
    simd: impl Simd,
    layout: &FrameLayout,
    input: &'a [u8],
) -> Option<(Option<FrameValues<'a>>, &'a [u8])> {
    let params = skip(input, layout.envelope)?;
    let Some(rest) = skip(params, layout.before_id) else {
        return Some((None, skip(params, layout.sorted_before_text)?));
    };
    let (id, rest) = scan::plain_ascii(simd, rest);
    let (seq, rest) = scan::positive_int(skip(rest, layout.before_seq)?)?;
    let (kind, rest) = kind(rest, layout.before_text, layout.before_reasoning)?;
    Some((Some(FrameValues { id, seq, kind }), rest))
}

/// Matches everything after the text, in a frame whose keys are sorted.
#[inline(always)]
fn sorted_tail<'a>(
    simd: impl Simd,
    layout: &FrameLayout,
    input: &'a [u8],
) -> Option<(FrameValues<'a>, &'a [u8])> {
    let (kind, rest) = kind(input, layout.sorted_after_text, layout.sorted_after_reasoning)?;
    let (seq, rest) = scan::positive_int(rest)?;
    let (id, rest) = scan::plain_ascii(simd, skip(rest, layout.sorted_before_id)?);
    Some((FrameValues { id, seq, kind }, skip(rest, r#""}}"#)?))
}

#[inline(always)]
fn kind<'a>(input: &'a [u8], if_text: &str, if_reasoning: &str) -> Option<(Kind, &'a [u8])> {
    match skip(input, if_text) {
        Some(rest) => Some((Kind::Text, rest)),
        None => Some((Kind::Reasoning, skip(input, if_reasoning)?)),
    }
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
