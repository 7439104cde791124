//! The inbound half of a connection: routes every stream frame in a read, hands back the rest.

use fearless_simd::{Level, Simd, dispatch};
use memchr::memchr;

use super::envelope::Envelope;
use super::fields::Buffers;
use super::framer::{Framer, Line, trim};
use super::general::{self, Frame};
use super::typos::Suspect;
use super::{fast_path, packed};
use crate::Time;
use crate::json::{self, Reader, Scratch};
use crate::router::Router;
use crate::stream::outcome::Interruption;

/// A line that is not a stream frame.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Other<'a> {
    /// Trimmed, and otherwise as it came.
    pub line: &'a [u8],
    /// `None` for noise: a line that is not JSON-RPC 2.0, or a frame that names no stream.
    pub envelope: Option<Envelope<'a>>,
}

#[derive(Debug, Default)]
pub struct FrameReader {
    framer: Framer,
    buffers: Buffers,
    /// Set by an oversized line, after which nothing on the connection is read.
    broken: bool,
}

impl FrameReader {
    /// Takes NDJSON split anywhere. Lines that are neither blank nor stream frames go to `other`.
    pub fn feed(
        &mut self,
        data: &[u8],
        router: &mut Router,
        now: Time,
        mut other: impl FnMut(&mut Router, Other<'_>),
    ) {
        if self.broken {
            return;
        }
        let (buffers, mut fits) = (&mut self.buffers, true);
        self.framer.feed_runs(data, router.limits().max_frame_bytes, |run| {
            fits = match run {
                Line::Whole(lines) if fits => dispatch!(Level::new(), simd => {
                    route_lines(simd, lines, buffers, router, now, &mut other)
                }),
                _ => false,
            }
        });
        self.buffers.trim();
        if !fits {
            self.refuse(router, now);
        }
    }

    /// Takes one whole frame; says whether it was a stream frame.
    pub fn feed_frame(&mut self, message: &[u8], router: &mut Router, now: Time) -> bool {
        let frame = message.strip_suffix(b"\n").unwrap_or(message);
        let (cost, mut routed) = (frame.len() + 1, true);
        if cost > router.limits().max_frame_bytes {
            self.refuse(router, now);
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
        other: impl FnMut(&mut Router, Other<'_>),
    ) {
        let line = json::lossy(self.framer.unfinished());
        let mut reader = Reader::new(&line);
        if reader.skip().is_ok() && reader.end().is_ok() {
            self.feed(b"\n", router, now, other);
        }
    }

    fn refuse(&mut self, router: &mut Router, now: Time) {
        *self = Self { broken: true, ..Self::default() };
        let max_frame_bytes = router.limits().max_frame_bytes;
        router.disconnect(Interruption::FrameTooLarge { max_frame_bytes }, now);
    }
}

/// Returns false at the first line that is too long.
#[inline(always)]
fn route_lines(
    simd: impl Simd,
    mut lines: &[u8],
    buffers: &mut Buffers,
    router: &mut Router,
    now: Time,
    other: &mut dyn FnMut(&mut Router, Other<'_>),
) -> bool {
    let limit = router.limits().max_frame_bytes;
    // A sender keeps to one layout, so one that the tuned decoder declines is not offered again.
    let mut other_layout = false;
    while !lines.is_empty() {
        // The tuned decoder finds the end of its line as it goes, which saves a pass.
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

/// `cost` is the length of the line before it was trimmed. Says whether it was a chunk of only text.
#[inline(never)]
fn route_line(
    line: &[u8],
    cost: usize,
    buffers: &mut Buffers,
    router: &mut Router,
    now: Time,
    other: &mut dyn FnMut(&mut Router, Other<'_>),
) -> bool {
    let text = json::lossy(line);
    if let Some(params) = text.strip_prefix(packed::HEAD) {
        packed::route(params, &mut buffers.text, router, now);
        return false;
    }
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
        Frame::Rpc(Envelope { id: None, method: Some(method), params: Some(params), .. })
            if method == packed::METHOD =>
        {
            packed::route(&json::lossy(params), &mut Scratch::default(), router, now);
        }
        Frame::Rpc(envelope) => other(router, Other { line, envelope: Some(envelope) }),
        Frame::Noise => {
            router.count_noise();
            other(router, Other { line, envelope: None });
        }
    }
    false
}
