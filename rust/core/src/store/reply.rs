//! All that a store knows of one reply.

use super::cache::Cache;
use super::cursor::RunId;
use super::log::{Log, Position};
use super::outcome::StoredOutcome;
use super::readers::LogReader;
use super::{Digest, OwnedName};
use crate::LoopTime;
use crate::http::Dialect;
use crate::stream::chunk::Usage;
use crate::stream::surrogates::SurrogateJoiner;

/// What a reply costs besides its chunks, so that the budget bounds empty ones too.
pub(super) const REPLY_BYTES: usize = 512;

/// How far a reply has got. It only moves down this list.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum ReplyStage {
    /// Its source gives chunks, here or on another host.
    Running,
    /// Its source has stopped, and `on_end` may be running.
    Stopped,
    /// It has its outcome, of which Redis may have to hear before the readers do.
    Settled,
    Ended,
}

/// Where the lasting copy of a reply is.
#[derive(Debug)]
pub(super) enum Home {
    /// It is in this process alone.
    Memory,
    /// It is in this process, and Redis does not have all of it yet.
    BoundForRedis,
    /// It is in Redis, so the log is only a cache.
    Redis(Cache),
}

/// The conversation in which a reply runs.
#[derive(Clone, Debug)]
pub struct Conversation {
    pub digest: Digest,
    /// The reply's id, as the app gave it.
    pub reply_id: Box<[u8]>,
}

/// What the budget last knew of a reply.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Charge {
    /// These bytes count against its owner.
    pub owned: usize,
    /// These may be freed whenever room is needed.
    pub spare: usize,
    /// It is listed under this time among the replies that may go early.
    pub evictable: Option<LoopTime>,
}

#[derive(Debug)]
pub(super) struct StoredReply {
    pub name: OwnedName,
    pub run: RunId,
    pub conversation: Option<Conversation>,
    pub dialect: Option<Dialect>,
    pub stage: ReplyStage,
    pub home: Home,
    pub log: Log,
    /// Where its chunks end. For another host's reply, only the bytes are known.
    pub end: Position,
    /// Where its dialect's last event starts. Readers get that only with a clean end.
    pub held_from: Option<Position>,
    /// It has one from [`ReplyStage::Settled`] on.
    pub outcome: Option<Box<StoredOutcome>>,
    /// When `keep` is over. That is not known until its home has all of it.
    pub expires: Option<LoopTime>,
    /// They are in the order of their streams' keys.
    pub readers: Vec<LogReader>,
    /// A reader has had its end.
    pub was_read: bool,
    /// It is to be erased as soon as it ends.
    pub is_deleted: bool,
    /// Its chunks were dropped to make room for another reply's.
    pub is_evicted: bool,
    /// It is among the changes that a [`RedisSync`](super::RedisSync) has yet to take.
    pub is_changed: bool,
    pub charge: Charge,
    pub surrogates: SurrogateJoiner,
    /// The usage and the finish reason so far.
    pub usage: Option<Box<Usage>>,
}

impl StoredReply {
    pub fn new(name: OwnedName, run: RunId, home: Home) -> Self {
        Self {
            name,
            run,
            conversation: None,
            dialect: None,
            stage: ReplyStage::Running,
            home,
            log: Log::default(),
            end: Position::default(),
            held_from: None,
            outcome: None,
            expires: None,
            readers: Vec::new(),
            was_read: false,
            is_deleted: false,
            is_evicted: false,
            is_changed: false,
            charge: Charge::default(),
            surrogates: SurrogateJoiner::default(),
            usage: None,
        }
    }

    /// What it counts against `max_total_bytes`.
    pub fn bytes(&self) -> usize {
        let fetching = self.cache().map_or(0, Cache::bytes);
        let outcome = self.outcome.as_deref().map_or(0, StoredOutcome::bytes);
        REPLY_BYTES + self.log.bytes() + fetching + outcome
    }

    /// How many bytes of the log its readers may have.
    #[inline]
    pub fn readable_bytes(&self) -> usize {
        self.held_from.unwrap_or(self.end).bytes
    }

    /// The outcome, once its readers may have it.
    #[inline]
    pub fn public_outcome(&self) -> Option<&StoredOutcome> {
        self.outcome.as_deref().filter(|_| self.stage == ReplyStage::Ended)
    }

    pub fn cache(&self) -> Option<&Cache> {
        if let Home::Redis(cache) = &self.home { Some(cache) } else { None }
    }
}
