//! One stream, from its open to its outcome.
//!
//! Methods that can finish the stream return `Err(outcome)`, success included, and the router
//! records it: that keeps every way out in one place.

use std::time::Duration;

use crate::Time;
use crate::chunk::{Chunk, End, Usage};
use crate::limits::Limits;
use crate::outcome::{Interruption, Outcome};
use crate::reorder::{Place, Reorder};
use crate::ring::Ring;
use crate::surrogates::SurrogateJoiner;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StreamStats {
    /// Chunks released in order, read or not.
    pub chunks: u64,
    /// UTF-8 bytes of text in those chunks.
    pub bytes: u64,
    pub repeats: u64,
    /// Chunks that arrived ahead of their turn.
    pub reordered: u64,
    pub peak_backlog_bytes: usize,
    pub first_chunk: Option<Duration>,
    /// Set when the stream finishes.
    pub duration: Option<Duration>,
}

/// What a reader should do next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Readiness {
    /// Wait for an [`Event`](crate::Event).
    Waiting,
    Readable,
    /// Every released chunk has been read, and the outcome is final.
    Over,
}

#[derive(Debug, Default)]
pub struct Stream {
    pub(crate) id: Box<str>,
    reorder: Reorder,
    surrogates: SurrogateJoiner,
    ring: Ring,
    outcome: Option<Outcome>,
    /// Any end counts, even one that is refused: its sender needs no cancel.
    pub(crate) heard_end: bool,
    pub(crate) reader_waits: bool,
    /// The highest-seq usage, with that seq.
    usage: Option<(u64, Usage)>,
    stats: StreamStats,
    delivered: u64,
    opened_at: Time,
    pub(crate) watch: crate::deadlines::Watch,
}

impl Stream {
    pub(crate) fn new(id: &str, now: Time) -> Self {
        Self { id: id.into(), opened_at: now, ..Self::default() }
    }

    /// Takes a chunk in; says whether it was new.
    #[inline(always)]
    pub(crate) fn accept(
        &mut self,
        seq: u64,
        chunk: Chunk<'_>,
        limits: &Limits,
        now: Time,
    ) -> Result<bool, Outcome> {
        let place = self.reorder.place(seq, limits.window)?;
        if place == Place::Repeat {
            self.stats.repeats += 1;
            return Ok(false);
        }
        if let Some(usage) = chunk.extras.as_ref().and_then(|extras| extras.usage.as_ref())
            && self.usage.as_ref().is_none_or(|(highest, _)| seq > *highest)
        {
            self.usage = Some((seq, usage.clone()));
        }
        if place == Place::Early {
            self.reserve(Reorder::cost(&chunk), limits)?;
            self.stats.reordered += 1;
            self.reorder.hold(seq, chunk);
            return Ok(true);
        }
        self.release(chunk, limits, now)?;
        while let Some(successor) = self.reorder.advance() {
            self.release(successor, limits, now)?;
        }
        self.check_end().map(|()| true)
    }

    pub(crate) fn accept_end(&mut self, end: End) -> Result<(), Outcome> {
        self.heard_end = true;
        self.reorder.freeze(end)?;
        self.check_end()
    }

    #[inline]
    fn check_end(&self) -> Result<(), Outcome> {
        self.reorder.reached_end().map_or(Ok(()), |end| Err(end.into()))
    }

    #[inline(always)]
    fn release(&mut self, mut chunk: Chunk<'_>, limits: &Limits, now: Time) -> Result<(), Outcome> {
        if let Some(error) = chunk.extras.as_ref().and_then(|extras| extras.error.as_ref()) {
            return Err(error.into());
        }
        if let Some(value) = limits.max_queued_chunks
            && self.ring.chunks() + 1 >= value
        {
            return Err(Interruption::Overflow { limit: "max_queued_chunks", value }.into());
        }
        self.surrogates.join(&mut chunk);
        self.reserve(Ring::cost(&chunk), limits)?;
        self.stats.first_chunk.get_or_insert_with(|| now.saturating_sub(self.opened_at));
        self.enqueue(chunk);
        Ok(())
    }

    #[inline(always)]
    fn enqueue(&mut self, chunk: Chunk<'_>) {
        self.stats.chunks += 1;
        self.stats.bytes += chunk.text.len() as u64;
        self.ring.push(chunk);
    }

    #[inline]
    fn reserve(&mut self, bytes: usize, limits: &Limits) -> Result<(), Interruption> {
        let (backlog, value) = (self.backlog_bytes() + bytes, limits.max_stream_bytes);
        if backlog > value {
            return Err(Interruption::Overflow { limit: "max_stream_bytes", value });
        }
        self.stats.peak_backlog_bytes = self.stats.peak_backlog_bytes.max(backlog);
        Ok(())
    }

    /// The interruption that an end with chunks still missing amounts to.
    pub(crate) fn gap(&self) -> Option<Interruption> {
        let end = self.reorder.end()?.clone();
        Some(Interruption::Gap { missing: self.reorder.next(), end })
    }

    /// Stops accepting frames. Released chunks stay readable.
    pub(crate) fn finish(&mut self, outcome: Outcome, now: Time) {
        if outcome == Outcome::Complete {
            self.surrogates.orphans().for_each(|chunk| self.enqueue(chunk));
        }
        self.reorder.discard_pending();
        self.stats.duration = Some(now.saturating_sub(self.opened_at));
        self.outcome = Some(outcome);
    }

    /// Throws away a finished stream's unread chunks. Its reader must then learn why, whatever
    /// the outcome was: a cut reply is never passed off as whole.
    pub(crate) fn discard_unread(&mut self, why: Outcome) {
        if self.ring.chunks() > 0 {
            self.ring = Ring::default();
            self.outcome = Some(why);
        }
    }

    #[inline(always)]
    pub(crate) fn pop<T>(&mut self, merge: bool, to: impl FnOnce(Chunk<'_>) -> T) -> Option<T> {
        let queued = self.ring.chunks();
        let delivered = self.ring.pop(merge, to);
        self.delivered += (queued - self.ring.chunks()) as u64;
        delivered
    }

    #[inline]
    pub fn readiness(&self) -> Readiness {
        match (self.ring.chunks(), &self.outcome) {
            (0, None) => Readiness::Waiting,
            (0, Some(_)) => Readiness::Over,
            _ => Readiness::Readable,
        }
    }

    /// Pending plus undelivered, headers included.
    #[inline]
    pub fn backlog_bytes(&self) -> usize {
        self.reorder.pending_bytes() + self.ring.bytes()
    }

    /// `None` until the stream is finished.
    pub fn outcome(&self) -> Option<&Outcome> {
        self.outcome.as_ref()
    }

    pub fn usage(&self) -> Option<&Usage> {
        self.usage.as_ref().map(|(_, usage)| usage)
    }

    pub fn stats(&self) -> &StreamStats {
        &self.stats
    }

    /// How long the stream ran, or has run so far.
    pub fn age(&self, now: Time) -> Duration {
        self.stats.duration.unwrap_or_else(|| now.saturating_sub(self.opened_at))
    }

    /// Chunks that the reader has taken.
    pub fn delivered(&self) -> u64 {
        self.delivered
    }
}
