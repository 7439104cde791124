//! Shows a connection's traffic as lines of text, for a person who is debugging.

use std::mem;

use super::binary::{FrameError, Piece, Splitter};
use super::runs::Run;
use crate::json::{self, write_int, write_string};

/// How much of a line is kept: more than is shown after redaction, even in four-byte characters.
const KEPT_BYTES: usize = 128 << 10;

/// Turns one direction of a connection into lines. JSON lines and stray output pass as they are.
#[derive(Debug, Default)]
pub struct Transcript {
    /// Present once binary frames may come.
    frames: Option<BinaryFrames>,
    unfinished: Vec<u8>,
}

/// Writes binary frames as lines.
#[derive(Debug)]
struct BinaryFrames {
    splitter: Splitter,
    /// A host's frames hold requests, and a sidecar's runs.
    is_from_host: bool,
    max_frame_bytes: usize,
    is_broken: bool,
}

impl Transcript {
    pub fn expect_binary_frames(&mut self, is_from_host: bool, max_frame_bytes: usize) {
        let splitter = Splitter::default();
        self.frames =
            Some(BinaryFrames { splitter, is_from_host, max_frame_bytes, is_broken: false });
    }

    /// Takes bytes that are split anywhere, and returns the lines that they complete.
    pub fn feed(&mut self, data: &[u8]) -> Vec<String> {
        let shown = self.frames.as_mut().map(|frames| frames.show(data));
        let mut lines = Vec::new();
        for piece in shown.as_deref().unwrap_or(data).split_inclusive(|&byte| byte == b'\n') {
            let text = piece.strip_suffix(b"\n").unwrap_or(piece);
            self.unfinished.extend(text.iter().take(KEPT_BYTES - self.unfinished.len()));
            if text.len() < piece.len() {
                lines.push(self.take_line());
            }
        }
        lines
    }

    /// Returns a last line that the sender never finished.
    pub fn finish(&mut self) -> Option<String> {
        (!self.unfinished.is_empty()).then(|| self.take_line())
    }

    fn take_line(&mut self) -> String {
        json::lossy(&mem::take(&mut self.unfinished)).into_owned()
    }
}

impl BinaryFrames {
    fn show(&mut self, data: &[u8]) -> Vec<u8> {
        let mut out = Vec::new();
        let show = |piece: Piece<'_>| {
            match piece {
                Piece::Lines(lines) => out.extend_from_slice(lines),
                Piece::Frame { text, index } if self.is_from_host => {
                    out.extend_from_slice(index.trim_ascii_end());
                    out.extend_from_slice(b" with the text ");
                    write_string(&mut out, text.as_bytes());
                    out.push(b'\n');
                }
                Piece::Frame { text, index } => {
                    return Run::read_all(text, index, |run| write_run(&mut out, run));
                }
            }
            Ok::<(), FrameError>(())
        };
        if !self.is_broken
            && let Err(error) = self.splitter.feed(data, self.max_frame_bytes, show)
        {
            self.is_broken = true;
            out.extend_from_slice(format!("{error}\n").as_bytes());
        }
        out
    }
}

fn write_run(out: &mut Vec<u8>, run: Run<'_>) {
    out.extend_from_slice(b"run of stream ");
    write_int(out, run.key);
    out.extend_from_slice(format!(" from seq {}, {}:", run.first_seq, run.kind.name()).as_bytes());
    for (_, chunk) in run.chunks() {
        out.push(b' ');
        write_string(out, chunk.text.as_bytes());
    }
    out.push(b'\n');
}
