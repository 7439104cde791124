//! Feeds a reply's readers. Each is a stream that is supplied from the log, a window at a time.

use std::mem;

use super::ReplyKey;
use super::cache::DAMAGED;
use super::cursor::{Cursor, ReaderStart, RunId};
use super::log::Position;
use super::logs::ReplyLogs;
use super::outcome::{OutcomeTag, StoredOutcome, no_room};
use super::packed;
use super::reply::StoredReply;
use crate::router::Router;
use crate::router::supply::Supply;
use crate::stream::chunk::End;
use crate::stream::outcome::{Interruption, Outcome};
use crate::{Key, Limits, LoopTime, Time};

/// How far a reader's own ring runs ahead of it. A larger chunk is copied only when it is asked for.
const WINDOW_BYTES: usize = 16 << 10;

/// For the router of a store's readers. Their windows bound them, and the store's limits the rest.
pub fn reader_limits() -> Limits {
    Limits {
        window: 1,
        max_stream_bytes: usize::MAX,
        max_queued_chunks: None,
        max_total_bytes: usize::MAX,
        max_frame_bytes: usize::MAX,
        max_streams: usize::MAX,
        gap_timeout: None,
        idle_timeout: None,
    }
}

/// Why a reader has been given no more.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Lag {
    /// It has had all that there is.
    CaughtUp,
    /// It has yet to take what it was given, and will ask for more then.
    Behind,
    /// Its next chunk has to be fetched from Redis.
    Starved,
}

/// One stream's place in a reply's log.
#[derive(Debug)]
pub(super) struct LogReader {
    pub stream: Key,
    pub position: Position,
    pub lag: Lag,
    /// How many chunks it had before it attached. The log may not have them all yet.
    skips: u64,
    /// If it reads for `on_end`, it gets every chunk that there is, and then this.
    runners_outcome: Option<Box<StoredOutcome>>,
    /// How many chunks it had taken at the last tick, and when that last changed.
    activity: Option<(u64, LoopTime)>,
}

/// Where a reader of `run` starts. `None` if its cursor is another run's, or is past a clean end.
pub(super) fn reader_start(
    run: RunId,
    outcome: Option<&StoredOutcome>,
    after: Option<Cursor>,
) -> Option<ReaderStart> {
    let start = after.unwrap_or(Cursor { run, chunks: 0, is_past_failure: false });
    if start.run != run || outcome.is_some_and(|outcome| outcome.is_before(&start)) {
        return None;
    }
    let had_everything = outcome.is_some_and(|outcome| outcome.is_known_at(&start));
    Some(ReaderStart { start, had_everything, fails_after: None, has_large_chunk: false })
}

impl ReplyLogs {
    /// Makes a new stream of `router` a reader of the chunks `after` a cursor, if that fits.
    pub fn attach(
        &mut self,
        key: ReplyKey,
        stream: Key,
        after: Option<Cursor>,
        router: &mut Router,
        now: Time,
    ) -> bool {
        let reply = self.replies.get(&key);
        let start = reply.and_then(|reply| reader_start(reply.run, reply.public_outcome(), after));
        let Some(start) = start else { return false };
        self.add_reader(key, stream, (start, Position::default()), router, now);
        true
    }

    /// Makes a new stream read a reply that has stopped, before anyone else learns how it ended.
    /// `error` is the runner's record of its failure, or empty.
    pub fn read_back(
        &mut self,
        key: ReplyKey,
        stream: Key,
        error: String,
        router: &mut Router,
        now: Time,
    ) {
        let tag = if error.is_empty() { OutcomeTag::Complete } else { OutcomeTag::Failed };
        let reply = self.replies.get(&key);
        let (chunks, usage) = reply.map(|reply| (reply.end.chunks, reply.usage.clone())).unzip();
        let outcome =
            StoredOutcome { tag, chunks, error, usage: usage.flatten().map(|usage| *usage) };
        let reader =
            LogReader { runners_outcome: Some(outcome.into()), ..LogReader::new(stream, 0) };
        self.insert_reader(key, reader, router, now);
    }

