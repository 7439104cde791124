//! Feeds a reply's readers. Each is a stream that is supplied from the log, a window at a time.

use super::ReplyKey;
use super::log::{Log, Position};
use super::logs::{ReplyLogs, StoredReply};
use super::outcome::StoredOutcome;
use crate::Limits;
use crate::router::Router;
use crate::store::cursor::{Cursor, ReaderStart, RunId};
use crate::stream::chunk::End;
use crate::stream::outcome::{Interruption, Outcome};
use crate::{Key, Time};

/// How far a reader's own queue runs ahead of it.
const WINDOW_BYTES: usize = 16 << 10;

/// For the router of a shelf's readers. Their windows bound them, and the shelf's limits the rest.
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

#[derive(Debug)]
pub(super) struct Reader {
    pub stream: Key,
    position: Position,
    /// The chunks that it had before it attached. The log may not have them all yet.
    skips: u64,
    /// It gets the chunks that there are, and a clean end.
    is_runners: bool,
}

/// Where a reader of `run` starts. `None` if its cursor is another run's, or is past a clean end.
pub(super) fn bookmark(
    run: RunId,
    ending: Option<&StoredOutcome>,
    after: Option<Cursor>,
) -> Option<ReaderStart> {
    let start = after.unwrap_or(Cursor { run, chunks: 0, is_past_failure: false });
    if start.run != run || ending.is_some_and(|ending| ending.is_before(&start)) {
        return None;
    }
    let had_everything = after.is_some() && ending.is_some_and(|ending| ending.is_known_at(&start));
    Some(ReaderStart { start, had_everything, fails_after: None })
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
        let bookmark = reply.and_then(|reply| bookmark(reply.run, reply.stage.ending(), after));
        bookmark.map(|bookmark| self.add_reader(key, stream, Some(bookmark), router, now)).is_some()
    }

    /// For the runner, which reads a reply that has stopped before anyone learns how it ended.
    pub fn read_back(&mut self, key: ReplyKey, stream: Key, router: &mut Router, now: Time) {
        self.add_reader(key, stream, None, router, now);
    }

    pub(super) fn add_reader(
        &mut self,
        key: ReplyKey,
        stream: Key,
        bookmark: Option<ReaderStart>,
        router: &mut Router,
        now: Time,
    ) {
        let (Some(reply), Some(core)) = (self.replies.get_mut(&key), router.stream_mut(stream))
        else {
            return router.end_with(stream, Interruption::Cancelled.into(), now);
        };
        let skips = bookmark.as_ref().map_or(0, |bookmark| bookmark.start.chunks);
        let position = reply.log.position_near(skips);
        let mut reader = Reader { stream, position, skips, is_runners: bookmark.is_none() };
        core.bookmark = bookmark.map(Box::new);
        reader.feed(&reply.log, reply.stage.ending(), router, now);
        let place = reply.readers.partition_point(|other| other.stream < stream);
        reply.readers.insert(place, reader);
        self.reading.insert(stream, key);
        self.review(key);
    }

    /// Passes on what has been appended to a reply, to each reader that has room for it.
    #[inline]
    pub fn deliver(&mut self, key: ReplyKey, router: &mut Router, now: Time) {
        let Some(reply) = self.replies.get_mut(&key) else { return };
        let StoredReply { log, stage, readers, .. } = &mut **reply;
        for reader in readers {
            reader.feed(log, stage.ending(), router, now);
        }
    }

    /// For a stream's [`Event::CreditDue`](crate::Event::CreditDue).
    pub fn refill(&mut self, stream: Key, router: &mut Router, now: Time) {
        let Some(reply) = self.reading.get(&stream).and_then(|key| self.replies.get_mut(key))
        else {
            return;
        };
        let StoredReply { log, stage, readers, .. } = &mut **reply;
        if let Ok(place) = readers.binary_search_by_key(&stream, |reader| reader.stream) {
            readers[place].feed(log, stage.ending(), router, now);
        }
    }

    /// For a stream's [`Event::Finished`](crate::Event::Finished).
    pub fn detach(&mut self, stream: Key) {
        let Some(key) = self.reading.remove(&stream) else { return };
        if let Some(reply) = self.replies.get_mut(&key) {
            reply.readers.retain(|reader| reader.stream != stream);
        }
        self.review(key);
    }
}

impl Reader {
    fn feed(&mut self, log: &Log, ending: Option<&StoredOutcome>, router: &mut Router, now: Time) {
        let Self { stream, position, skips, .. } = self;
        while position.chunks < *skips && log.next(position).is_some() {}
        let next = || log.next(position).map(|chunk| (position.chunks - *skips, chunk));
        if router.supply(*stream, WINDOW_BYTES, next, now) && (self.is_runners || ending.is_some())
        {
            self.end(ending.filter(|_| !self.is_runners), router, now);
        }
    }

    #[cold]
    fn end(&self, ending: Option<&StoredOutcome>, router: &mut Router, now: Time) {
        let stream = self.stream;
        if let Some(usage) = ending.and_then(|ending| ending.usage.as_ref()) {
            router.set_usage(stream, usage);
        }
        let chunks = self.position.chunks;
        match (
            ending.map_or(Outcome::Complete, StoredOutcome::outcome),
            chunks.checked_sub(self.skips),
        ) {
            (Outcome::Complete, Some(last_seq)) => {
                let id = router.stream(stream).map_or_else(String::new, |core| core.id().into());
                router.route_end(id.as_bytes(), End { last_seq, ..End::default() }, now);
            }
            (Outcome::Complete, None) => {
                let past_end = Interruption::PastEnd { seq: self.skips, last_seq: chunks };
                router.end_with(stream, past_end.into(), now);
            }
            (failure, fed) => {
                if let Some(bookmark) = router.stream_mut(stream).and_then(|s| s.bookmark.as_mut())
                {
                    bookmark.fails_after = Some(fed.unwrap_or(0));
                }
                router.end_with(stream, failure, now);
            }
        }
    }
}
