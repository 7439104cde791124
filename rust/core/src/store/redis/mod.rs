//! Shares a store's replies with other hosts, through Redis.
//!
//! The caller has a connection to each primary, which serves a set of hash tags. On each it makes
//! one call at a time: [`RedisSync::request`], and then [`RedisSync::answered`]. A call renews
//! leases first, then asks queries, and then carries as many chunks as the link can take in a
//! moment. What the script publishes for this host goes to [`RedisSync::hear`].

mod calls;
mod contact;
mod follower;
mod keys;
mod pipeline;
mod queries;
mod records;
mod reports;
mod upkeep;
mod writer;

use std::collections::VecDeque;
use std::mem;
use std::time::Duration;
use std::vec::Drain;

use foldhash::HashMap;

use super::cache::Cache;
use super::cursor::{Cursor, RunId};
use super::logs::ReplyLogs;
use super::readers::reader_start;
use super::reply::{Home, REPLY_BYTES, StoredReply};
use super::{OwnedName, ReplyKey};
use crate::router::Router;
use crate::stream::outcome::Interruption;
use crate::{Key, LoopTime, Time};
pub use calls::SentCall;
use contact::{Allowance, Contact};
use follower::Follower;
use keys::tag_of;
pub use keys::{HASH_TAGS, SEGMENT_BYTES, TagSet};
use queries::{Cleanup, OpenQuery};
pub use queries::{FoundReply, Query, QueryId, QueryResult};
use writer::{FULL_CHECK_INTERVAL, LogWriter};

/// Replies that have gone quiet are asked after at least this often. Leases are renewed half as
/// often, which lets a runner notice within a second that Redis has lost its reply.
const LONGEST_CHECK_INTERVAL: Duration = Duration::from_millis(500);
/// A query may wait for at least this long, as behind a crowd or while a slot migrates.
const LEAST_QUERY_PATIENCE: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub struct RedisSettings {
    pub prefix: Vec<u8>,
    /// This host's random id, in hex digits.
    pub host: [u8; 16],
    /// The script's SHA-1, in hex digits.
    pub script_digest: [u8; 40],
    pub health_timeout: Duration,
    pub keep: Duration,
    /// A script may only reach keys that have the same hash tag.
    pub is_cluster: bool,
}

impl RedisSettings {
    fn lane_of(&self, name: &OwnedName) -> usize {
        if self.is_cluster { tag_of(name) } else { 0 }
    }

    fn tags_of(&self, lane: usize) -> TagSet {
        if self.is_cluster { 1 << lane } else { TagSet::MAX }
    }

    /// How long a running reply's segments last. They outlive its head, even if its runner dies.
    fn segment_life(&self) -> Duration {
        self.health_timeout + self.keep + 2 * FULL_CHECK_INTERVAL
    }

    /// A finished reply that is being read is never closer than this to its expiry.
    fn hold_margin(&self) -> Duration {
        self.health_timeout.max(Duration::from_secs(2))
    }

    pub fn check_interval(&self) -> Duration {
        LONGEST_CHECK_INTERVAL.min(self.health_timeout / 8).min(self.keep / 4)
    }
}

/// What the caller has to act on.
#[derive(Debug)]
pub enum Notice {
    Answer(QueryId, QueryResult),
    /// A reply that runs here is to end for this reason.
    Stop(ReplyKey, Interruption),
    /// A reply has been given up that Redis does not have all of.
    Unwritten,
}

/// The hash tags that have work.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Work {
    due: TagSet,
    /// Their work does not wait for more chunks to join it.
    urgent: TagSet,
}

impl Work {
    #[inline]
    fn add(&mut self, name: &OwnedName, is_urgent: bool) {
        self.due |= 1 << tag_of(name);
        self.urgent |= TagSet::from(is_urgent) << tag_of(name);
    }
}

/// What has happened in a [`ReplyLogs`] that Redis has to hear of.
#[derive(Debug, Default)]
pub(super) struct Changes {
    runs: Vec<RunId>,
    work: Work,
    pub must_wake: bool,
}

impl Changes {
    #[inline]
    pub fn note(&mut self, reply: &mut StoredReply, is_urgent: bool) {
        if !mem::replace(&mut reply.is_changed, true) {
            self.runs.push(reply.run);
        } else if !is_urgent {
            return;
        }
        let before = self.work;
        self.work.add(&reply.name, is_urgent);
        self.must_wake |= self.work != before;
    }
}