    /// Adds a reader. `known` is a position that is not past its start.
    pub(super) fn add_reader(
        &mut self,
        key: ReplyKey,
        stream: Key,
        (start, known): (ReaderStart, Position),
        router: &mut Router,
        now: Time,
    ) {
        let skips = start.start.chunks;
        let near = self.replies.get(&key).map_or(known, |reply| reply.log.position_near(skips));
        let position = if known.bytes > near.bytes { known } else { near };
        if let Some(core) = router.stream_mut(stream) {
            core.reader_start = Some(start.into());
        }
        self.insert_reader(
            key,
            LogReader { position, ..LogReader::new(stream, skips) },
            router,
            now,
        );
    }

    fn insert_reader(&mut self, key: ReplyKey, reader: LogReader, router: &mut Router, now: Time) {
        let stream = reader.stream;
        let Some(reply) = self.replies.get_mut(&key) else {
            return router.end_with(stream, Interruption::Cancelled.into(), now);
        };
        router.set_dialect(stream, reply.dialect);
        let index = reply.readers.partition_point(|other| other.stream < stream);
        reply.readers.insert(index, reader);
        self.reading.insert(stream, key);
        self.feed(key, Some((stream, false)), router, now);
        self.review(key);
    }

    /// Passes on what is new of a reply, to each reader that has room for it.
    #[inline]
    pub fn deliver(&mut self, key: ReplyKey, router: &mut Router, now: Time) {
        self.feed(key, None, router, now);
    }

    /// Feeds a stream that asks for more, by a
    /// [`RouterEvent::CreditDue`](crate::RouterEvent::CreditDue).
    pub fn refill(&mut self, stream: Key, router: &mut Router, now: Time) {
        if let Some(key) = self.reading.get(&stream) {
            self.feed(*key, Some((stream, true)), router, now);
        }
    }

    /// Feeds `only` one stream, which may be asking, or else all that are not behind.
    #[inline]
    fn feed(&mut self, key: ReplyKey, only: Option<(Key, bool)>, router: &mut Router, now: Time) {
        let Some(reply) = self.replies.get_mut(&key) else { return };
        let is_asking = only.is_some_and(|(_, is_asking)| is_asking);
        let indices = match only {
            None => 0..reply.readers.len(),
            Some((stream, _)) => {
                let found = reply.readers.binary_search_by_key(&stream, |reader| reader.stream);
                found.map_or(0..0, |index| index..index + 1)
            }
        };
        for index in indices {
            if is_asking || reply.readers[index].lag != Lag::Behind {
                let mut readers = mem::take(&mut reply.readers);
                reply.was_read |= readers[index].feed(reply, is_asking, router, now);
                if readers[index].lag == Lag::Starved {
                    self.changes.note(reply, true);
                }
                reply.readers = readers;
            }
        }
    }

    /// Forgets a stream after its [`RouterEvent::Finished`](crate::RouterEvent::Finished).
    pub fn detach(&mut self, stream: Key) {
        let Some(key) = self.reading.remove(&stream) else { return };
        if let Some(reply) = self.replies.get_mut(&key) {
            reply.readers.retain(|reader| reader.stream != stream);
        }
        self.review(key);
    }

    /// Ends those of a reply's readers that `is_chosen` picks. They keep what they were fed.
    pub(super) fn interrupt_readers(
        &mut self,
        key: ReplyKey,
        why: &Interruption,
        mut is_chosen: impl FnMut(&mut LogReader) -> bool,
        router: &mut Router,
        now: Time,
    ) {
        let Some(reply) = self.replies.get_mut(&key) else { return };
        for LogReader { stream, .. } in reply.readers.extract_if(.., |reader| is_chosen(reader)) {
            self.reading.remove(&stream);
            router.end_with(stream, why.clone().into(), now);
        }
        self.review(key);
    }

    /// Notes which readers are reading. Those that are not lose a reply whose `keep` is over.
    pub(super) fn cut_idle_readers(&mut self, clock: LoopTime, router: &mut Router, now: Time) {
        let Some(timeout) = self.limits.idle_timeout else { return };
        let is_idle = |reader: &mut LogReader| {
            reader.activity.is_some_and(|(_, since)| clock.saturating_sub(since) >= timeout)
        };
        let mut keys: Vec<ReplyKey> = self.reading.values().copied().collect();
        keys.sort_unstable();
        keys.dedup();
        for key in keys {
            let Some(reply) = self.replies.get_mut(&key) else { continue };
            for reader in &mut reply.readers {
                let taken = router.stream(reader.stream).map_or(0, |s| s.read_counts().taken);
                let is_waiting = router.stream(reader.stream).is_some_and(|s| s.reader_waits);
                if is_waiting || reader.activity.is_none_or(|(before, _)| before != taken) {
                    reader.activity = Some((taken, clock));
                }
            }
            if reply.expires.is_some_and(|expires| expires <= clock) {
                let why = Interruption::Disconnected("the reply expired before it was read".into());
                self.interrupt_readers(key, &why, is_idle, router, now);
            }
        }
    }
}

