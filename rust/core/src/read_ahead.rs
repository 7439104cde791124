//! The receiver's half of flow control: how far a stream's sender may go.
//!
//! Offsets count the bytes of chunk frames. The sender may send while its offset is below the
//! limit, and the limit stays one window ahead of what the reader has taken.

use std::collections::VecDeque;
use std::mem;

use crate::chunk::MAX_INT;

/// Credit is granted once this part of the window has come back.
const GRANT_DIVISOR: u64 = 4;
/// The offset is noted this many times a window, so that no chunk has to carry its own cost.
const MARKS_PER_WINDOW: u64 = 16;
/// A lifted stream gets no grant smaller than this part of the window, which saves tiny frames.
const LIFTED_GRANT_DIVISOR: u64 = 16;

/// The sender's offset when it had sent this many distinct chunks.
#[derive(Debug)]
struct Mark {
    chunks: u64,
    offset: u64,
}

/// Invariants: `returned <= received`, and `limit` never falls.
#[derive(Debug, Default)]
pub(crate) struct ReadAhead {
    window: u64,
    limit: u64,
    received: u64,
    returned: u64,
    chunks: u64,
    marks: VecDeque<Mark>,
    /// The caller has been told that a grant is due, and has not fetched it.
    announced: bool,
    lifted: bool,
}

impl ReadAhead {
    pub fn new(window: u64) -> Self {
        let window = window.max(1);
        Self { window, limit: window, ..Self::default() }
    }

    pub fn limit(&self) -> u64 {
        self.limit
    }

    /// Whether the sender has to wait.
    pub fn is_exhausted(&self) -> bool {
        self.received >= self.limit
    }

    /// Counts a chunk's frame; says, once, that a grant is due.
    #[inline]
    pub fn receive(&mut self, cost: usize, is_repeat: bool) -> bool {
        self.received = self.received.saturating_add(cost as u64);
        self.chunks += u64::from(!is_repeat);
        let marked = self.marks.back().map_or(self.returned, |mark| mark.offset);
        // A sender that ignores its credit must not grow the marks.
        if self.received - marked > self.window / MARKS_PER_WINDOW && marked < self.limit {
            self.marks.push_back(Mark { chunks: self.chunks, offset: self.received });
        }
        self.announce(self.lifted && self.is_exhausted())
    }

    /// Notes the reader's progress; says, once, that a grant is due.
    ///
    /// A reader with nothing to read returns everything. Otherwise early chunks could fill the
    /// window, and shut out the one that would release them.
    #[inline]
    pub fn settle(&mut self, taken: u64, caught_up: bool) -> bool {
        if caught_up {
            self.marks.clear();
            self.returned = self.received;
        }
        while let Some(mark) = self.marks.front().filter(|mark| mark.chunks <= taken) {
            self.returned = mark.offset;
            self.marks.pop_front();
        }
        let earned = self.returned.saturating_add(self.window).saturating_sub(self.limit);
        self.announce(earned >= self.least_grant())
    }

    /// From now on the stream's budget sets the limit, and not only its reader.
    pub fn lift(&mut self) {
        (self.lifted, self.announced) = (true, true);
    }

    /// The new limit, if it is higher. `room` is the credit that the stream's budget has room for.
    pub fn grant(&mut self, room: u64) -> Option<u64> {
        self.announced = false;
        let mut limit = self.returned.saturating_add(self.window);
        if self.lifted && room > self.window / LIFTED_GRANT_DIVISOR {
            limit = limit.max(self.received.saturating_add(room));
        }
        let limit = Some(limit.min(MAX_INT)).filter(|limit| *limit > self.limit)?;
        self.limit = limit;
        Some(limit)
    }

    fn least_grant(&self) -> u64 {
        self.window.div_ceil(GRANT_DIVISOR)
    }

    fn announce(&mut self, due: bool) -> bool {
        due && !mem::replace(&mut self.announced, true)
    }
}
