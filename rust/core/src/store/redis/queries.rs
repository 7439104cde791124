//! What a host asks Redis on behalf of its callers.

use super::keys::{KeyKind, segments};
use super::pipeline::Pipeline;
use super::records::{Operation, QueryReport, ReplyHead, put_string};
use crate::LoopTime;
use crate::store::cursor::RunId;
use crate::store::{Conversation, Digest, OwnedName, ReplyKey, StoredOutcome};

/// Tells a query from all others that are under way. It is never 0.
pub type QueryId = u32;

/// A question about a name. Each is safe to send again.
#[derive(Clone, Debug)]
pub enum Query {
    /// May this admitted reply have the name, and its conversation? If so, it is listed and written.
    Claim(ReplyKey, RunId, Option<Conversation>),
    /// Which reply has the name?
    Find,
    /// Which reply is running in the conversation of this name?
    Running,
    /// Asks the reply that has the name to stop. If there is none, its start is cancelled.
    Cancel,
    /// Erases a reply that was found, and any early cancel of the name.
    Erase(Option<FoundReply>),
    /// Waits until Redis has heard how far a reply that runs here has got. Any end that another
    /// host gave it is noticed first. Once it has stopped, no other host can end it from then on.
    Barrier(RunId),
}

/// The reply that has a name in Redis.
#[derive(Clone, Debug)]
pub struct FoundReply {
    pub(super) run: RunId,
    pub(super) head: ReplyHead,
}

impl FoundReply {
    pub fn run(&self) -> &RunId {
        &self.run
    }

    pub fn outcome(&self) -> Option<&StoredOutcome> {
        self.head.outcome.as_ref()
    }
}

#[derive(Debug)]
pub enum QueryResult {
    Yes,
    No,
    Found(FoundReply),
    /// A cancel has found this reply, and is the first to have asked it to stop.
    Stopping(FoundReply),
    /// The id of the reply that is running in a conversation.
    ReplyId(Vec<u8>),
    /// Another reply is running in the conversation.
    Conflict,
    /// The call failed, and may or may not have had its effect.
    Failed,
    /// The keys hold something that this release cannot read.
    Damaged,
}

/// A query that has no result yet.
#[derive(Debug)]
pub(super) struct OpenQuery {
    pub id: QueryId,
    pub name: OwnedName,
    pub query: Query,
    /// If it is still waiting for its turn then, or Redis has put it off until then, it fails.
    pub deadline: LoopTime,
    /// Redis may have seen it.
    pub was_sent: bool,
    /// The reply that Redis last said had claimed the conversation.
    pub holder: Option<Digest>,
}

impl OpenQuery {
    pub fn send(&self, pipeline: &mut Pipeline<'_>) {
        let (name, mut data) = (&self.name, Vec::new());
        let (operation, run) = match &self.query {
            Query::Barrier(_) => return,
            Query::Erase(found) => {
                let erased = found.as_ref().map(|found| (found.run, found.head.size));
                let (run, size) = erased.unwrap_or_default();
                return Cleanup::Delete { size }.send((name, &run), self.id, pipeline);
            }
            Query::Find => (Operation::Find, RunId::default()),
            Query::Cancel => (Operation::Cancel, RunId::default()),
            Query::Running => (Operation::Running, RunId::default()),
            Query::Claim(_, run, _) => (Operation::Claim, *run),
        };
        let conversation = match &self.query {
            Query::Running => Some((&name.digest, &[][..])),
            Query::Claim(_, _, held) => held.as_ref().map(|held| (&held.digest, &*held.reply_id)),
            _ => None,
        };
        if !matches!(self.query, Query::Running) {
            pipeline.keys_in_both_formats(name);
        }
        if let Some((digest, reply_id)) = conversation {
            pipeline.keys_of(name, digest, [KeyKind::Conversation]);
            if let Some(holder) = &self.holder {
                pipeline.keys_of(name, holder, [KeyKind::Head, KeyKind::Gone]);
            }
            let holder = self.holder.as_ref().map_or(&[][..], |holder| holder);
            [holder, &name.digest, reply_id].iter().for_each(|part| put_string(part, &mut data));
        }
        pipeline.add(operation, (name, &run), self.id as usize, &data);
    }

    /// The result that a report amounts to. `None` if the query has to be sent again.
    pub fn result(&mut self, run: RunId, report: &QueryReport<'_>) -> Option<QueryResult> {
        let found = |data: &[u8], result: fn(FoundReply) -> QueryResult| {
            let head = ReplyHead::decode(data).filter(|_| run.iter().all(u8::is_ascii_hexdigit));
            head.map_or(QueryResult::Damaged, |head| result(FoundReply { run, head }))
        };
        Some(match (&self.query, report) {
            (_, QueryReport::Unsure) => return None,
            (_, QueryReport::HeldBy(holder)) => {
                self.holder = Some(*holder);
                return None;
            }
            (Query::Cancel, QueryReport::Yes(data)) => found(data, QueryResult::Stopping),
            (Query::Cancel, QueryReport::TooLate(data)) | (Query::Find, QueryReport::Yes(data)) => {
                found(data, QueryResult::Found)
            }
            (Query::Running, QueryReport::Yes(id)) => QueryResult::ReplyId(id.to_vec()),
            (_, QueryReport::Yes(_)) => QueryResult::Yes,
            (_, QueryReport::No) => QueryResult::No,
            (_, QueryReport::Conflict) => QueryResult::Conflict,
            (_, QueryReport::Damaged | QueryReport::TooLate(_)) => QueryResult::Damaged,
        })
    }
}

/// What a host owes Redis for a run that it no longer holds.
#[derive(Clone, Copy, Debug)]
pub(super) enum Cleanup {
    /// Erases the run, which has this many bytes.
    Delete {
        size: usize,
    },
    /// Takes back a claim that got no answer.
    Abandon,
    Unfollow,
}

impl Cleanup {
    /// With a `query` other than 0, the script answers that.
    pub fn send(self, reply: (&OwnedName, &RunId), query: QueryId, pipeline: &mut Pipeline<'_>) {
        let (name, run) = reply;
        let (reason, size) = match self {
            Self::Unfollow => {
                pipeline.keys(name, [KeyKind::Head]);
                return pipeline.add(Operation::Unfollow, reply, 0, b"");
            }
            Self::Delete { size } => (b"D", size),
            Self::Abandon => (b"R", 0),
        };
        pipeline.keys_in_both_formats(name);
        pipeline.segments(name, run, segments(0..size));
        pipeline.add(Operation::Erase, reply, query as usize, reason);
    }
}