#[derive(Debug)]
enum ShareRole {
    Writer(LogWriter),
    Follower(Follower),
}

/// A reply that is both in this process and in Redis.
#[derive(Debug)]
struct Share {
    key: ReplyKey,
    name: OwnedName,
    role: ShareRole,
    is_due: bool,
}

#[derive(Debug)]
pub struct RedisSync {
    settings: RedisSettings,
    shares: HashMap<RunId, Share>,
    /// The shares that have something to write or to ask, in the order of their turns.
    due: VecDeque<RunId>,
    queries: VecDeque<OpenQuery>,
    /// These queries wait for runners to write their replies again, and are then sent once more.
    unsure: Vec<OpenQuery>,
    /// Each is sent until a call has worked, or until the time beside it.
    cleanups: Vec<(Cleanup, OwnedName, RunId, LoopTime)>,
    work: Work,
    /// There is one for each lane.
    contacts: [Contact; 16],
    /// A connection's allowance, and when its last call began, are kept under its first tag.
    links: [(Allowance, Option<Time>); 16],
    calls_under_way: usize,
    notices: Vec<Notice>,
    last_query: QueryId,
    checked_at: (LoopTime, Time),
    checks: u64,
}

impl RedisSync {
    pub fn new(settings: RedisSettings) -> Self {
        Self {
            settings,
            shares: HashMap::default(),
            due: VecDeque::new(),
            queries: VecDeque::new(),
            unsure: Vec::new(),
            cleanups: Vec::new(),
            work: Work::default(),
            contacts: Default::default(),
            links: Default::default(),
            calls_under_way: 0,
            notices: Vec::new(),
            last_query: 0,
            checked_at: Default::default(),
            checks: 0,
        }
    }

    /// Queues a query, whose result will come as a [`Notice`].
    pub fn ask(&mut self, name: OwnedName, query: Query, clock: LoopTime) -> QueryId {
        self.last_query = self.last_query.checked_add(1).unwrap_or(1);
        if let Query::Barrier(run) = &query
            && let Some(Share { role: ShareRole::Writer(writer), .. }) = self.shares.get_mut(run)
        {
            writer.must_renew = true;
            self.make_due(*run, true);
        }
        let deadline = clock + self.settings.health_timeout.max(LEAST_QUERY_PATIENCE);
        let id = self.last_query;
        self.queue(OpenQuery { id, name, query, deadline, was_sent: false, holder: None });
        id
    }

    /// Asks whether an admitted reply may have its name.
    pub fn claim(&mut self, key: ReplyKey, logs: &ReplyLogs, clock: LoopTime) -> Option<QueryId> {
        let StoredReply { name, run, conversation, .. } = &**logs.replies.get(&key)?;
        Some(self.ask(*name, Query::Claim(key, *run, conversation.clone()), clock))
    }

    /// Asks for a [`Query::Barrier`], unless Redis is away or is owed nothing of the reply.
    pub fn barrier(&mut self, key: ReplyKey, logs: &ReplyLogs, clock: LoopTime) -> Option<QueryId> {
        let StoredReply { name, run, home, .. } = &**logs.replies.get(&key)?;
        let is_away = self.contacts[self.settings.lane_of(name)].is_away;
        (matches!(home, Home::BoundForRedis) && !is_away)
            .then(|| self.ask(*name, Query::Barrier(*run), clock))
    }

    fn queue(&mut self, query: OpenQuery) {
        self.work.add(&query.name, true);
        self.queries.push_back(query);
    }

    fn make_due(&mut self, run: RunId, is_urgent: bool) {
        let Some(share) = self.shares.get_mut(&run) else { return };
        self.work.add(&share.name, is_urgent);
        if !mem::replace(&mut share.is_due, true) {
            self.due.push_back(run);
        }
    }

    fn clean_up(&mut self, cleanup: Cleanup, name: OwnedName, run: RunId, clock: LoopTime) {
        // By then, what it would remove has expired or has been judged dead.
        let patience = match cleanup {
            Cleanup::Delete { .. } => self.settings.segment_life(),
            _ => self.settings.hold_margin(),
        };
        self.work.add(&name, !matches!(cleanup, Cleanup::Unfollow));
        self.cleanups.push((cleanup, name, run, clock + patience));
    }

