//! Keeps a stream's sender at most `read_ahead_bytes` ahead of its reader. That distance is called
//! the window here.

use std::collections::VecDeque;

/// Credit is granted once the reader has consumed `1 / this` of the window.
const GRANT_DIVISOR: u64 = 4;
/// How many [`Mark`]s are made in each window. They spare storing a cost with every chunk.
const MARKS_PER_WINDOW: u64 = 16;

/// The sender's offset when it had sent this many distinct chunks.
#[derive(Debug)]
struct Mark {
    chunks: u64,
    offset: u64,
}

/// The reader's position in one stream, measured in the sender's offsets.
#[derive(Debug, Default)]
pub(crate) struct ReadAhead {
    /// The size of the window.
    bytes: u64,
    /// The offset up to which the reader has taken everything.
    returned: u64,
    /// What `returned` was when a grant was last considered.
    counted: u64,
    chunks: u64,
    marks: VecDeque<Mark>,
}

impl ReadAhead {
    pub fn new(bytes: u64) -> Self {
        Self { bytes: bytes.max(1), ..Self::default() }
    }

    /// Notes this many new chunks, which have brought the sender to `offset`.
    #[inline]
    pub fn receive(&mut self, offset: u64, chunks: usize) {
        self.chunks += chunks as u64;
        let marked = self.marks.back().map_or(self.returned, |mark| mark.offset);
        // A sender that ignores its credit must not grow the marks.
        if offset - marked > self.bytes / MARKS_PER_WINDOW && marked < self.end() {
            self.marks.push_back(Mark { chunks: self.chunks, offset });
        }
    }

    /// Notes that the reader has taken this many chunks. Says whether that has earned a grant.
    #[inline]
    pub fn note_taken(&mut self, chunks: u64) -> bool {
        while let Some(mark) = self.marks.front().filter(|mark| mark.chunks <= chunks) {
            self.returned = mark.offset;
            self.marks.pop_front();
        }
        self.returned - self.counted >= self.least_grant()
    }

    /// Notes that the reader has nothing left to read, which frees the window up to `offset`.
    /// Otherwise early chunks could fill the window, and shut out the one that would release them.
    #[inline]
    pub fn note_caught_up(&mut self, offset: u64) {
        self.marks.clear();
        self.returned = offset;
    }

    /// Marks the reading so far as considered, so that only further reading earns a grant.
    pub fn count_returned(&mut self) {
        self.counted = self.returned;
    }

    /// The highest limit that the reader has earned, if that is worth a grant over `limit`.
    pub fn earned_limit(&mut self, limit: u64) -> Option<u64> {
        if self.end().saturating_sub(limit) >= self.least_grant() {
            return Some(self.end());
        }
        self.counted = limit.saturating_sub(self.bytes);
        None
    }

    fn end(&self) -> u64 {
        self.returned.saturating_add(self.bytes)
    }

    fn least_grant(&self) -> u64 {
        self.bytes.div_ceil(GRANT_DIVISOR)
    }
}
