//! The inbound half of a connection: routes every stream frame in a read, hands back the rest.

use fearless_simd::{Level, Simd, dispatch};
use memchr::memchr;

use super::framer::{Framer, Line, trim};
use super::general::{self, Frame};
use super::tuned;
use crate::Time;
use crate::json::Scratch;
use crate::outcome::Interruption;
use crate::router::Router;

struct TooLong;

#[derive(Debug, Default)]
pub struct FrameReader {
    framer: Framer,
    scratch: Scratch,
    /// Set by an oversized line, after which nothing on the connection is read.
    broken: bool,
}

impl FrameReader {
    /// Takes NDJSON split anywhere. Lines that are not stream frames go to `other`, trimmed.
    pub fn feed(
        &mut self,
        data: &[u8],
        router: &mut Router,
        now: Time,
        mut other: impl FnMut(&[u8]),
    ) {
        if self.broken {
            return;
        }
        let (level, scratch) = (Level::new(), &mut self.scratch);
        let mut fed = Ok(());
        self.framer.feed_runs(data, router.limits().max_frame_bytes, |run| {
            fed = match (&fed, run) {
                (Ok(()), Line::Whole(lines)) => {
                    dispatch!(level, simd => route_lines(simd, lines, scratch, router, now, &mut other))
                }
                _ => Err(TooLong),
            }
        });
        self.scratch.trim();
        if fed.is_err() {
            self.refuse(router, now);
        }
    }

    /// Takes one whole frame; says whether it was a stream frame.
    pub fn feed_frame(&mut self, message: &[u8], router: &mut Router, now: Time) -> bool {
        let frame = message.strip_suffix(b"\n").unwrap_or(message);
        if frame.len() >= router.limits().max_frame_bytes {
            self.refuse(router, now);
            return false;
        }
        let routed = match tuned::decode_one(Level::new(), frame, &mut self.scratch) {
            Some(prose) => {
                router.route_chunk(prose.id, prose.seq, prose.chunk, frame.len() + 1, now);
                true
            }
            None => route_frame(trim(frame), router, now),
        };
        self.scratch.trim();
        routed
    }

    /// Treats a last line without LF as whole, unless its JSON was cut short.
    pub fn finish(&mut self, router: &mut Router, now: Time, other: impl FnMut(&[u8])) {
        if general::is_json(self.framer.unfinished()) {
            self.feed(b"\n", router, now, other);
        }
    }

    fn refuse(&mut self, router: &mut Router, now: Time) {
        self.broken = true;
        self.framer = Framer::default();
        let max_frame_bytes = router.limits().max_frame_bytes;
        router.disconnect(Interruption::FrameTooLarge { max_frame_bytes }, now);
    }
}

#[inline(always)]
fn route_lines(
    simd: impl Simd,
    mut lines: &[u8],
    scratch: &mut Scratch,
    router: &mut Router,
    now: Time,
    other: &mut impl FnMut(&[u8]),
) -> Result<(), TooLong> {
    let limit = router.limits().max_frame_bytes;
    while !lines.is_empty() {
        // The tuned decoder finds the end of its line as it goes, which saves a pass.
        if let Some(prose) = tuned::decode(simd, lines, scratch)
            && prose.line_bytes <= limit
        {
            lines = &lines[prose.line_bytes..];
            router.route_chunk(prose.id, prose.seq, prose.chunk, prose.line_bytes, now);
            continue;
        }
        let line_bytes = memchr(b'\n', lines).map_or(lines.len(), |newline| newline + 1);
        if line_bytes > limit {
            return Err(TooLong);
        }
        let line = trim(&lines[..line_bytes]);
        if !line.is_empty() && !route_frame(line, router, now) {
            other(line);
        }
        lines = &lines[line_bytes..];
    }
    Ok(())
}

#[inline(never)]
fn route_frame(line: &[u8], router: &mut Router, now: Time) -> bool {
    match general::decode(line) {
        Frame::Chunk { id, seq, chunk } => {
            router.route_chunk(id.as_bytes(), seq, chunk, line.len() + 1, now)
        }
        Frame::End { id, end } => router.route_end(id.as_bytes(), end, now),
        Frame::Bad { id, fault } => router.route_bad_frame(id.as_bytes(), fault, now),
        Frame::Rpc => return false,
        Frame::Noise => {
            router.count_noise();
            return false;
        }
    }
    true
}
