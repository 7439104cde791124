//! One stream, from its open to its outcome.
//!
//! Methods that can finish the stream return the outcome, and the router records it. That keeps
//! every way out in one place.

pub(crate) mod chunk;
pub(crate) mod collected;
pub(crate) mod failure;
pub(crate) mod limits;
pub(crate) mod outcome;
pub(crate) mod pages;
pub(crate) mod queue;
pub(crate) mod ring;
pub(crate) mod slab;
pub(crate) mod surrogates;
pub(crate) mod window;

use std::ops::ControlFlow::{self, Break, Continue};
use std::time::Duration;

use crate::flow::budget::Reservation;
use crate::flow::recv_credit::RecvCredit;
use crate::router::deadlines::Timers;
use crate::router::event::SenderState;
use crate::router::stats::StreamStats;
use crate::store::cursor::{Cursor, ReaderStart};
use crate::stream::chunk::{Chunk, End, Usage};
use crate::stream::failure::Failure;
use crate::stream::limits::Limits;
use crate::stream::outcome::{Accounting, Interruption, Outcome};
use crate::stream::queue::{Queue, Tally};
use crate::stream::slab::Spares;
use crate::stream::surrogates::SurrogateJoiner;
use crate::stream::window::{Arrival, Window};
use crate::{LoopTime, Time};

/// The stream goes on, or finishes with this outcome.
pub(crate) type Progress<T = ()> = ControlFlow<Outcome, T>;

/// What a reader should do next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Readiness {
    /// Wait for an [`Event`](crate::Event).
    Waiting,
    Readable,
    /// Every released chunk has been read, and the outcome is final.
    Over,
}

/// What has become of a stream's open.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum OpenState {
    /// It has no answer. The stream can fail, but cannot end complete.
    #[default]
    Pending,
    /// The sender said so, or its own frames have failed the stream.
    Accepted,
    /// It was answered with no.
    Declined,
    /// It was answered with an error, or could not be sent.
    Refused,
    /// The connection went before its peer could begin the stream, so another may be asked.
    Unsent,
}

#[derive(Debug, Default)]
pub struct Stream {
    pub(crate) id: Box<str>,
    window: Window,
    surrogates: SurrogateJoiner,
    pub(crate) queue: Queue,
    outcome: Option<Outcome>,
    pub(crate) open: OpenState,
    /// A connection has sent its open, so the peer is owed a cancel if it finishes early.
    pub(crate) was_sent: bool,
    /// Its first chunk is still to cause an [`Event::Started`](crate::Event::Started).
    pub(crate) announces_start: bool,
    /// Any end counts, even one that is refused: its sender needs no cancel.
    heard_end: bool,
    pub(crate) reader_waits: bool,
    accounting: Option<Box<Accounting>>,
    stats: StreamStats,
    opened_at: Time,
    pub(crate) timers: Timers,
    /// Present while it is under flow control.
    pub(crate) credit: Option<RecvCredit>,
    pub(crate) reservation: Reservation,
    /// It is supplied from this process, and has not been given all that there is.
    pub(crate) has_more: bool,
    /// Present if it reads a kept reply.
    pub(crate) bookmark: Option<Box<ReaderStart>>,
    /// Kept for [`Backlogs`](crate::flow::eviction::Backlogs).
    pub(crate) backlog_bound: usize,
}

impl Stream {
    pub(crate) fn new(id: Box<str>, timers: Timers, now: Time) -> Self {
        Self { id, timers, opened_at: now, ..Self::default() }
    }

