//! How far a reader has got in a reply.

use std::fmt;
use std::str::FromStr;

/// Tells one kept reply from any other of its name, on every host. Random hex digits.
pub type RunId = [u8; 16];

const PAST_FAILURE: &str = "-end";

/// A reader's place in one run of a reply. As text it is `RUN-CHUNKS`, and
/// `RUN-CHUNKS-end` once the reader has had the failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cursor {
    pub run: RunId,
    pub chunks: u64,
    pub is_past_failure: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub struct MalformedCursor;

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&String::from_utf8_lossy(&self.run))?;
        f.write_str("-")?;
        f.write_str(itoa::Buffer::new().format(self.chunks))?;
        f.write_str(if self.is_past_failure { PAST_FAILURE } else { "" })
    }
}

impl FromStr for Cursor {
    type Err = MalformedCursor;

    fn from_str(text: &str) -> Result<Self, MalformedCursor> {
        let before_end = text.strip_suffix(PAST_FAILURE);
        let (run, chunks) = before_end.unwrap_or(text).split_once('-').ok_or(MalformedCursor)?;
        let cursor = Self {
            run: run.as_bytes().try_into().map_err(|_| MalformedCursor)?,
            chunks: chunks.parse().map_err(|_| MalformedCursor)?,
            is_past_failure: before_end.is_some(),
        };
        let is_ours = cursor.run.iter().all(u8::is_ascii_hexdigit) && cursor.to_string() == text;
        is_ours.then_some(cursor).ok_or(MalformedCursor)
    }
}

/// Where an attached stream began. It still gives the stream's cursor when the reply has gone.
#[derive(Debug)]
pub struct ReaderStart {
    pub start: Cursor,
    /// There was nothing left to tell the reader when it attached.
    pub had_everything: bool,
    /// The number of chunks before the reply's own failure, once that is the stream's outcome.
    pub fails_after: Option<u64>,
    /// A chunk has been there for it that is too large to be copied before it is read.
    pub has_large_chunk: bool,
}

impl ReaderStart {
    /// The cursor of a reader that has read `chunks` since it attached, and perhaps the outcome.
    pub fn cursor(&self, chunks: u64, saw_outcome: bool) -> Cursor {
        let is_past_failure = match chunks {
            0 if self.start.is_past_failure => true,
            _ => saw_outcome && self.fails_after == Some(chunks),
        };
        Cursor { run: self.start.run, chunks: self.start.chunks + chunks, is_past_failure }
    }
}
