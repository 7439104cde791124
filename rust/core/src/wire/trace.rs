//! Shows binary frames as lines of text, for a person who is debugging.

use super::binary::{FrameError, Piece, Splitter};
use super::runs::Run;
use crate::json::{write_int, write_string};

/// Turns one direction of a connection into lines. JSON lines pass as they are.
#[derive(Debug, Default)]
pub struct Transcript {
    splitter: Splitter,
    is_broken: bool,
}

impl Transcript {
    /// Takes bytes that are split anywhere. A host's frames hold requests, and a sidecar's runs.
    pub fn feed(&mut self, data: &[u8], is_from_host: bool, max_frame_bytes: usize) -> Vec<u8> {
        let mut out = Vec::new();
        let show = |piece: Piece<'_>| {
            match piece {
                Piece::Lines(lines) => out.extend_from_slice(lines),
                Piece::Frame { text, index } if is_from_host => {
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
            && let Err(error) = self.splitter.feed(data, max_frame_bytes, show)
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
