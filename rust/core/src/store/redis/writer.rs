//! Writes a reply that runs here to Redis, and keeps its lease.
//!
//! A write is taken to have worked unless the script says otherwise. Whenever the script reports
//! the size that Redis has, writing goes on from there, which repairs a lost call and lost keys
//! alike. A segment only ever holds a true start of its bytes.

use std::mem;
use std::time::Duration;

use super::keys::{KeyKind, SEGMENT_BYTES, segments};
use super::pipeline::Pipeline;
use super::records::{Operation, put_integer, put_string};
use crate::store::StoredOutcome;
use crate::store::reply::{ReplyStage, StoredReply};
use crate::{LoopTime, Time};

/// Every segment is checked, and its expiry put off, this often. A renewal checks only the last.
pub(super) const FULL_CHECK_INTERVAL: Duration = Duration::from_secs(30);
/// A write of up to this size goes with any call, however full that is.
const SMALL_WRITE_BYTES: usize = 512;
/// A larger write than this is cheaper by a plain command than through the script.
const SCRIPT_WRITE_BYTES: usize = 32 << 10;
/// The index lets a reader start within this fraction of the log from its cursor.
const INDEX_POSITIONS: usize = 512;

/// When Redis loses more than this of a reply, that may be for lack of memory.
const LARGE_LOSS_BYTES: usize = 64 << 10;
/// The pauses after such losses in a row. After one more, the reply is given up.
const LOSS_PAUSES: [Duration; 3] =
    [Duration::ZERO, Duration::from_millis(500), Duration::from_millis(1500)];
/// Losses that are further apart than this are not in a row.
const LOSS_MEMORY: Duration = Duration::from_secs(60);

#[derive(Debug)]
pub(super) struct LogWriter {
    /// How many bytes Redis has, if the calls under way work.
    pub written: usize,
    pub must_renew: bool,
    /// When Redis last served its calls, or its source last ran.
    pub stuck_since: LoopTime,
    /// Redis cannot hold the reply, and is to be told so.
    pub has_given_up: bool,
    started_at: Time,
    /// When the next renewal is to check every segment.
    full_check_at: Time,
    /// What the last renewal told Redis: whether there is a dialect or an outcome, and of how many
    /// bytes it had an index.
    told: (bool, bool, usize),
    losses: usize,
    last_loss_at: Time,
}

impl LogWriter {
    pub fn new(clock: LoopTime, now: Time) -> Self {
        Self {
            written: 0,
            must_renew: false,
            stuck_since: clock,
            has_given_up: false,
            started_at: now,
            full_check_at: now + FULL_CHECK_INTERVAL,
            told: (false, false, 0),
            losses: 0,
            last_loss_at: now,
        }
    }

    /// Has the next call tell Redis everything again, and check all that it holds.
    pub fn recheck(&mut self) {
        (self.must_renew, self.full_check_at) = (true, Time::ZERO);
    }

    /// Adds the lease's renewal if one is due, and the outcome if nothing comes before it.
    pub fn renew(&mut self, reply: &StoredReply, pipeline: &mut Pipeline<'_>) {
        let has_news =
            (reply.dialect.is_some(), reply.outcome.is_some()) != (self.told.0, self.told.1);
        if mem::take(&mut self.must_renew) || has_news {
            self.add_renewal(reply, pipeline);
        }
        self.finish_if_written(reply, pipeline);
    }

    fn add_renewal(&mut self, reply: &StoredReply, pipeline: &mut Pipeline<'_>) {
        let StoredReply { name, run, conversation, dialect, log, .. } = reply;
        let is_full_check = pipeline.now >= self.full_check_at;
        if is_full_check {
            self.full_check_at = pipeline.now + FULL_CHECK_INTERVAL;
        }
        let first_checked = if is_full_check { 0 } else { self.written.saturating_sub(1) };
        let checked = segments(first_checked..self.written);
        let stage = match reply.stage {
            ReplyStage::Running => 0,
            ReplyStage::Stopped => 1,
            ReplyStage::Settled | ReplyStage::Ended => 2,
        };
        let mut index = Vec::new();
        if is_full_check || reply.end.bytes >= self.told.2 + SCRIPT_WRITE_BYTES {
            self.told.2 = reply.end.bytes;
            let size = reply.readable_bytes();
            for position in log.sample_positions(INDEX_POSITIONS).take_while(|at| at.bytes <= size)
            {
                put_integer(position.chunks as usize, &mut index);
                put_integer(position.bytes, &mut index);
            }
        }
        (self.told.0, self.told.1) = (dialect.is_some(), reply.outcome.is_some());

        let mut data = Vec::new();
        let age = pipeline.now.saturating_sub(self.started_at).as_millis() as usize;
        [stage, age, checked.start].into_iter().for_each(|number| put_integer(number, &mut data));
        let dialect = dialect.map_or("", |dialect| dialect.name()).as_bytes();
        let reply_id = conversation.as_ref().map_or(&[][..], |held| &held.reply_id);
        let strings = [dialect, &index, &name.digest, reply_id];
        strings.iter().for_each(|string| put_string(string, &mut data));
        pipeline.keys(name, [KeyKind::Head, KeyKind::Gone]);
        if let Some(held) = conversation {
            pipeline.keys_of(name, &held.digest, [KeyKind::Conversation]);
        }
        pipeline.segments(name, run, checked);
        pipeline.add(Operation::Renew, (name, run), self.written, &data);
    }

