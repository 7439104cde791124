//! One stream, from its open to its outcome.
//!
//! A chunk passes the [`window`], which puts it in order, and then waits in the [`ring`] for the
//! reader. A method that can finish the stream only returns the outcome. The router records it, so
//! every stream finishes in one place.

pub(crate) mod chunk;
pub(crate) mod collected;
pub(crate) mod failure;
pub(crate) mod outcome;
pub(crate) mod pages;
pub(crate) mod ring;
pub(crate) mod slab;
pub(crate) mod surrogates;
pub(crate) mod window;

use std::ops::ControlFlow::{self, Break, Continue};
use std::time::Duration;

use chunk::{Chunk, End, Usage};
use failure::Failure;
use outcome::{Accounting, Interruption, Outcome};
use ring::{Bounds, ReadCounts, Ring};
use slab::Spares;
use surrogates::SurrogateJoiner;
use window::{Arrival, Window};

use crate::flow::StreamFlow;
use crate::http::Dialect;
use crate::router::SenderState;
use crate::router::deadlines::Timers;
use crate::store::cursor::{Cursor, ReaderStart};
use crate::wire::runs::Run;
use crate::{Limits, LoopTime, Time};

/// The result of a step: `Continue` if the stream goes on, or `Break` with its outcome.
pub(crate) type Progress<T = ()> = ControlFlow<Outcome, T>;

/// What a reader should do next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Readiness {
    /// Wait for a [`RouterEvent`](crate::RouterEvent).
    Waiting,
    Readable,
    /// Every released chunk has been read, and the outcome is final.
    Over,
}

/// The state of the request that opens a stream.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum OpenState {
    /// No answer has come. The stream can fail, but cannot yet complete.
    #[default]
    Pending,
    /// The sender accepted it, or has sent frames that finished the stream.
    Accepted,
    /// It was answered with `accepted: false`.
    Declined,
    /// It was answered with an error, or could not be sent.
    Refused,
    /// The peer cannot have begun the stream, so the request may go to another target.
    Unsent,
}

/// The statistics of one stream.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StreamStats {
    /// Chunks released in order, read or not.
    pub chunks: u64,
    /// UTF-8 bytes of text in those chunks. An event's name is not counted.
    pub bytes: u64,
    pub repeats: u64,
    /// Chunks that arrived ahead of their turn.
    pub reordered: u64,
    pub peak_backlog_bytes: usize,
    /// The time from the open to the first released chunk.
    pub first_chunk: Option<Duration>,
    /// The time from the open to the outcome, once there is one.
    pub duration: Option<Duration>,
}

/// One reply's chunks on their way from a sender to a reader.
#[derive(Debug, Default)]
pub struct Stream {
    /// The id that its frames have.
    pub(crate) id: Box<str>,
    window: Window,
    surrogates: SurrogateJoiner,
    pub(crate) ring: Ring,
    pub(crate) flow: StreamFlow,
    pub(crate) timers: Timers,
    outcome: Option<Outcome>,
    accounting: Option<Box<Accounting>>,
    pub(crate) dialect: Option<Dialect>,
    stats: StreamStats,
    opened_at: Time,
    pub(crate) open: OpenState,
    /// Whether a connection has sent the open. If so, finishing early sends the peer a cancel.
    pub(crate) was_sent: bool,
    /// Whether any end has arrived, even an invalid one. If so, the sender needs no cancel.
    heard_end: bool,
    /// Whether the first chunk is still to cause a
    /// [`RouterEvent::Started`](crate::RouterEvent::Started).
    pub(crate) announces_start: bool,
    /// Whether the next chunk is to cause a
    /// [`RouterEvent::Readable`](crate::RouterEvent::Readable).
    pub(crate) reader_waits: bool,
    /// Whether a source in this process, such as a stored reply, has more chunks ready for it.
    pub(crate) has_more: bool,
    /// Where its reader began, if the stream reads a stored reply.
    pub(crate) reader_start: Option<Box<ReaderStart>>,
}

impl Stream {
    pub(crate) fn new(id: Box<str>, timers: Timers, now: Time) -> Self {
        Self { id, timers, opened_at: now, ..Self::default() }
    }

