//! The streams of one connection, and the budget that they share.
//!
//! This file opens and finishes streams. The others take frames in, hand chunks out and run the
//! deadlines. `flow` grants credit.

pub(crate) mod clock;
pub(crate) mod deadlines;
mod events;
mod frames;
mod ids;
mod reads;
pub(crate) mod supply;
mod timers;

use std::ops::ControlFlow::Break;
use std::time::Duration;
use std::vec::Drain;

use foldhash::HashMap;

use crate::Limits;
use crate::flow::budget::Backlogs;
use crate::flow::budget::Budget;
use crate::http::Dialect;
use crate::router::deadlines::{Deadlines, Timing};
use crate::router::ids::Ids;
use crate::stream::chunk::Usage;
use crate::stream::outcome::{Interruption, Outcome};
use crate::stream::slab::Spares;
use crate::stream::{OpenState, Stream};
use crate::{Key, LoopTime, Time};

pub use events::{RouterEvent, RouterStats, SenderState};

/// How a new stream gets its id.
#[derive(Clone, Copy, Debug)]
pub enum IdChoice<'a> {
    /// Exactly this id, for a caller that sends the open itself.
    Exact(&'a str),
    /// One that was never used: `wanted`, with a suffix if need be. `process` is the process's id.
    Fresh { wanted: Option<&'a str>, process: u32 },
}

/// Why a stream was not registered.
#[derive(Debug, PartialEq, Eq)]
pub enum OpenError {
    /// An unfinished stream has this id, or any stream this key.
    Duplicate,
    /// The last stream with this id never got its end, so its frames may still come.
    Unended,
    Refused(Interruption),
}

/// Takes each frame to its stream, and keeps all streams within the [`Limits`].
#[derive(Debug)]
pub struct Router {
    pub(crate) limits: Limits,
    /// Every stream that has a reader, finished or not.
    pub(crate) streams: HashMap<Key, Box<Stream>>,
    /// The unfinished streams, by id.
    routes: HashMap<Box<[u8]>, Key>,
    /// The stream that the last chunk went to, which the next is likely to be for.
    recent: Key,
    /// Whether a chunk or an end has come since the connection last checked for silence.
    pub(crate) has_heard: bool,
    ids: Ids,
    pub(crate) deadlines: Deadlines,
    backlogs: Backlogs,
    pub(crate) budget: Budget,
    spares: Spares,
    pub(crate) events: Vec<RouterEvent>,
    pub(crate) stats: RouterStats,
    loss: Option<Interruption>,
}

impl Router {
    pub fn new(limits: Limits) -> Self {
        Self {
            deadlines: Deadlines::new(&limits),
            limits,
            streams: HashMap::default(),
            routes: HashMap::default(),
            recent: 0,
            has_heard: false,
            ids: Ids::default(),
            backlogs: Backlogs::default(),
            budget: Budget::default(),
            spares: Spares::default(),
            events: Vec::new(),
            stats: RouterStats::default(),
            loss: None,
        }
    }

    /// Registers a stream, and returns its id. Its idle timer waits for [`Self::accept`].
    pub fn open(
        &mut self,
        key: Key,
        id: IdChoice<'_>,
        timing: Timing,
        now: Time,
    ) -> Result<&str, OpenError> {
        if let Some(loss) = &self.loss {
            return Err(OpenError::Refused(loss.clone()));
        }
        let id = match id {
            IdChoice::Exact(id) if !self.ids.reuse(id) => return Err(OpenError::Unended),
            IdChoice::Exact(id) => id.to_owned(),
            IdChoice::Fresh { wanted, process } => self.ids.fresh(wanted, process),
        };
        if self.routes.contains_key(id.as_bytes()) || self.streams.contains_key(&key) {
            return Err(OpenError::Duplicate);
        }
        let max_streams = self.limits.max_streams;
        if self.routes.len() >= max_streams {
            return Err(OpenError::Refused(Interruption::Busy { max_streams }));
        }
        self.routes.insert(id.as_bytes().into(), key);
        self.stats.opened += 1;
        let stream = Stream::new(id.into(), self.deadlines.start(key, timing), now);
        Ok(&self.streams.entry(key).or_insert(Box::new(stream)).id)
    }

    /// Asks for a [`RouterEvent::Started`] at the stream's first chunk.
    pub fn announce_start(&mut self, key: Key) {
        if let Some(stream) = self.streams.get_mut(&key) {
            stream.announces_start = true;
        }
    }

    /// Starts the open timeout of a stream that was registered without one.
    pub fn await_answer(&mut self, key: Key, timeout: Duration, now: LoopTime) {
        if let Some(stream) = self.streams.get_mut(&key).filter(|s| s.outcome().is_none()) {
            self.deadlines.start_answer(key, &mut stream.timers, timeout, now);
        }
    }

    /// Notes that the sender has accepted the open, and starts the idle timeout.
    pub fn accept(&mut self, key: Key, now: Time) {
        let Some(stream) = self.streams.get_mut(&key).filter(|s| s.outcome().is_none()) else {
            return;
        };
        stream.open = OpenState::Accepted;
        self.deadlines.start_idle(key, &mut stream.timers);
        self.events.push(RouterEvent::Accepted(key));
        if let Break(outcome) = stream.check_end() {
            self.finish(key, outcome, now);
        }
    }

    /// Finishes a stream whose open will not be accepted.
    pub fn refuse(&mut self, key: Key, state: OpenState, outcome: Outcome, now: Time) {
        if let Some(stream) = self.streams.get_mut(&key).filter(|s| s.outcome().is_none()) {
            stream.open = state;
            self.abort(key, outcome, now);
        }
    }

    /// Interrupts every unfinished stream and refuses later opens. The first loss is the one kept.
    pub fn disconnect(&mut self, loss: Interruption, now: Time) {
        let loss = self.loss.get_or_insert(loss).clone();
        for key in self.unfinished() {
            self.finish(key, loss.clone().into(), now);
        }
        self.spares = Spares::default();
    }

    /// Finishes a stream whose sender is in this process. Its backlog stays readable.
    pub fn end_with(&mut self, key: Key, outcome: Outcome, now: Time) {
        self.accept(key, now);
        self.finish(key, outcome, now);
    }

    /// Says which format a stream's events have. Do so before its first chunk.
    pub fn set_dialect(&mut self, key: Key, dialect: Option<Dialect>) {
        if let Some(stream) = self.streams.get_mut(&key) {
            stream.dialect = dialect;
        }
    }

    /// Gives a stream a usage that came in no chunk. One with no counts gives only a finish reason.
    pub fn set_usage(&mut self, key: Key, usage: &Usage) {
        if let Some(stream) = self.streams.get_mut(&key) {
            stream.note_usage(0, usage);
        }
    }

    /// Finishes a stream and drops its unread chunks. If there were any, `why` replaces even an
    /// earlier outcome, so that a cut reply never looks complete.
    pub fn abort(&mut self, key: Key, why: Outcome, now: Time) {
        self.finish(key, why.clone(), now);
        if let Some(stream) = self.streams.get_mut(&key).filter(|s| s.ring.chunks() > 0) {
            self.stats.backlog_bytes -= stream.backlog_bytes();
            stream.discard_unread(why);
        }
        self.release_reservation(key);
    }

    /// Forgets a stream whose reader is gone.
    pub fn remove(&mut self, key: Key, now: Time) {
        self.abort(key, Interruption::Cancelled.into(), now);
        if let Some(mut stream) = self.streams.remove(&key) {
            self.backlogs.set(key, &mut stream.flow.backlog_bound, 0);
        }
    }

    /// Interrupts the streams with the largest backlogs until the rest fit the budget.
    #[cold]
    fn evict(&mut self, had_credit: bool, now: Time) {
        let max_total_bytes = self.limits.max_total_bytes;
        while self.stats.backlog_bytes > self.eviction_threshold(had_credit)
            && let Some(key) = self.backlogs.candidate()
            && let Some(stream) = self.streams.get_mut(&key)
        {
            let backlog = stream.backlog_bytes();
            if backlog < stream.flow.backlog_bound {
                self.backlogs.set(key, &mut stream.flow.backlog_bound, backlog);
            } else {
                self.stats.evicted += 1;
                self.abort(key, Interruption::Evicted { max_total_bytes }.into(), now);
            }
        }
    }

    /// Gives a stream its outcome, unless it has one. Every stream finishes here.
    #[cold]
    fn finish(&mut self, key: Key, outcome: Outcome, now: Time) {
        let Some(stream) = self.streams.get_mut(&key).filter(|s| s.outcome().is_none()) else {
            return;
        };
        match outcome {
            Outcome::Complete => self.stats.completed += 1,
            Outcome::Failed(_) => self.stats.failed += 1,
            Outcome::Interrupted(_) => self.stats.interrupted += 1,
        }
        let sender = if self.loss.is_some() { SenderState::Unknown } else { stream.sender() };
        self.routes.remove(stream.id.as_bytes());
        // No frame can come late for the reader of a kept reply, so its id need not be remembered.
        if stream.reader_start.is_none() {
            self.ids.note_finish(&stream.id, sender);
        }
        self.deadlines.stop(key, &mut stream.timers);
        self.stats.backlog_bytes -= stream.backlog_bytes();
        stream.finish(outcome, &mut self.spares, now);
        let backlog = stream.backlog_bytes();
        self.stats.backlog_bytes += backlog;
        self.backlogs.cover(key, &mut stream.flow.backlog_bound, backlog);
        self.events.push(RouterEvent::Finished(key, sender));
        self.release_reservation(key);
    }

    /// The unfinished streams, in the order of their keys.
    pub(crate) fn unfinished(&self) -> Vec<Key> {
        let mut keys: Vec<Key> = self.routes.values().copied().collect();
        keys.sort_unstable();
        keys
    }

    #[inline]
    pub fn has_events(&self) -> bool {
        !self.events.is_empty()
    }

    /// The events that wait to be taken.
    #[inline]
    pub fn events(&self) -> &[RouterEvent] {
        &self.events
    }

    pub fn take_events(&mut self) -> Drain<'_, RouterEvent> {
        self.events.drain(..)
    }

    #[inline]
    pub fn stream(&self, key: Key) -> Option<&Stream> {
        self.streams.get(&key).map(Box::as_ref)
    }

    pub(crate) fn stream_mut(&mut self, key: Key) -> Option<&mut Stream> {
        self.streams.get_mut(&key).map(Box::as_mut)
    }

    /// The unfinished stream with this id.
    #[inline]
    pub fn key_of(&self, id: &[u8]) -> Option<Key> {
        self.routes.get(id).copied()
    }

    /// The number of unfinished streams.
    pub fn active(&self) -> usize {
        self.routes.len()
    }

    /// Why the connection is gone, if it is.
    pub fn loss(&self) -> Option<&Interruption> {
        self.loss.as_ref()
    }

    pub fn limits(&self) -> &Limits {
        &self.limits
    }

    pub fn stats(&self) -> &RouterStats {
        &self.stats
    }
}
