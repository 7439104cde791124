//! The seq window, the pending map and the frozen end, which together put chunks in order.
//!
//! A chunk is the next one, a repeat, or early. An early one is held in the pending map if it is
//! within the window. The first end fixes the last seq, and whatever contradicts it is refused.

use foldhash::HashMap;

use crate::stream::chunk::{Chunk, End};
use crate::stream::outcome::Interruption;

/// A full map grows this many times over, so that a shuffled stream seldom rehashes.
const GROWTH: usize = 4;

/// How a chunk's seq compares with the next one that is due.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Arrival {
    Repeat,
    Next,
    Early,
}

/// The order of one stream's chunks. Its invariants are:
/// - every seq up to `released` has left, and every pending seq is above it;
/// - once set, `end` never changes, and no released or pending seq is above its `last_seq`;
/// - a refusal changes nothing.
#[derive(Debug, Default)]
pub(crate) struct Window {
    released: u64,
    /// The early chunks, by seq. It is a map so that its memory depends on what is held, and not on
    /// the width of the window.
    pending: HashMap<u64, Chunk<'static>>,
    pending_bytes: usize,
    end: Option<End>,
}

impl Window {
    /// Classifies a chunk by its seq. It is an error to be past the end, or `window` or more ahead.
    #[inline]
    pub fn arrival(&self, seq: u64, window: u64) -> Result<Arrival, Interruption> {
        let next = self.next();
        if seq < next || (seq > next && self.pending.contains_key(&seq)) {
            return Ok(Arrival::Repeat);
        }
        match self.end {
            Some(End { last_seq, .. }) if seq > last_seq => {
                Err(Interruption::PastEnd { seq, last_seq })
            }
            _ if seq == next => Ok(Arrival::Next),
            _ if seq - next < window => Ok(Arrival::Early),
            _ => Err(Interruption::Window { seq, next, window }),
        }
    }

    /// What holding `chunk` adds to [`Self::pending_bytes`].
    pub fn cost(chunk: &Chunk<'_>) -> usize {
        size_of::<(u64, Chunk)>() + chunk.payload_bytes()
    }

    /// Keeps a chunk that is [`Arrival::Early`].
    pub fn hold(&mut self, seq: u64, chunk: Chunk<'_>) {
        self.pending_bytes += Self::cost(&chunk);
        if self.pending.len() == self.pending.capacity() {
            self.pending.reserve((GROWTH - 1) * self.pending.len());
        }
        self.pending.insert(seq, chunk.into_owned());
    }

    /// Notes that the next chunk has left, and hands over its successor if that is pending.
    #[inline(always)]
    pub fn advance(&mut self) -> Option<Chunk<'static>> {
        self.released += 1;
        if self.pending_bytes == 0 { None } else { self.take_next() }
    }

    /// Whether `seq` is the next one due, and there is no pending chunk and no end. Any number of
    /// chunks from `seq` on can then be released unchecked.
    #[inline]
    pub fn is_open_at(&self, seq: u64) -> bool {
        seq == self.next() && self.pending.is_empty() && self.end.is_none()
    }

    /// Notes that this many chunks have left, from a seq at which [`Self::is_open_at`] held.
    #[inline]
    pub fn advance_by(&mut self, chunks: usize) {
        self.released += chunks as u64;
    }

    fn take_next(&mut self) -> Option<Chunk<'static>> {
        let chunk = self.pending.remove(&self.next());
        self.pending_bytes -= chunk.as_ref().map_or(0, Self::cost);
        // No budget counts the map's empty slots, so it shrinks once no more can be released.
        let run_is_over = chunk.is_none() || self.pending.is_empty();
        if run_is_over && self.pending.capacity() > 2 * GROWTH * (self.pending.len() + 1) {
            self.pending.shrink_to_fit();
        }
        chunk
    }

    /// Fixes the end, unless it contradicts an earlier end or a chunk that has come.
    pub fn freeze(&mut self, end: End) -> Result<(), Interruption> {
        let last_seq = end.last_seq;
        match &self.end {
            Some(first) if *first == end => Ok(()),
            Some(first) => Err(Interruption::SecondEnd { first: first.last_seq, second: last_seq }),
            None => {
                let highest = self.pending.keys().copied().max().unwrap_or(self.released);
                if highest > last_seq {
                    return Err(Interruption::PastEnd { seq: highest, last_seq });
                }
                self.end = Some(end);
                Ok(())
            }
        }
    }

    /// The first seq not yet released.
    #[inline]
    pub fn next(&self) -> u64 {
        self.released + 1
    }

    #[inline]
    pub fn pending_bytes(&self) -> usize {
        self.pending_bytes
    }

    pub fn end(&self) -> Option<&End> {
        self.end.as_ref()
    }

    /// The end, once every chunk before it has been released.
    #[inline]
    pub fn reached_end(&self) -> Option<&End> {
        self.end.as_ref().filter(|end| end.last_seq == self.released)
    }
}