    /// Takes a chunk in, and says where it stood.
    #[inline(always)]
    pub(crate) fn receive(
        &mut self,
        seq: u64,
        chunk: Chunk<'_>,
        limits: &Limits,
        spares: &mut Spares,
        now: Time,
    ) -> Progress<Arrival> {
        let arrival = or_interrupt(self.window.arrival(seq, limits.window))?;
        if arrival == Arrival::Repeat {
            self.stats.repeats += 1;
            return Continue(arrival);
        }
        if let Some(usage) = chunk.extras.as_ref().and_then(|extras| extras.usage.as_ref()) {
            self.note_usage(seq, usage);
        }
        if arrival == Arrival::Early {
            self.reserve(Window::cost(&chunk), limits)?;
            self.stats.reordered += 1;
            self.window.hold(seq, chunk);
            return Continue(arrival);
        }
        self.release(chunk, limits, spares, now)?;
        while let Some(successor) = self.window.advance() {
            self.release(successor, limits, spares, now)?;
        }
        self.check_end()?;
        Continue(arrival)
    }

    pub(crate) fn receive_end(&mut self, mut end: End) -> Progress {
        end.failure.iter_mut().for_each(|failure| failure.bound());
        self.heard_end = true;
        or_interrupt(self.window.freeze(end))?;
        self.check_end()
    }

    #[inline]
    pub(crate) fn check_end(&self) -> Progress {
        match self.window.reached_end().map(Outcome::from) {
            // The open may yet be refused.
            Some(Outcome::Complete) if self.open == OpenState::Pending => Continue(()),
            outcome => outcome.map_or(Continue(()), Break),
        }
    }

    /// Keeps the usage with the highest seq. One that came in no chunk has the seq 0.
    pub(crate) fn note_usage(&mut self, seq: u64, usage: &Usage) {
        if self.accounting.as_ref().is_none_or(|known| seq >= known.seq()) {
            self.accounting = Some(Accounting::new(usage, seq).into());
        }
    }

    #[inline(always)]
    fn release(
        &mut self,
        mut chunk: Chunk<'_>,
        limits: &Limits,
        spares: &mut Spares,
        now: Time,
    ) -> Progress {
        if let Some(error) = chunk.extras.as_ref().and_then(|extras| extras.error.as_ref()) {
            return Break(Failure::from(error).into());
        }
        if let Some(value) = limits.max_queued_chunks
            && self.queue.chunks() + 1 >= value
        {
            return Break(Interruption::Overflow { limit: "max_queued_chunks", value }.into());
        }
        self.surrogates.join(&mut chunk);
        self.reserve(self.queue.cost(&chunk), limits)?;
        if self.stats.chunks == 0 {
            self.stats.first_chunk = Some(now.saturating_sub(self.opened_at));
            self.timers.first_chunk = None;
        }
        self.enqueue(chunk, spares);
        Continue(())
    }

    #[inline(always)]
    fn enqueue(&mut self, chunk: Chunk<'_>, spares: &mut Spares) {
        self.stats.chunks += 1;
        self.stats.bytes += chunk.text.len() as u64;
        self.queue.push(chunk, spares);
    }

    #[inline]
    fn reserve(&mut self, bytes: usize, limits: &Limits) -> Progress {
        let (backlog, value) = (self.backlog_bytes() + bytes, limits.max_stream_bytes);
        // A sender cannot know that its last chunk will not fit, so that one may go over.
        if backlog > value && !(self.has_credit() && bytes.max(backlog - bytes) <= value) {
            return Break(Interruption::Overflow { limit: "max_stream_bytes", value }.into());
        }
        self.stats.peak_backlog_bytes = self.stats.peak_backlog_bytes.max(backlog);
        Continue(())
    }

    /// Tells flow control how far the reader is. Says, once, that a grant is due: also if `is_due`.
    #[inline]
    pub(crate) fn announce_credit(&mut self, is_due: bool) -> bool {
        let backlog = self.backlog_bytes();
        let Self { credit: Some(credit), queue, .. } = self else { return false };
        (credit.note_read(queue.taken(), queue.chunks() == 0, backlog) || is_due)
            && credit.announce()
    }

    /// What its sender's next chunk may well cost.
    pub(crate) fn expected_chunk(&self, without_any: usize) -> usize {
        let largest = self.credit.as_ref().map_or(0, |credit| credit.largest_chunk);
        if largest == 0 { without_any } else { largest }
    }

    #[inline]
    pub(crate) fn has_credit(&self) -> bool {
        self.credit.as_ref().is_some_and(|credit| credit.unused() > 0)
    }

