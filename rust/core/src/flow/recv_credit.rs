//! The receiver's half of flow control for one stream: how far its sender may go, and when to
//! consider another grant.
//!
//! Offsets count the cost of chunks. The sender may send while its offset is below the limit, so
//! its last chunk can go past it.

use std::mem;

use super::Cost;

use crate::flow::read_ahead::ReadAhead;
use crate::stream::chunk::MAX_INT;

/// The credit that a receiver has given one sender. `limit` never falls.
#[derive(Debug, Default)]
pub(crate) struct RecvCredit {
    limit: u64,
    offset: u64,
    /// The offset at which a grant is due, so that a sender seldom has to wait for one.
    renew_at: u64,
    /// A grant is due when the backlog is below this.
    resume_below: usize,
    /// The caller has been told that a grant is due, and has not fetched it.
    announced: bool,
    /// The cost of the largest chunk so far.
    pub largest_chunk: usize,
    pub read_ahead: Option<Box<ReadAhead>>,
}

impl RecvCredit {
    pub fn new(read_ahead_bytes: Option<usize>) -> Self {
        let read_ahead = read_ahead_bytes.map(|bytes| ReadAhead::new(bytes as u64).into());
        Self { read_ahead, ..Self::default() }
    }

    pub fn limit(&self) -> u64 {
        self.limit
    }

    /// The credit that the sender has not used. With none, it has to wait.
    #[inline]
    pub fn unused(&self) -> u64 {
        self.limit.saturating_sub(self.offset)
    }

    /// Counts chunks, and says whether a grant is due.
    #[inline]
    pub fn receive(&mut self, cost: Cost, is_repeat: bool) -> bool {
        self.offset = self.offset.saturating_add(cost.bytes as u64);
        self.largest_chunk = self.largest_chunk.max(cost.largest);
        if let Some(read_ahead) = &mut self.read_ahead {
            read_ahead.receive(self.offset, if is_repeat { 0 } else { cost.chunks });
        }
        self.offset >= self.renew_at
    }

    /// Notes the reader's progress, and says whether a grant is due.
    #[inline]
    pub fn note_read(&mut self, taken: u64, caught_up: bool, backlog: usize) -> bool {
        let earned = self.read_ahead.as_mut().is_some_and(|read_ahead| {
            if caught_up {
                read_ahead.note_caught_up(self.offset);
            }
            read_ahead.note_taken(taken)
        });
        earned || backlog < self.resume_below
    }

    /// Records that a grant is due. Returns true only once after each [`Self::begin_review`], so
    /// that the caller is told once.
    #[inline]
    pub fn announce(&mut self) -> bool {
        !mem::replace(&mut self.announced, true)
    }

    /// Resets the triggers before a grant is decided. If none is made, the next is due when the
    /// credit has run out.
    pub fn begin_review(&mut self) {
        (self.announced, self.resume_below, self.renew_at) = (false, 0, self.limit);
        self.read_ahead.iter_mut().for_each(|read_ahead| read_ahead.count_returned());
    }

    /// Puts the next grant off until the backlog is below `bytes`.
    pub fn wait_for_backlog(&mut self, bytes: usize) {
        self.resume_below = bytes;
    }

    /// Raises the unused credit to `bytes`, or as far as `read_ahead` allows. Returns the limit if
    /// it has risen.
    pub fn top_up(&mut self, bytes: u64) -> Option<u64> {
        let wanted = self.offset.saturating_add(bytes).min(MAX_INT);
        let limit = match &mut self.read_ahead {
            Some(read_ahead) => read_ahead.earned_limit(self.limit)?.min(wanted),
            None => wanted,
        };
        if limit <= self.limit {
            return None;
        }
        self.limit = limit;
        self.renew_at = if limit == wanted { limit - bytes / 2 } else { limit };
        Some(limit)
    }
}
