//! Gets a reply from Redis for this host's readers.
//!
//! The script publishes small writes to the hosts that follow a reply. That news only saves time:
//! it may be lost, repeated or overtaken, as a reader fetches whatever it lacks, and a reply that
//! has gone quiet is asked after.

use std::mem;
use std::ops::Range;
use std::time::Duration;

use super::keys::{KeyKind, SEGMENT_BYTES, segments};
use super::pipeline::Pipeline;
use super::records::{Operation, ReplyHead, put_integer};
use crate::router::Router;
use crate::store::ReplyKey;
use crate::store::cache::{DAMAGED, Need};
use crate::store::log::Position;
use crate::store::logs::ReplyLogs;
use crate::store::readers::Lag;
use crate::store::reply::{ReplyStage, StoredReply};
use crate::stream::outcome::Interruption;
use crate::{LoopTime, Time};

/// A log of format 1 is fetched through the script, which alone can tell whose log it is.
const FORMAT_1_FETCH_BYTES: usize = 128 << 10;
/// A fetch of up to this size goes with any call, however full that is.
const SMALL_FETCH_BYTES: usize = 4 << 10;

#[derive(Debug, Default)]
pub(super) struct Follower {
    pub is_format_1: bool,
    /// The next call asks for the reply's head, and for news of it.
    pub must_ask: bool,
    /// News has come since the last check, so the reply's runner lives.
    has_news: bool,
    /// The offset at which Redis had less than it should. Nothing is fetched until the next check.
    short_at: Option<usize>,
    /// For how long Redis has lacked the reply, or bytes of it.
    missing_for: Option<Duration>,
    /// When a finished reply's segments expire.
    pub held_until: Option<Time>,
}

impl Follower {
    /// Adds the operations that keep the reply coming.
    pub fn ask(&mut self, reply: &StoredReply, pipeline: &mut Pipeline<'_>) {
        let StoredReply { name, run, .. } = reply;
        if mem::take(&mut self.must_ask) && !self.is_format_1 {
            let short = self.short_at.map_or(0..0, |offset| segments(offset..offset + 1));
            pipeline.keys(name, [KeyKind::Head, KeyKind::Gone]);
            pipeline.segments(name, run, short.clone());
            pipeline.add(Operation::Follow, (name, run), short.start, b"");
        }
        let margin = pipeline.settings.hold_margin();
        if let Some(unread) = self.range_to_hold(reply, pipeline.now + margin) {
            self.held_until = Some(pipeline.now + 2 * margin);
            match self.is_format_1 {
                true => pipeline.keys(name, [KeyKind::Format1Log]),
                false => pipeline.segments(name, run, segments(unread)),
            }
            pipeline.add(Operation::Hold, (name, run), 2 * margin.as_millis() as usize, b"");
        }
    }

    /// What readers have yet to get of a reply that would expire before `time`.
    pub fn range_to_hold(&self, reply: &StoredReply, time: Time) -> Option<Range<usize>> {
        self.held_until.filter(|until| *until < time)?;
        let first = reply.readers.iter().map(|reader| reader.position.bytes).min()?;
        Some(first..reply.end.bytes).filter(|unread| !unread.is_empty())
    }