    /// Whether flow control keeps the sender from sending.
    pub fn is_paused(&self) -> bool {
        self.credit.is_some() && !self.has_credit()
    }

    /// The interruption that an end with chunks still missing amounts to.
    pub(crate) fn gap(&self) -> Option<Interruption> {
        let end = self.window.end().filter(|_| self.window.reached_end().is_none())?.clone();
        Some(Interruption::Gap { missing: self.window.next(), end })
    }

    pub(crate) fn sender(&self) -> SenderState {
        match (self.window.reached_end(), self.heard_end) {
            (Some(_), _) => SenderState::Done,
            (None, true) => SenderState::Unknown,
            (None, false) => SenderState::Running,
        }
    }

    /// Stops accepting frames. Released chunks stay readable.
    pub(crate) fn finish(&mut self, outcome: Outcome, spares: &mut Spares, now: Time) {
        if outcome == Outcome::Complete {
            self.surrogates.orphans().for_each(|chunk| self.enqueue(chunk, spares));
        }
        (self.window, self.credit) = Default::default();
        self.stats.duration = Some(now.saturating_sub(self.opened_at));
        self.outcome = Some(outcome);
    }

    /// Gives a finished stream a more exact reason.
    pub(crate) fn explain(&mut self, why: Interruption) {
        self.outcome = Some(why.into());
    }

    /// Throws away a finished stream's unread chunks. Its reader must then learn why, whatever
    /// the outcome was: a cut reply is never passed off as whole.
    pub(crate) fn discard_unread(&mut self, why: Outcome) {
        self.queue.clear();
        self.outcome = Some(why);
    }

    #[inline]
    pub fn readiness(&self) -> Readiness {
        match (self.queue.chunks(), &self.outcome) {
            (0, None) => Readiness::Waiting,
            (0, Some(_)) => Readiness::Over,
            _ => Readiness::Readable,
        }
    }

    /// Pending plus undelivered, headers included.
    #[inline]
    pub fn backlog_bytes(&self) -> usize {
        self.window.pending_bytes() + self.queue.bytes()
    }

    /// `None` until the stream is finished.
    pub fn outcome(&self) -> Option<&Outcome> {
        self.outcome.as_ref()
    }

    /// The id that its frames have.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// When its open's timeouts began to run.
    pub fn timed_from(&self) -> LoopTime {
        self.timers.opened_at
    }

    pub fn open_state(&self) -> &OpenState {
        &self.open
    }

    pub fn accounting(&self) -> Option<&Accounting> {
        self.accounting.as_deref()
    }

    pub fn stats(&self) -> &StreamStats {
        &self.stats
    }

    /// How long the stream ran, or has run so far.
    pub fn age(&self, now: Time) -> Duration {
        self.stats.duration.unwrap_or_else(|| now.saturating_sub(self.opened_at))
    }

    /// How far its reader is in a kept reply. `saw_outcome` says that it has had the outcome too.
    pub fn cursor(&self, saw_outcome: bool) -> Option<Cursor> {
        Some(self.bookmark.as_ref()?.cursor(self.queue.passed(), saw_outcome))
    }

    /// Whether it was attached to a kept reply that had nothing left to tell it.
    pub fn had_everything(&self) -> bool {
        self.bookmark.as_ref().is_some_and(|bookmark| bookmark.had_everything)
    }

    /// Chunks that the reader got.
    #[inline]
    pub fn delivered(&self) -> u64 {
        self.queue.delivered()
    }

    pub fn tally(&self) -> Tally {
        self.queue.tally()
    }

    /// Whether gathering would miss chunks that another read has taken.
    pub fn is_partly_read(&self) -> bool {
        self.queue.is_partly_read() && self.outcome != Some(Interruption::ChunkLost.into())
    }
}

#[inline(always)]
fn or_interrupt<T>(checked: Result<T, Interruption>) -> Progress<T> {
    checked.map_or_else(|interruption| Break(interruption.into()), Continue)
}