    /// Takes a chunk in, and says whether it came in order, early or as a repeat.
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
            or_interrupt(self.ring.check_room(Window::cost(&chunk), self.bounds(limits)))?;
            self.window.hold(seq, chunk);
            self.stats.reordered += 1;
            self.note_backlog();
            return Continue(arrival);
        }
        self.release(chunk, limits, spares, now)?;
        while let Some(successor) = self.window.advance() {
            self.release(successor, limits, spares, now)?;
        }
        self.check_end()?;
        Continue(arrival)
    }

    /// Reads a little of each part that a chunk uses, to bring the stream into the cache. The
    /// result means nothing.
    #[inline(always)]
    pub(crate) fn touch(&self) -> usize {
        let flags = [
            self.window.is_open_at(0),
            self.surrogates.is_idle(),
            self.flow.has_credit(),
            self.timers.first_chunk.is_some(),
            self.outcome.is_some(),
            self.stats.chunks == 0,
            self.reader_waits,
        ];
        flags.into_iter().map(usize::from).sum::<usize>() ^ self.backlog_bytes()
    }

    /// Whether all of a run can go straight to the ring: it is next in order, it is within the
    /// bounds and the credit, and the stream holds no early chunk, end or half of a character.
    #[inline]
    pub(crate) fn can_take_whole(&self, run: &Run<'_>, limits: &Limits) -> bool {
        self.outcome.is_none()
            && self.window.is_open_at(run.first_seq)
            && self.surrogates.is_idle()
            && self.flow.has_credit_beyond(run.cost())
            && self.ring.has_room_for(run, limits)
    }

    /// Takes in a run that [`Self::can_take_whole`] allows.
    #[inline]
    pub(crate) fn receive_whole(
        &mut self,
        run: &Run<'_>,
        spares: &mut Spares,
        now: Time,
    ) -> Progress<Arrival> {
        self.window.advance_by(run.count());
        self.ring.push_run(run, spares);
        self.count_released(run.count(), run.text.len(), now);
        Continue(Arrival::Next)
    }

    /// Freezes the end. The stream finishes now if every chunk before it has come.
    pub(crate) fn receive_end(&mut self, mut end: End) -> Progress {
        end.failure.iter_mut().for_each(|failure| failure.bound());
        self.heard_end = true;
        or_interrupt(self.window.freeze(end))?;
        self.check_end()
    }

    /// Finishes the stream if its end and every chunk before it have come.
    #[inline]
    pub(crate) fn check_end(&self) -> Progress {
        match self.window.reached_end().map(Outcome::from) {
            // A clean end waits for the open's answer, which may still be a refusal.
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

    /// Passes the next chunk in order on to the ring.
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
        self.surrogates.join(&mut chunk);
        let text_bytes = chunk.name_and_text().1.len();
        or_interrupt(self.ring.push(chunk, self.bounds(limits), spares))?;
        self.count_released(1, text_bytes, now);
        Continue(())
    }

    #[inline(always)]
    fn bounds<'a>(&self, limits: &'a Limits) -> Bounds<'a> {
        let (pending_bytes, has_credit) = (self.window.pending_bytes(), self.flow.has_credit());
        Bounds { limits, pending_bytes, has_credit }
    }

    #[inline(always)]
    fn count_released(&mut self, chunks: usize, text_bytes: usize, now: Time) {
        if self.stats.chunks == 0 {
            self.stats.first_chunk = Some(now.saturating_sub(self.opened_at));
            self.timers.first_chunk = None;
        }
        self.stats.chunks += chunks as u64;
        self.stats.bytes += text_bytes as u64;
        self.note_backlog();
    }

    #[inline(always)]
    fn note_backlog(&mut self) {
        self.stats.peak_backlog_bytes = self.stats.peak_backlog_bytes.max(self.backlog_bytes());
    }

    /// Tells flow control how far the reader is. Returns true, once for each grant, if the reading
    /// has earned one or the caller says that one `is_due`.
    #[inline]
    pub(crate) fn announce_credit(&mut self, is_due: bool) -> bool {
        let backlog = self.backlog_bytes();
        let Some(credit) = &mut self.flow.credit else { return false };
        (credit.note_read(self.ring.counts().taken, self.ring.chunks() == 0, backlog) || is_due)
            && credit.announce()
    }

    /// Whether flow control keeps the sender from sending.
    #[inline]
    pub fn is_paused(&self) -> bool {
        self.flow.is_paused()
    }

    /// The interruption to report if the end has arrived and chunks are still missing.
    pub(crate) fn gap(&self) -> Option<Interruption> {
        let end = self.window.end().filter(|_| self.window.reached_end().is_none())?.clone();
        Some(Interruption::Gap { missing: self.window.next(), end })
    }

    /// What is known of the sender, for a stream that is about to finish.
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
            for orphan in self.surrogates.orphans() {
                let text_bytes = orphan.text.len();
                self.ring.push_unchecked(orphan, spares);
                self.count_released(1, text_bytes, now);
            }
        }
        (self.window, self.flow.credit) = Default::default();
        self.stats.duration = Some(now.saturating_sub(self.opened_at));
        self.outcome = Some(outcome);
    }

    /// Replaces a finished stream's outcome with a more exact reason.
    pub(crate) fn explain(&mut self, why: Interruption) {
        self.outcome = Some(why.into());
    }

    /// Throws away a finished stream's unread chunks. Its reader must then learn why, whatever
    /// the outcome was: a cut reply is never passed off as whole.
    pub(crate) fn discard_unread(&mut self, why: Outcome) {
        self.ring.clear();
        self.outcome = Some(why);
    }

    #[inline]
    pub fn readiness(&self) -> Readiness {
        match (self.ring.chunks(), &self.outcome) {
            (0, None) => Readiness::Waiting,
            (0, Some(_)) => Readiness::Over,
            _ => Readiness::Readable,
        }
    }

    /// The bytes that the stream holds, in the window and in the ring, headers included.
    #[inline]
    pub fn backlog_bytes(&self) -> usize {
        self.window.pending_bytes() + self.ring.bytes()
    }

    /// `None` until the stream is finished.
    pub fn outcome(&self) -> Option<&Outcome> {
        self.outcome.as_ref()
    }

    /// The id that its frames have.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// The moment from which the open and first-chunk timeouts are counted.
    pub fn timed_from(&self) -> LoopTime {
        self.timers.opened_at
    }

    pub fn open_state(&self) -> &OpenState {
        &self.open
    }

    /// The format of its events, if they are a model API's.
    pub fn dialect(&self) -> Option<Dialect> {
        self.dialect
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

    /// The reader's position in a stored reply. `saw_outcome` says that it has read the outcome
    /// too.
    pub fn cursor(&self, saw_outcome: bool) -> Option<Cursor> {
        Some(self.reader_start.as_ref()?.cursor(self.ring.passed(), saw_outcome))
    }

    /// Whether it reads a stored reply that its reader had already read to the end.
    pub fn had_everything(&self) -> bool {
        self.reader_start.as_ref().is_some_and(|start| start.had_everything)
    }

    /// Whether it has had a chunk or a clean end, or its stored reply has a chunk for it.
    pub fn has_started(&self) -> bool {
        self.stats.chunks > 0
            || self.outcome == Some(Outcome::Complete)
            || self.reader_start.as_ref().is_some_and(|start| start.has_large_chunk)
    }

    /// How many chunks the reader got.
    #[inline]
    pub fn delivered(&self) -> u64 {
        self.ring.counts().taken - self.ring.counts().discarded
    }

    pub fn read_counts(&self) -> ReadCounts {
        self.ring.counts()
    }

    /// Whether collecting would miss chunks that another read has taken.
    pub fn is_partly_read(&self) -> bool {
        self.ring.is_partly_read() && self.outcome != Some(Interruption::ChunkLost.into())
    }
}

#[inline(always)]
fn or_interrupt<T>(checked: Result<T, Interruption>) -> Progress<T> {
    checked.map_or_else(|interruption| Break(interruption.into()), Continue)
}
