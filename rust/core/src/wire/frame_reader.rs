//! A host's input. Chunks and ends go to the router, and every other line goes back to the caller.

use fearless_simd::{Level, Simd, dispatch};
use memchr::memchr;

use super::binary::{FrameError, Piece, Splitter};
use super::envelope::Envelope;
use super::fast_path;
use super::fields::Buffers;
use super::framer::{Framer, Line, trim};
use super::general::{self, Frame};
use super::runs::Run;
use super::typos::Suspect;
use crate::Time;
use crate::json::{self, Reader};
use crate::router::Router;
use crate::stream::outcome::Interruption;

/// A line that is not a stream frame.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OtherLine<'a> {
    /// Trimmed, and otherwise as it came.
    pub line: &'a [u8],
    /// `None` for noise: a line that is not JSON-RPC 2.0, or a frame that names no stream.
    pub envelope: Option<Envelope<'a>>,
}

/// Reads what a sidecar sends.
#[derive(Debug, Default)]
pub struct FrameReader {
    /// Present once binary frames have been agreed.
    splitter: Option<Splitter>,
    framer: Framer,
    buffers: Buffers,
    /// Set by an oversized or damaged frame, after which nothing on the connection is read.
    broken: bool,
}

impl FrameReader {
    /// From now on, the peer may send binary frames between its lines.
    pub fn accept_runs(&mut self) {
        self.splitter.get_or_insert_default();
    }

    /// Takes bytes that are split anywhere. Lines that are neither blank nor stream frames go to
    /// `other`.
    pub fn feed(
        &mut self,
        data: &[u8],
        router: &mut Router,
        now: Time,
        mut other: impl FnMut(&mut Router, OtherLine<'_>),
    ) {
        let Self { splitter, framer, buffers, broken: false } = self else { return };
        let max_frame_bytes = router.limits().max_frame_bytes;
        let mut route = |piece: Piece<'_>| match piece {
            Piece::Lines(data) => route_split_lines(data, framer, buffers, router, now, &mut other),
            Piece::Frame { text, index } => {
                router.preload(Run::keys(index));
                Run::read_all(text, index, |run| router.route_run(run, now))
            }
        };
        let routed = match splitter {
            Some(splitter) => splitter.feed(data, max_frame_bytes, route),
            None => route(Piece::Lines(data)),
        };
        self.buffers.trim();
        if let Err(error) = routed {
            self.give_up(error, router, now);
        }
    }

    /// Takes one whole frame; says whether it was a stream frame.
    pub fn feed_frame(&mut self, message: &[u8], router: &mut Router, now: Time) -> bool {
        let frame = message.strip_suffix(b"\n").unwrap_or(message);
        let (cost, mut routed) = (frame.len() + 1, true);
        if cost > router.limits().max_frame_bytes {
            self.give_up(FrameError::TooLarge, router, now);
            return false;
        }
        match fast_path::decode_one(Level::new(), frame, &mut self.buffers.text) {
            Some(text) => router.route_chunk(text.id, text.seq, text.chunk, cost, now),
            None => {
                _ = route_line(trim(frame), cost, &mut self.buffers, router, now, &mut |_, _| {
                    routed = false
                })
            }
        }
        self.buffers.trim();
        routed
    }

