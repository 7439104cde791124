//! The streams of one connection, and the budget that they share.

use std::mem;
use std::time::Duration;

use foldhash::HashMap;

use crate::Time;
use crate::chunk::{Chunk, End};
use crate::deadlines::{Deadlines, Expiry};
use crate::limits::Limits;
use crate::outcome::{Interruption, Outcome};
use crate::stream::{Readiness, Stream};

/// The caller's name for a stream, used once. Unlike the id, it outlives the stream's finish.
pub type Key = u64;

/// Something the caller has to act on. A read yields events only for the streams it touched.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// A stream whose reader was told to wait has a chunk for it.
    Readable(Key),
    /// Once a stream. `cancel` says that the sidecar is alive and may still be generating.
    Finished { key: Key, cancel: bool },
}

#[derive(Debug, PartialEq, Eq)]
pub enum OpenError {
    /// An unfinished stream has this id, or any stream this key.
    Duplicate,
    Refused(Interruption),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RouterStats {
    pub opened: u64,
    pub completed: u64,
    pub failed: u64,
    pub interrupted: u64,
    pub evicted: u64,
    pub repeats: u64,
    /// Frames for a stream that is unknown or finished.
    pub unknown_streams: u64,
    pub bad_frames: u64,
    pub noise_lines: u64,
    pub suspect_frames: u64,
    /// What looked wrong with the first suspect frame.
    pub first_hint: Option<&'static str>,
    /// The sum of every stream's backlog.
    pub backlog_bytes: usize,
}

#[derive(Debug)]
pub struct Router {
    limits: Limits,
    /// Every stream that has a reader, finished or not.
    streams: HashMap<Key, Box<Stream>>,
    /// The unfinished ones, by id.
    routes: HashMap<Box<[u8]>, Key>,
    /// The stream that the last chunk went to.
    recent: Key,
    deadlines: Deadlines,
    events: Vec<Event>,
    stats: RouterStats,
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
            events: Vec::new(),
            stats: RouterStats::default(),
            loss: None,
        }
    }

    /// Registers a stream. Its idle timer waits for [`Self::start_idle`].
    pub fn open(&mut self, key: Key, id: &str, now: Time) -> Result<(), OpenError> {
        if let Some(loss) = &self.loss {
            return Err(OpenError::Refused(loss.clone()));
        }
        if self.routes.contains_key(id.as_bytes()) || self.streams.contains_key(&key) {
            return Err(OpenError::Duplicate);
        }
        let max_streams = self.limits.max_streams;
        if self.routes.len() >= max_streams {
            return Err(OpenError::Refused(Interruption::Busy { max_streams }));
        }
        self.routes.insert(id.as_bytes().into(), key);
        self.streams.insert(key, Box::new(Stream::new(id, now)));
        self.stats.opened += 1;
        Ok(())
    }

    pub fn start_idle(&mut self, key: Key, now: Time) {
        if let Some(stream) = self.streams.get_mut(&key).filter(|s| s.outcome().is_none()) {
            self.deadlines.start_idle(key, &mut stream.watch, now);
        }
    }

    /// `_cost` is the chunk's frame in bytes, LF included.
    #[inline(always)]
    pub fn route_chunk(&mut self, id: &[u8], seq: u64, chunk: Chunk<'_>, _cost: usize, now: Time) {
        // Frames come in runs for one stream, and comparing an id is cheaper than hashing it.
        let stream = match self.streams.get_mut(&self.recent) {
            Some(stream) if stream.id.as_bytes() == id && stream.outcome().is_none() => stream,
            _ => {
                let Some(key) = self.route(id) else { return };
                self.recent = key;
                let Some(stream) = self.streams.get_mut(&key) else { return };
                stream
            }
        };
        let key = self.recent;
        self.stats.backlog_bytes -= stream.backlog_bytes();
        let accepted = stream.accept(seq, chunk, &self.limits, now);
        self.stats.backlog_bytes += stream.backlog_bytes();
        if stream.reader_waits && stream.readiness() == Readiness::Readable {
            stream.reader_waits = false;
            self.events.push(Event::Readable(key));
        }
        match accepted {
            Ok(true) => self.deadlines.reset_idle(&mut stream.watch, now),
            Ok(false) => self.stats.repeats += 1,
            Err(outcome) => self.finish(key, outcome, now),
        }
        if self.stats.backlog_bytes > self.limits.max_total_bytes {
            self.evict(now);
        }
    }

    pub fn route_end(&mut self, id: &[u8], end: End, now: Time) {
        let Some(key) = self.route(id) else { return };
        let Some(stream) = self.streams.get_mut(&key) else { return };
        match stream.accept_end(end) {
            Ok(()) => self.deadlines.start_gap(key, &mut stream.watch, now),
            Err(outcome) => self.finish(key, outcome, now),
        }
        self.evict(now);
    }

    /// Interrupts the stream that an invalid frame names.
    pub fn route_bad_frame(&mut self, id: &[u8], fault: &'static str, now: Time) {
        self.stats.bad_frames += 1;
        if let Some(key) = self.route(id) {
            self.finish(key, Interruption::BadFrame(fault).into(), now);
        }
    }

    pub fn count_noise(&mut self) {
        self.stats.noise_lines += 1;
    }

    /// Counts a frame that is legal but was probably meant as something else.
    pub fn count_suspect(&mut self, hint: &'static str) {
        self.stats.suspect_frames += 1;
        self.stats.first_hint.get_or_insert(hint);
    }

    #[inline]
    fn route(&mut self, id: &[u8]) -> Option<Key> {
        let key = self.routes.get(id).copied();
        self.stats.unknown_streams += u64::from(key.is_none());
        key
    }

    /// Interrupts every unfinished stream and refuses later opens. The first loss is the one kept.
    pub fn disconnect(&mut self, loss: Interruption, now: Time) {
        let loss = self.loss.get_or_insert(loss).clone();
        let mut unfinished: Vec<Key> = self.routes.values().copied().collect();
        unfinished.sort_unstable();
        for key in unfinished {
            self.finish(key, loss.clone().into(), now);
        }
    }

    /// Keeps time in which the host could not read from counting towards any deadline. Says
    /// whether one may be due even so, in which case the host should read before it expires them.
    pub fn excuse(&mut self, stall: Duration, now: Time) -> bool {
        self.deadlines.excuse(stall);
        self.deadlines.until_next(now) == Some(Duration::ZERO)
    }

    /// Fires the deadlines that have passed, and says how long until another may.
    pub fn expire(&mut self, now: Time) -> Option<Duration> {
        while let Some(key) = self.deadlines.pop_due(now) {
            let Some(stream) = self.streams.get_mut(&key) else { continue };
            let interruption = match self.deadlines.check(key, &mut stream.watch, now) {
                Some(Expiry::Gap) => stream.gap(),
                Some(Expiry::Idle(timeout)) => Some(Interruption::Idle(timeout)),
                None => None,
            };
            if let Some(interruption) = interruption {
                self.finish(key, interruption.into(), now);
            }
        }
        self.deadlines.until_next(now)
    }

    /// Finishes a stream and frees its backlog, unless its reader has had everything.
    pub fn abort(&mut self, key: Key, why: Outcome, now: Time) {
        self.finish(key, why.clone(), now);
        if let Some(stream) = self.streams.get_mut(&key) {
            self.stats.backlog_bytes -= stream.backlog_bytes();
            stream.discard_unread(why);
        }
    }

    /// Forgets a stream whose reader is gone.
    pub fn remove(&mut self, key: Key, now: Time) {
        self.abort(key, Interruption::Cancelled.into(), now);
        self.streams.remove(&key);
    }

    #[cold]
    fn evict(&mut self, now: Time) {
        let max_total_bytes = self.limits.max_total_bytes;
        while self.stats.backlog_bytes > max_total_bytes {
            let backlogs = self.streams.iter().map(|(key, stream)| (stream.backlog_bytes(), *key));
            let Some((_, largest)) = backlogs.max() else { return };
            self.stats.evicted += 1;
            self.abort(largest, Interruption::Evicted { max_total_bytes }.into(), now);
        }
    }

    /// The one way out of the unfinished state.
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
        self.routes.remove(stream.id.as_bytes());
        self.deadlines.stop(key, &mut stream.watch);
        self.stats.backlog_bytes -= stream.backlog_bytes();
        stream.finish(outcome, now);
        self.stats.backlog_bytes += stream.backlog_bytes();
        self.events.push(Event::Finished { key, cancel: !stream.heard_end && self.loss.is_none() });
    }

    /// Lends a stream's next chunk to `to`. With `merge`, a run of prose counts as one chunk.
    #[inline(always)]
    pub fn pop<T>(&mut self, key: Key, merge: bool, to: impl FnOnce(Chunk<'_>) -> T) -> Option<T> {
        let stream = self.streams.get_mut(&key)?;
        self.stats.backlog_bytes -= stream.backlog_bytes();
        let delivered = stream.pop(merge, to);
        self.stats.backlog_bytes += stream.backlog_bytes();
        delivered
    }

    /// Says what a reader should do next; if it should wait, an event will follow.
    pub fn poll(&mut self, key: Key) -> Readiness {
        self.streams.get_mut(&key).map_or(Readiness::Over, |stream| {
            stream.reader_waits = stream.readiness() == Readiness::Waiting;
            stream.readiness()
        })
    }

    pub fn take_events(&mut self) -> Vec<Event> {
        mem::take(&mut self.events)
    }

    pub fn stream(&self, key: Key) -> Option<&Stream> {
        self.streams.get(&key).map(Box::as_ref)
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