impl LogReader {
    fn new(stream: Key, skips: u64) -> Self {
        let (position, runners_outcome, activity) = Default::default();
        Self { stream, position, lag: Lag::CaughtUp, skips, runners_outcome, activity }
    }

    /// Gives its stream what there is room for. Says whether that included the reply's end.
    fn feed(
        &mut self,
        reply: &StoredReply,
        is_asking: bool,
        router: &mut Router,
        now: Time,
    ) -> bool {
        let Self { stream, skips, mut position, .. } = *self;
        let end =
            if self.runners_outcome.is_some() { reply.end.bytes } else { reply.readable_bytes() };
        let (mut unread, mut takes_any_size) = ("", is_asking);
        let (mut is_large, mut is_damaged) = (false, false);
        let next = || {
            loop {
                if position.bytes >= end {
                    return Supply::Exhausted;
                }
                if unread.is_empty() {
                    unread = reply.log.chunks_at(position.bytes);
                }
                let Ok((chunk, size)) = packed::unpack(unread) else {
                    is_damaged = !unread.is_empty();
                    return Supply::Exhausted;
                };
                let is_skipped = position.chunks < skips;
                if size > WINDOW_BYTES && !is_skipped && !takes_any_size {
                    is_large = true;
                    return Supply::WhenAsked;
                }
                unread = &unread[size..];
                position = Position { chunks: position.chunks + 1, bytes: position.bytes + size };
                if !is_skipped {
                    takes_any_size = false;
                    return Supply::Chunk(position.chunks - skips, chunk);
                }
            }
        };
        let is_exhausted = router.supply(stream, WINDOW_BYTES, next, now);
        self.position = position;
        self.lag = match (is_exhausted, position.bytes < end) {
            (false, _) => Lag::Behind,
            (true, true) => Lag::Starved,
            (true, false) => Lag::CaughtUp,
        };
        if is_large && let Some(start) = start_of(stream, router) {
            start.has_large_chunk = true;
        }
        if is_damaged || reply.is_evicted {
            self.fail(if is_damaged { DAMAGED } else { no_room() }.into(), router, now);
        } else if self.lag == Lag::CaughtUp
            && let Some(outcome) = self.runners_outcome.as_deref().or(reply.public_outcome())
        {
            self.end(outcome, router, now);
            return self.runners_outcome.is_none();
        }
        false
    }

    #[cold]
    fn end(&self, stored: &StoredOutcome, router: &mut Router, now: Time) {
        stored.usage.as_ref().inspect(|usage| router.set_usage(self.stream, usage));
        match stored.outcome() {
            Outcome::Complete if stored.chunks == Some(self.position.chunks) => {
                self.complete(router, now);
            }
            Outcome::Complete => router.end_with(self.stream, DAMAGED.into(), now),
            failure => self.fail(failure, router, now),
        }
    }

    fn complete(&self, router: &mut Router, now: Time) {
        let Some(last_seq) = self.position.chunks.checked_sub(self.skips) else {
            let past_end =
                Interruption::PastEnd { seq: self.skips, last_seq: self.position.chunks };
            return router.end_with(self.stream, past_end.into(), now);
        };
        let id = router.stream(self.stream).map_or_else(String::new, |core| core.id().into());
        router.route_end(id.as_bytes(), End { last_seq, ..End::default() }, now);
    }

    /// Ends its stream with a failure that is the reply's own, which its cursor can then be past.
    fn fail(&self, failure: Outcome, router: &mut Router, now: Time) {
        if let Some(start) = start_of(self.stream, router) {
            start.fails_after = Some(self.position.chunks.saturating_sub(self.skips));
        }
        router.end_with(self.stream, failure, now);
    }
}

fn start_of(stream: Key, router: &mut Router) -> Option<&mut ReaderStart> {
    router.stream_mut(stream)?.reader_start.as_deref_mut()
}