    /// How many bytes Redis may have. The dialect's last event waits for a clean end.
    fn writable_bytes(&self, reply: &StoredReply) -> usize {
        match reply.outcome {
            _ if reply.is_deleted || reply.is_evicted || self.has_given_up => self.written,
            Some(_) => reply.end.bytes,
            None => reply.readable_bytes(),
        }
    }

    /// How many bytes are waiting to be written.
    pub fn backlog(&self, reply: &StoredReply) -> usize {
        self.writable_bytes(reply).saturating_sub(self.written)
    }

    /// Whether it is pausing after a loss.
    pub fn is_paused(&self, now: Time) -> bool {
        let pause = self.losses.checked_sub(1).and_then(|index| LOSS_PAUSES.get(index));
        pause.is_some_and(|pause| now < self.last_loss_at + *pause)
    }

    /// Adds as much of what Redis lacks as the call may carry.
    pub fn write(&mut self, reply: &StoredReply, pipeline: &mut Pipeline<'_>) {
        let (StoredReply { name, run, log, .. }, start) = (reply, self.written);
        let size = self.writable_bytes(reply);
        while self.written < size {
            let stored = self.written % SEGMENT_BYTES;
            let lacking = (size - self.written).min(SEGMENT_BYTES - stored);
            let is_tail = stored + lacking < SEGMENT_BYTES;
            // The rest of a flood's segment is about to come, and is cheaper to store in one piece.
            let should_wait = self.written > start && is_tail && reply.outcome.is_none();
            let is_cut = lacking > pipeline.allowance && lacking > SMALL_WRITE_BYTES;
            if should_wait || is_cut && (pipeline.allowance == 0 || self.written > start) {
                break;
            }
            let len = if is_cut { pipeline.allowance } else { lacking };
            let end = self.written + len;
            pipeline
                .keys(name, [KeyKind::Head, KeyKind::Segment(run, self.written / SEGMENT_BYTES)]);
            if len > SCRIPT_WRITE_BYTES.max(stored) {
                pipeline.store((name, run), log, end);
                pipeline.add(Operation::Commit, (name, run), end, b"");
                pipeline.spend(stored + len);
            } else {
                let mut bytes = Vec::with_capacity(len);
                log.copy(self.written, end, &mut bytes);
                pipeline.add(Operation::Append, (name, run), self.written, &bytes);
                pipeline.spend(len);
            }
            self.written = end;
        }
        if self.written > start {
            self.finish_if_written(reply, pipeline);
        }
    }

    fn finish_if_written(&self, reply: &StoredReply, pipeline: &mut Pipeline<'_>) {
        let StoredReply { name, run, outcome: Some(outcome), is_deleted: false, .. } = reply else {
            return;
        };
        let is_aborted = reply.is_evicted || self.has_given_up;
        if is_aborted || self.written == reply.end.bytes {
            pipeline.keys(name, [KeyKind::Head]);
            pipeline.segments(name, run, segments(0..reply.end.bytes));
            let operation = if is_aborted { Operation::Abort } else { Operation::Finish };
            pipeline.add(operation, (name, run), self.written, &outcome.encode());
        }
    }

    /// Whether other hosts would miss something if writing stopped now, and nobody has been told.
    /// A reply that is still running is stopped, so its `on_end` and its readers learn of that.
    pub fn would_lose(&self, reply: &StoredReply) -> bool {
        let has_stopped = reply.stage != ReplyStage::Running;
        let is_worth_keeping = reply.outcome.as_deref().is_none_or(StoredOutcome::holds_name);
        has_stopped && is_worth_keeping && !reply.is_deleted && !self.has_given_up
    }

    /// Goes on from the size that Redis has, and gives up if Redis keeps losing what it is given.
    pub fn resume_at(&mut self, size: usize, now: Time) {
        if mem::replace(&mut self.written, size) > size + LARGE_LOSS_BYTES {
            let is_in_a_row = now < self.last_loss_at + LOSS_MEMORY;
            self.losses = if is_in_a_row { self.losses + 1 } else { 1 };
            self.last_loss_at = now;
            self.has_given_up |= self.losses > LOSS_PAUSES.len();
        }
    }
}