    /// Adds a fetch for each place where a reader lacks a chunk, and notes its offset in `fetches`.
    /// Says what has had to wait: `Some(true)` for the next call, and `Some(false)` for room.
    pub fn fetch(
        &self,
        key: ReplyKey,
        logs: &mut ReplyLogs,
        pipeline: &mut Pipeline<'_>,
        fetches: &mut Vec<(ReplyKey, usize)>,
    ) -> Option<bool> {
        let reply = logs.replies.get(&key).filter(|_| self.short_at.is_none())?;
        let (name, run, size) = (reply.name, reply.run, reply.end.bytes);
        let starved = reply.readers.iter().filter(|reader| reader.lag == Lag::Starved);
        let mut starts: Vec<Position> = starved.map(|reader| reader.position).collect();
        starts.sort_unstable_by_key(|start| start.bytes);
        starts.dedup();
        let mut waits = None;
        for start in starts {
            if pipeline.allowance == 0 && size.saturating_sub(start.bytes) > SMALL_FETCH_BYTES {
                return Some(true);
            }
            let most = if self.is_format_1 { FORMAT_1_FETCH_BYTES } else { SEGMENT_BYTES };
            match logs.plan_fetch(key, start, pipeline.allowance.clamp(SMALL_FETCH_BYTES, most)) {
                Need::Nothing => {}
                Need::Room => waits = Some(false),
                Need::Fetch(range) => {
                    fetches.push((key, range.start));
                    pipeline.spend(range.len());
                    if self.is_format_1 {
                        let mut len = Vec::new();
                        put_integer(range.len(), &mut len);
                        pipeline.keys(&name, [KeyKind::Format1Head, KeyKind::Format1Log]);
                        pipeline.add(Operation::FetchFormat1, (&name, &run), range.start, &len);
                        pipeline.flush();
                    } else {
                        pipeline.fetch((&name, &run), range);
                    }
                }
            }
        }
        waits
    }

    /// Takes bytes of the log, from a fetch or from the news.
    pub fn take_bytes(
        &mut self,
        key: ReplyKey,
        (offset, bytes): (usize, &[u8]),
        is_news: bool,
        logs: &mut ReplyLogs,
    ) -> Result<(), Interruption> {
        let Some(reply) = logs.replies.get_mut(&key) else { return Ok(()) };
        if reply.outcome.is_none() {
            reply.end.bytes = reply.end.bytes.max(offset + bytes.len());
        }
        self.has_news |= is_news;
        if !is_news || reply.readers.iter().all(|reader| reader.lag != Lag::Starved) {
            self.missing_for = None;
        }
        // Only a fetch has room set aside. News for which there is none is fetched later.
        if is_news && !logs.free_spare(bytes.len(), false) {
            return Ok(());
        }
        logs.take_bytes(key, offset, bytes)
    }

    /// Takes what Redis says of the reply.
    pub fn take_head(
        &mut self,
        key: ReplyKey,
        head: &ReplyHead,
        logs: &mut ReplyLogs,
        router: &mut Router,
        (clock, now): (LoopTime, Time),
    ) -> Result<(), Interruption> {
        head.dialect.inspect(|dialect| logs.set_dialect(key, *dialect, router));
        let Some(reply) = logs.replies.get_mut(&key).filter(|r| r.outcome.is_none()) else {
            return Ok(());
        };
        if reply.readers.iter().all(|reader| reader.lag != Lag::Starved) {
            self.missing_for = None;
        }
        let Some(outcome) = &head.outcome else {
            reply.end.bytes = reply.end.bytes.max(head.size);
            return Ok(());
        };
        // A runner can die before it has written again what Redis lost, but not finish.
        if outcome.chunks.is_some() && head.size < reply.end.bytes {
            return Err(DAMAGED);
        }
        (self.held_until, self.short_at) = (Some(now + head.kept), None);
        (reply.end.bytes, reply.stage) = (head.size, ReplyStage::Ended);
        (reply.outcome, reply.expires) = (Some(outcome.clone().into()), Some(clock + head.kept));
        logs.ledger.bytes += outcome.bytes();
        logs.ledger.charge(key, reply);
        logs.check_last_chunk(key)
    }

    /// Notes that a fetch got less than Redis had said that it held.
    pub fn came_short(&mut self, offset: usize) {
        (self.short_at, self.must_ask) = (Some(offset), true);
        self.note_missing();
    }

    pub fn has_come_short(&self) -> bool {
        self.short_at.is_some()
    }

    pub fn note_missing(&mut self) {
        self.missing_for.get_or_insert_default();
    }

    /// Notes that time has passed in which a runner could have written the reply again. Says
    /// whether there is still hope of that.
    pub fn check(&mut self, reply: &StoredReply, elapsed: Duration, patience: Duration) -> bool {
        self.must_ask |= reply.outcome.is_none() && !mem::take(&mut self.has_news);
        self.short_at = None;
        self.missing_for = self.missing_for.map(|missing| missing + elapsed);
        self.missing_for.is_none_or(|missing| missing <= patience)
    }
}