    /// Makes a new stream a reader of what was `found`, if its cursor fits.
    pub fn attach(
        &mut self,
        (name, FoundReply { run, head }): (OwnedName, &FoundReply),
        (stream, after): (Key, Option<Cursor>),
        logs: &mut ReplyLogs,
        router: &mut Router,
        (clock, now): (LoopTime, Time),
    ) -> Result<bool, Interruption> {
        let Some(start) = reader_start(*run, head.outcome.as_ref(), after) else {
            return Ok(false);
        };
        let is_held = |share: &Share| share.name == name && logs.replies.contains_key(&share.key);
        if !self.shares.get(run).is_some_and(is_held) {
            if !logs.free_spare(REPLY_BYTES, true) {
                let max_total_bytes = logs.limits.max_total_bytes;
                return Err(Interruption::StoreFull { max_total_bytes });
            }
            let key = logs.insert(StoredReply::new(name, *run, Home::Redis(Cache::default())));
            logs.ledger.cached.insert(key);
            let mut follower = Follower::default();
            (follower.is_format_1, follower.must_ask) = (head.is_format_1, head.outcome.is_none());
            let role = ShareRole::Follower(follower);
            self.shares.insert(*run, Share { key, name, role, is_due: false });
            self.make_due(*run, true);
        }
        let Share { key, role, .. } = self.shares.get_mut(run).expect("it is held");
        let (key, mut taken) = (*key, Ok(()));
        if let ShareRole::Follower(follower) = role {
            taken = follower.take_head(key, head, logs, router, (clock, now));
            logs.deliver(key, router, now);
        }
        let near = head.index.iter().take_while(|at| at.chunks <= start.start.chunks).last();
        logs.add_reader(key, stream, (start, near.copied().unwrap_or_default()), router, now);
        if let Err(why) = taken {
            logs.discard(key, &why, router, now);
        }
        Ok(true)
    }

    /// Has the replies of these tags compared with what Redis holds, as news or data may be lost.
    pub fn recheck(&mut self, tags: TagSet) {
        for (run, share) in &mut self.shares {
            if tags & 1 << tag_of(&share.name) != 0 {
                match &mut share.role {
                    ShareRole::Writer(writer) => writer.recheck(),
                    ShareRole::Follower(follower) => follower.must_ask = true,
                }
                self.work.add(&share.name, true);
                if !mem::replace(&mut share.is_due, true) {
                    self.due.push_back(*run);
                }
            }
        }
    }

    /// Notes that the server of these tags may have restarted, or been replaced. For a while, no id
    /// counts as unknown. A store that has never heard from Redis cannot tell, and does not wait.
    pub fn doubt(&mut self, tags: TagSet, clock: LoopTime) {
        if self.contacts.iter().any(Contact::has_spoken) {
            let lanes = self.contacts.iter_mut().enumerate();
            lanes.filter(|(lane, _)| tags & 1 << lane != 0).for_each(|(_, it)| it.doubt(clock));
        }
    }

    /// Gives each hash tag a script call of its own from now on, as Redis has asked for that.
    pub fn enter_cluster_mode(&mut self) {
        if !mem::replace(&mut self.settings.is_cluster, true) {
            let shared = self.contacts[0].without_epoch();
            self.contacts[1..].fill(shared);
        }
    }

    pub fn take_notices(&mut self) -> Drain<'_, Notice> {
        self.notices.drain(..)
    }

    /// Whether Redis has been told all that it will be of the replies that have run here.
    pub fn is_written(&self) -> bool {
        let is_delete =
            |(cleanup, ..): &(Cleanup, _, _, _)| matches!(cleanup, Cleanup::Delete { .. });
        !self.shares.values().any(|share| matches!(share.role, ShareRole::Writer(_)))
            && !self.cleanups.iter().any(is_delete)
    }

    /// Whether it needs no more ticks.
    pub fn is_idle(&self) -> bool {
        let has_queries = !self.queries.is_empty() || !self.unsure.is_empty();
        self.shares.is_empty()
            && self.cleanups.is_empty()
            && !has_queries
            && self.calls_under_way == 0
    }
}
