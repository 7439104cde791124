//! A reply that runs in this process, from its start to its end.

use std::mem;

use super::cursor::RunId;
use super::log::Log;
use super::logs::ReplyLogs;
use super::outcome::{OutcomeTag, StoredOutcome, no_room};
use super::redis::SEGMENT_BYTES;
use super::reply::{Conversation, Home, REPLY_BYTES, ReplyStage, StoredReply};
use super::{OwnedName, ReplyKey};
use crate::http::Dialect;
use crate::router::Router;
use crate::stream::chunk::{Chunk, Usage};
use crate::stream::outcome::Interruption;
use crate::{Limits, LoopTime, Time};

/// A reply that is about to start.
#[derive(Debug)]
pub struct NewReply {
    pub name: OwnedName,
    pub run: RunId,
    pub conversation: Option<Conversation>,
}

/// What a store says to a start for which it has room.
#[derive(Debug, PartialEq, Eq)]
pub enum Admission {
    /// The reply may run. Nobody finds it before [`ReplyLogs::list`].
    Admitted(ReplyKey),
    /// The id has been started before, or its cancel came first.
    Taken,
    /// Another reply is running in the conversation.
    Conflict,
}

/// For how long a source has given nothing.
#[derive(Debug)]
pub(super) struct Silence {
    /// The reply had this many chunks at the last tick.
    chunks: u64,
    /// `None` if the source is timed by limits of its own.
    since: Option<LoopTime>,
}

impl ReplyLogs {
    /// Admits a reply in a store that no other host shares, and gives it its name.
    pub fn start(
        &mut self,
        new: NewReply,
        (clock, keep): (LoopTime, LoopTime),
        router: &mut Router,
        now: Time,
    ) -> Result<Admission, Interruption> {
        let (name, is_cancelled) = (new.name, self.is_cancelled_early(&new.name, clock));
        let conversation = new.conversation.filter(|_| !is_cancelled);
        let is_held = |held: &Conversation| self.conversations.contains_key(&held.digest);
        if conversation.as_ref().is_some_and(is_held) && !self.is_taken(&name, clock) {
            return Ok(Admission::Conflict);
        }
        let admission = self.admit(NewReply { conversation, ..new }, clock, router, now)?;
        let Admission::Admitted(key) = admission else { return Ok(admission) };
        self.list(key);
        if !is_cancelled {
            return Ok(admission);
        }
        self.take_early_cancel(&name, clock);
        self.settle(key, OutcomeTag::Cancelled, String::new());
        self.finish(key, clock + keep, router, now);
        Ok(Admission::Taken)
    }

    /// Makes room for a reply that is to run here, unless one here has its name.
    pub fn admit(
        &mut self,
        NewReply { name, run, conversation }: NewReply,
        clock: LoopTime,
        router: &mut Router,
        now: Time,
    ) -> Result<Admission, Interruption> {
        let Limits { max_streams, max_total_bytes, .. } = self.limits;
        if self.is_taken(&name, clock) {
            return Ok(Admission::Taken);
        }
        if self.running.len() >= max_streams {
            return Err(Interruption::Busy { max_streams });
        }
        if self.is_too_full_for(name.owner) || !self.make_room(REPLY_BYTES, None, router, now) {
            return Err(Interruption::StoreFull { max_total_bytes });
        }
        let reply = StoredReply { conversation, ..StoredReply::new(name, run, Home::Memory) };
        let key = self.insert(reply);
        self.running.insert(key, Silence { chunks: 0, since: Some(clock) });
        Ok(Admission::Admitted(key))
    }

    /// Exempts a source from `idle_timeout`, as it has limits of its own.
    pub fn stop_timing(&mut self, key: ReplyKey) {
        self.running.entry(key).and_modify(|silence| silence.since = None);
    }

    /// Gives a reply the dialect of its source, before its first chunk.
    pub fn set_dialect(&mut self, key: ReplyKey, dialect: Dialect, router: &mut Router) {
        let Some(reply) = self.replies.get_mut(&key) else { return };
        if reply.dialect.replace(dialect).is_none() {
            reply
                .readers
                .iter()
                .for_each(|reader| router.set_dialect(reader.stream, Some(dialect)));
        }
    }

    /// Gives a reply the usage and the finish reason that its source has.
    pub fn set_usage(&mut self, key: ReplyKey, usage: Usage) {
        if let Some(reply) = self.replies.get_mut(&key).filter(|reply| reply.outcome.is_none()) {
            reply.usage = Some(usage.into());
        }
    }