    /// Treats a last line without LF as whole, unless its JSON was cut short.
    pub fn finish(
        &mut self,
        router: &mut Router,
        now: Time,
        other: impl FnMut(&mut Router, OtherLine<'_>),
    ) {
        let line = json::lossy(self.framer.unfinished());
        let mut reader = Reader::new(&line);
        if reader.skip().is_ok() && reader.end().is_ok() {
            self.feed(b"\n", router, now, other);
        }
    }

    /// Ends the connection, as there is no telling which streams have lost chunks.
    fn give_up(&mut self, error: FrameError, router: &mut Router, now: Time) {
        *self = Self { broken: true, ..Self::default() };
        let max_frame_bytes = router.limits().max_frame_bytes;
        let loss = match error {
            FrameError::TooLarge => Interruption::FrameTooLarge { max_frame_bytes },
            FrameError::Damaged(_) => {
                Interruption::Disconnected(format!("the peer sent {error}").into())
            }
        };
        router.disconnect(loss, now);
    }
}

/// Routes the lines that `data` completes.
fn route_split_lines(
    data: &[u8],
    framer: &mut Framer,
    buffers: &mut Buffers,
    router: &mut Router,
    now: Time,
    other: &mut dyn FnMut(&mut Router, OtherLine<'_>),
) -> Result<(), FrameError> {
    let mut fits = true;
    framer.feed_batches(data, router.limits().max_frame_bytes, |batch| {
        fits = match batch {
            Line::Whole(lines) if fits => dispatch!(Level::new(), simd => {
                route_lines(simd, lines, buffers, router, now, other)
            }),
            _ => false,
        }
    });
    if fits { Ok(()) } else { Err(FrameError::TooLarge) }
}

/// Routes whole lines. Returns false at the first line that is too long.
#[inline(always)]
fn route_lines(
    simd: impl Simd,
    mut lines: &[u8],
    buffers: &mut Buffers,
    router: &mut Router,
    now: Time,
    other: &mut dyn FnMut(&mut Router, OtherLine<'_>),
) -> bool {
    let limit = router.limits().max_frame_bytes;
    // A sender keeps to one layout, so one that the fast path declines is not offered again.
    let mut other_layout = false;
    while !lines.is_empty() {
        // The fast path finds the end of its line as it goes, which saves a pass.
        if !other_layout
            && let Some(text) = fast_path::decode(simd, lines, &mut buffers.text)
            && text.line_bytes <= limit
        {
            lines = &lines[text.line_bytes..];
            router.route_chunk(text.id, text.seq, text.chunk, text.line_bytes, now);
            continue;
        }
        let line_bytes = memchr(b'\n', lines).map_or(lines.len(), |newline| newline + 1);
        if line_bytes > limit {
            return false;
        }
        let line = trim(&lines[..line_bytes]);
        if !line.is_empty() {
            other_layout |= route_line(line, line_bytes, buffers, router, now, other);
        }
        lines = &lines[line_bytes..];
    }
    true
}

/// Routes one line by the general decoder, and says whether it was a chunk of only text. `cost` is
/// the length of the line before it was trimmed.
#[inline(never)]
fn route_line(
    line: &[u8],
    cost: usize,
    buffers: &mut Buffers,
    router: &mut Router,
    now: Time,
    other: &mut dyn FnMut(&mut Router, OtherLine<'_>),
) -> bool {
    let text = json::lossy(line);
    let (mut frame, suspect) = general::decode(&text, buffers);
    if let Some(Suspect { hint, stream_id }) = suspect {
        router.count_suspect(hint);
        match (&frame, stream_id) {
            (Frame::Chunk { .. } | Frame::End { .. }, Some(id)) => {
                frame = Frame::Bad { id, fault: hint };
            }
            // It goes on as what it is too, since a request is owed its answer.
            (Frame::Rpc(_) | Frame::Noise, Some(id)) => {
                router.route_bad_frame(id.as_bytes(), hint, now);
            }
            _ => {}
        }
    }
    match frame {
        Frame::Chunk { id, seq, chunk } => {
            let only_text = chunk.extras.is_none() && !chunk.text.is_empty();
            router.route_chunk(id.as_bytes(), seq, chunk, cost, now);
            return only_text;
        }
        Frame::End { id, end } => router.route_end(id.as_bytes(), end, now),
        Frame::Bad { id, fault } => router.route_bad_frame(id.as_bytes(), fault, now),
        Frame::Rpc(envelope) => other(router, OtherLine { line, envelope: Some(envelope) }),
        Frame::Noise => {
            router.count_noise();
            other(router, OtherLine { line, envelope: None });
        }
    }
    false
}