    /// Adds a chunk, which must not be an error. Readers get it at [`Self::deliver`].
    #[inline(always)]
    pub fn append(
        &mut self,
        key: ReplyKey,
        mut chunk: Chunk<'_>,
        router: &mut Router,
        now: Time,
    ) -> Result<(), Interruption> {
        let Limits { max_stream_bytes, max_total_bytes, .. } = self.limits;
        let cost = Log::cost(&chunk);
        let too_large = |limit, value| Err(Interruption::TooLarge { limit, value });
        loop {
            let reply = self.replies.get_mut(&key).ok_or(Interruption::Cancelled)?;
            if reply.stage != ReplyStage::Running || reply.is_evicted {
                return Err(if reply.is_evicted { no_room() } else { Interruption::Cancelled });
            }
            if reply.end.bytes + cost > max_stream_bytes {
                return too_large("max_stream_bytes", max_stream_bytes);
            }
            if self.ledger.bytes + cost > max_total_bytes {
                match self.make_room(cost, Some(key), router, now) {
                    true => continue,
                    false => return too_large("max_total_bytes", max_total_bytes),
                }
            }
            reply.surrogates.join(&mut chunk);
            if let Some(usage) = chunk.extras.as_ref().and_then(|extras| extras.usage.as_ref()) {
                reply.usage = Some(usage.clone().into());
            }
            if reply.dialect.is_some_and(|dialect| dialect.is_last_event(&chunk)) {
                reply.held_from.get_or_insert(reply.end);
            }
            let start = reply.end.bytes;
            self.ledger.bytes += reply.log.push(&chunk, &mut reply.end);
            if matches!(reply.home, Home::BoundForRedis) {
                let fills_segment = start / SEGMENT_BYTES != reply.end.bytes / SEGMENT_BYTES;
                self.changes.note(reply, start == 0 || fills_segment);
            }
            return Ok(());
        }
    }

    /// Takes no more chunks from a reply's source.
    pub fn stop(&mut self, key: ReplyKey) {
        if self.running.remove(&key).is_some()
            && let Some(reply) = self.replies.get_mut(&key)
        {
            reply.stage = ReplyStage::Stopped;
            for half in reply.surrogates.orphans().filter(|_| !reply.is_evicted) {
                self.ledger.bytes += reply.log.push(&half, &mut reply.end);
            }
            self.ledger.charge(key, reply);
        }
    }

    /// Fixes a reply's outcome, of which readers hear at [`Self::finish`]. `error` is the runner's
    /// record of a failure. Says whether other hosts have to hear first, as they do if a reader
    /// that has seen the end may start another reply at once.
    pub fn settle(&mut self, key: ReplyKey, tag: OutcomeTag, error: String) -> bool {
        self.stop(key);
        let Some(reply) = self.replies.get_mut(&key).filter(|reply| reply.outcome.is_none()) else {
            return false;
        };
        let (tag, error) = match reply.is_deleted && tag != OutcomeTag::Cancelled {
            true => (OutcomeTag::Cancelled, String::new()),
            false => (tag, error),
        };
        self.ledger.bytes -= reply.bytes();
        if let Some(held_from) = reply.held_from.filter(|_| tag != OutcomeTag::Complete) {
            reply.log.truncate(held_from.bytes);
            reply.end = held_from;
        }
        let (chunks, usage) = (Some(reply.end.chunks), reply.usage.take().map(|usage| *usage));
        let outcome = match reply.is_evicted {
            true => StoredOutcome::bare(OutcomeTag::Overflow),
            false => StoredOutcome { tag, chunks, error, usage },
        };
        let frees_something = reply.conversation.is_some() || !outcome.holds_name();
        (reply.stage, reply.outcome) = (ReplyStage::Settled, Some(outcome.into()));
        reply.log.trim();
        self.ledger.bytes += reply.bytes();
        if matches!(reply.home, Home::BoundForRedis) {
            self.changes.note(reply, true);
        }
        frees_something
    }

    /// Frees a settled reply's conversation, and tells its readers how it ended. If this process
    /// is its home, it is kept until `expires`.
    pub fn finish(&mut self, key: ReplyKey, expires: LoopTime, router: &mut Router, now: Time) {
        self.leave_conversation(key);
        let Some(reply) = self.replies.get_mut(&key) else { return };
        if reply.stage != ReplyStage::Settled {
            return;
        }
        (reply.stage, reply.held_from) = (ReplyStage::Ended, None);
        if matches!(reply.home, Home::Memory) {
            reply.expires = Some(expires);
            self.expiring.insert((expires, key));
        }
        let is_deleted = reply.is_deleted;
        self.deliver(key, router, now);
        match is_deleted {
            true => self.discard(key, &Interruption::Cancelled, router, now),
            false => self.review(key),
        }
        self.free_spare(0, false);
    }

    /// The running replies that have been evicted, or silent for too long.
    pub(super) fn sources_to_stop(&mut self, clock: LoopTime) -> Vec<(ReplyKey, Interruption)> {
        let stops = self.running.iter_mut().filter_map(|(key, Silence { chunks, since })| {
            let reply = &self.replies[key];
            if reply.is_evicted {
                return Some((*key, no_room()));
            }
            let (since, timeout) = (since.as_mut()?, self.limits.idle_timeout?);
            if mem::replace(chunks, reply.end.chunks) != *chunks {
                *since = clock;
            }
            (clock.saturating_sub(*since) >= timeout).then_some((*key, Interruption::Idle(timeout)))
        });
        stops.collect()
    }
}
