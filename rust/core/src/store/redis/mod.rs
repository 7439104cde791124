//! Shares a shelf's replies with other hosts, through a script in Redis.
//!
//! The caller makes one call of the script at a time: [`RedisSync::request`], and then
//! [`RedisSync::answered`] or [`RedisSync::failed`]. What the script publishes for this host goes to
//! [`RedisSync::hear`]. That news only saves time, as every reply is also checked at intervals.

mod follower;
mod queries;
mod records;
mod writer;

use std::collections::VecDeque;
use std::mem;
use std::time::Duration;
use std::vec::Drain;

use foldhash::HashMap;

use super::logs::{ReplyLogs, Stage};
use super::readers::bookmark;
use super::{Name, ReplyKey, StoredOutcome};
use crate::router::Router;
use crate::store::cursor::{Cursor, RunId};
use crate::stream::outcome::Interruption;
use crate::{Key, LoopTime, Time};
use follower::Follower;
use queries::Queries;
pub use queries::{Found, Query, QueryResult, Ticket};
use records::{Command, Request, Response};
use writer::Writer;

/// Leases are renewed, and quiet replies asked after, at least this often.
const LONGEST_CHECK_INTERVAL: Duration = Duration::from_millis(500);
const FOREIGN: Interruption =
    Interruption::BadFrame("Redis holds something else under the reply's key");

/// What the caller has to act on.
#[derive(Debug)]
pub enum Notice {
    QueryResult(Ticket, QueryResult),
    /// A reply that runs here is to end for this reason.
    Stop(ReplyKey, Interruption),
}

#[derive(Debug)]
enum Role {
    Writer(Writer),
    Follower(Follower),
    /// Both Redis and the shelf have all of it.
    Settled,
}

/// A reply that is both on the shelf and in Redis.
#[derive(Debug)]
struct Share {
    key: ReplyKey,
    name: Name,
    role: Role,
    is_due: bool,
}

/// What a report means for a share.
enum WriteResult {
    GoOn,
    /// One side has more than the other.
    Behind,
    Cancel,
    /// Redis has all that was written, and keeps it for this long.
    Written(Duration),
    Ended(StoredOutcome, Duration),
    Deleted,
    /// It can no longer be written or followed.
    Lost(Interruption),
}

impl WriteResult {
    fn of_either_role(report: &Response<'_>) -> Self {
        match report {
            Response::Deleted => Self::Deleted,
            Response::Replaced => lost("the reply was given up, and another may have its id now"),
            Response::Foreign => Self::Lost(FOREIGN),
            _ => Self::GoOn,
        }
    }
}

fn lost(why: &str) -> WriteResult {
    WriteResult::Lost(Interruption::Disconnected(why.into()))
}

#[derive(Debug, Default)]
pub struct RedisSync {
    health_timeout: Duration,
    shares: HashMap<RunId, Share>,
    /// The shares that have something to write or to ask.
    due: VecDeque<RunId>,
    queries: Queries,
    /// Orders about runs that are no longer on the shelf. They stay until a call has worked.
    cleanups: Vec<(Command, Name, RunId)>,
    farewells_sent: usize,
    notices: Vec<Notice>,
    checked_at: LoopTime,
    /// When the first call was made that has had no answer.
    silent_since: Option<LoopTime>,
    has_failed: bool,
    /// Runners may have been cut off from Redis as this host was, and get until then to return.
    lenient_until: LoopTime,
}

impl RedisSync {
    pub fn new(health_timeout: Duration) -> Self {
        Self { health_timeout, ..Self::default() }
    }

    pub fn ask(&mut self, question: Query) -> Ticket {
        self.queries.add(question)
    }

    /// Makes a new stream a reader of what was `found`, if its cursor fits.
    pub fn attach(
        &mut self,
        (name, found): (Name, &Found),
        (stream, after): (Key, Option<Cursor>),
        shelf: &mut ReplyLogs,
        router: &mut Router,
        now: Time,
    ) -> Result<bool, Interruption> {
        let Found { run, ending } = found;
        let Some(bookmark) = bookmark(*run, ending.as_ref(), after) else { return Ok(false) };
        let key = match self.shares.get(run) {
            Some(share) if share.name == name && shelf.replies.contains_key(&share.key) => {
                share.key
            }
            _ => {
                let key = shelf.insert(name, *run, Stage::Mirrored)?;
                let role = Role::Follower(Follower::default());
                self.shares.insert(*run, Share { key, name, role, is_due: false });
                self.make_due(*run);
                key
            }
        };
        shelf.add_reader(key, stream, Some(bookmark), router, now);
        Ok(true)
    }

    /// Has a reply's next [`Query::Seal`] write `ending`, if that frees its name, and says so.
    /// A reader that sees such an end may start the reply again at once, on any host.
    pub fn end_early(&mut self, run: RunId, ending: StoredOutcome) -> bool {
        match self.shares.get_mut(&run) {
            Some(Share { role: Role::Writer(writer), .. }) if !ending.holds_name() => {
                writer.early_ending = Some(ending.into());
                true
            }
            _ => false,
        }
    }

    /// The orders for the next call, if one is needed.
    pub fn request(&mut self, shelf: &mut ReplyLogs, clock: LoopTime) -> Option<Vec<u8>> {
        let mut request = Request::default();
        shelf.take_changed(|run| self.make_due(run));
        if self.has_failed {
            self.queries.hold();
            let is_needed =
                self.queries.are_waiting() || !self.shares.is_empty() || !self.cleanups.is_empty();
            return is_needed.then_some(request.bytes);
        }
        for (order, name, run) in &self.cleanups {
            request.add(*order, name, run, 0, 0);
        }
        self.farewells_sent = self.cleanups.len();
        while let Some((ticket, question)) = self.queries.next() {
            self.prepare(question, shelf, clock, &mut request);
            self.queries.send(ticket, question, &mut request);
            if request.is_full() {
                break;
            }
        }
        // Those that come due again wait for the next call, and a full one still serves one.
        for _ in 0..self.due.len() {
            let Some(run) = self.due.pop_front() else { break };
            self.shares.entry(run).and_modify(|share| share.is_due = false);
            self.serve(run, shelf, &mut request);
            if request.is_full() {
                break;
            }
        }
        let is_needed = !request.bytes.is_empty();
        self.silent_since = self.silent_since.or(Some(clock)).filter(|_| is_needed);
        is_needed.then_some(request.bytes)
    }

    /// Puts what Redis must know for a question ahead of it.
    fn prepare(
        &mut self,
        question: Query,
        shelf: &ReplyLogs,
        clock: LoopTime,
        request: &mut Request,
    ) {
        let run = match question {
            Query::Claim(_, name, _) => shelf.find(&name, clock).and_then(|key| shelf.run_of(key)),
            Query::Seal(run) => Some(run),
            _ => None,
        };
        if let Some(run) = run
            && let Some(Share { role: Role::Writer(writer), .. }) = self.shares.get_mut(&run)
        {
            writer.must_renew = true;
            self.serve(run, shelf, request);
        }
    }

    fn serve(&mut self, run: RunId, shelf: &ReplyLogs, request: &mut Request) {
        let Some(share) = self.shares.get_mut(&run) else { return };
        let Some(reply) = shelf.replies.get(&share.key) else { return };
        match &mut share.role {
            Role::Writer(writer) => {
                if writer.write(reply, request) {
                    self.make_due(run);
                }
            }
            Role::Follower(follower) => follower.ask(reply, request),
            Role::Settled => {}
        }
    }

    fn make_due(&mut self, run: RunId) {
        if self.shares.get_mut(&run).is_some_and(|share| !mem::replace(&mut share.is_due, true)) {
            self.due.push_back(run);
        }
    }

    /// Takes what the script has returned.
    pub fn answered(
        &mut self,
        reports: &[u8],
        shelf: &mut ReplyLogs,
        router: &mut Router,
        clock: LoopTime,
        now: Time,
    ) {
        let silence = clock.saturating_sub(self.silent_since.unwrap_or(clock));
        // A Redis that is full or read-only answers an empty call, and no other.
        self.silent_since.take_if(|_| !self.has_failed);
        if mem::take(&mut self.has_failed) || silence > self.check_interval() {
            self.lenient_until = self.lenient_until.max(clock + silence.min(self.health_timeout));
            self.recheck();
        }
        self.cleanups.drain(..mem::take(&mut self.farewells_sent));
        self.hear(reports, shelf, router, clock, now);
        self.fail_sent_questions();
    }

    /// Notes that the call has had no answer. It may have run all the same.
    pub fn failed(&mut self) {
        (self.has_failed, self.farewells_sent) = (true, 0);
        self.fail_sent_questions();
        let held = self.queries.drop_held();
        self.notices.extend(held.map(|ticket| Notice::QueryResult(ticket, QueryResult::Failed)));
    }

    fn fail_sent_questions(&mut self) {
        for (ticket, question) in self.queries.sent.drain() {
            if let Query::Claim(_, name, run) = question {
                self.cleanups.push((Command::Abandon, name, run));
            }
            self.notices.push(Notice::QueryResult(ticket, QueryResult::Failed));
        }
    }

    /// Has every reply compared with what Redis holds, as after news was lost.
    pub fn recheck(&mut self) {
        for (run, share) in &mut self.shares {
            if let Role::Writer(writer) = &mut share.role {
                writer.must_renew = true;
            }
            if !mem::replace(&mut share.is_due, true) {
                self.due.push_back(*run);
            }
        }
    }

    /// Takes what the script has published.
    pub fn hear(
        &mut self,
        mut reports: &[u8],
        shelf: &mut ReplyLogs,
        router: &mut Router,
        clock: LoopTime,
        now: Time,
    ) {
        while let Some((run, report)) = records::read(&mut reports) {
            if let Response::QueryResult { ticket, .. } | Response::Unanswerable { ticket } = report
            {
                self.settle(ticket, run, &report, shelf);
            } else if let Some(Share { key, role, .. }) = self.shares.get_mut(&run)
                && let Some(reply) = shelf.replies.get(key)
            {
                let verdict = match role {
                    Role::Writer(writer) => writer.hear(&report, reply),
                    Role::Follower(follower) => {
                        let verdict = follower.hear(&report, *key, shelf);
                        shelf.deliver(*key, router, now);
                        verdict
                    }
                    Role::Settled if matches!(report, Response::Deleted) => WriteResult::Deleted,
                    Role::Settled => WriteResult::GoOn,
                };
                self.carry_out(verdict, run, shelf, router, clock, now);
            }
        }
    }

    fn settle(&mut self, ticket: Ticket, run: RunId, report: &Response<'_>, shelf: &mut ReplyLogs) {
        let Some(question) = self.queries.sent.remove(&ticket) else { return };
        let answer = match (question, report) {
            (_, Response::QueryResult { yes: None, .. }) => QueryResult::No,
            (Query::Find(_), Response::QueryResult { yes: Some(stored), .. }) => {
                let ending = StoredOutcome::decode(stored);
                let is_ours =
                    run.iter().all(u8::is_ascii_hexdigit) && ending.is_some() != stored.is_empty();
                if is_ours {
                    QueryResult::Found(Found { run, ending })
                } else {
                    QueryResult::Unreadable
                }
            }
            (Query::Claim(key, name, run), Response::QueryResult { .. }) => {
                if let Some(reply) = shelf.replies.get_mut(&key) {
                    reply.is_unwritten = true;
                    let role = Role::Writer(Writer::default());
                    self.shares.insert(run, Share { key, name, role, is_due: false });
                    shelf.list(key);
                }
                QueryResult::Yes
            }
            (_, Response::QueryResult { .. }) => QueryResult::Yes,
            _ => QueryResult::Unreadable,
        };
        self.notices.push(Notice::QueryResult(ticket, answer));
    }

    fn carry_out(
        &mut self,
        verdict: WriteResult,
        run: RunId,
        shelf: &mut ReplyLogs,
        router: &mut Router,
        clock: LoopTime,
        now: Time,
    ) {
        let Some(share) = self.shares.get_mut(&run) else { return };
        let (key, is_writer) = (share.key, matches!(share.role, Role::Writer(_)));
        match verdict {
            WriteResult::GoOn => {}
            WriteResult::Behind => self.make_due(run),
            WriteResult::Cancel => self.notices.push(Notice::Stop(key, Interruption::Cancelled)),
            WriteResult::Written(kept) => {
                share.role = Role::Settled;
                shelf.hand_over(key, clock + kept);
            }
            WriteResult::Ended(ending, kept) => {
                share.role = Role::Settled;
                shelf.finish(key, ending, clock + kept, router, now);
            }
            WriteResult::Deleted => {
                self.shares.remove(&run);
                self.notices
                    .extend(is_writer.then_some(Notice::Stop(key, Interruption::Cancelled)));
                shelf.erase(key, router, now);
            }
            WriteResult::Lost(why) if is_writer => {
                self.shares.remove(&run);
                self.notices.push(Notice::Stop(key, why));
                shelf.unlist(key);
            }
            WriteResult::Lost(why) => {
                self.shares.remove(&run);
                shelf.discard(key, &why, router, now);
            }
        }
    }

    /// Renews leases and asks after quiet replies, if it is time. Call it while there are any.
    pub fn tick(&mut self, shelf: &mut ReplyLogs, router: &mut Router, clock: LoopTime, now: Time) {
        let (elapsed, patience) = (clock.saturating_sub(self.checked_at), self.health_timeout);
        if elapsed < self.check_interval() && !shelf.is_empty() {
            return;
        }
        self.checked_at = clock;
        let silence = clock.saturating_sub(self.silent_since.unwrap_or(clock));
        let mut verdicts = Vec::new();
        self.shares.retain(|run, share| {
            let is_kept = shelf.replies.contains_key(&share.key);
            match &mut share.role {
                Role::Follower(_) if !is_kept && !self.has_failed => {
                    self.cleanups.push((Command::Unfollow, share.name, *run));
                }
                _ if !is_kept => {}
                Role::Follower(_) if silence > patience => {
                    verdicts.push((*run, lost("Redis is away")))
                }
                Role::Follower(follower) => {
                    verdicts.push((*run, follower.check(elapsed, patience)))
                }
                Role::Writer(writer) => {
                    writer.must_renew = true;
                    verdicts.push((*run, WriteResult::Behind));
                }
                Role::Settled => {}
            }
            is_kept
        });
        for (run, verdict) in verdicts {
            self.carry_out(verdict, run, shelf, router, clock, now);
        }
    }

    /// Ends the readers of the replies that are still being copied from Redis.
    pub fn close(
        &mut self,
        why: &Interruption,
        shelf: &mut ReplyLogs,
        router: &mut Router,
        now: Time,
    ) {
        for share in mem::take(&mut self.shares).into_values() {
            if matches!(share.role, Role::Follower(_)) {
                shelf.discard(share.key, why, router, now);
            }
        }
    }

    fn check_interval(&self) -> Duration {
        LONGEST_CHECK_INTERVAL.min(self.health_timeout / 4)
    }

    pub fn take_notices(&mut self) -> Drain<'_, Notice> {
        self.notices.drain(..)
    }

    /// Whether the next call should not wait for more chunks to join it.
    pub fn is_urgent(&self) -> bool {
        self.queries.are_waiting() || !self.has_failed && !self.due.is_empty()
    }

    /// Whether the last call has failed.
    pub fn is_away(&self) -> bool {
        self.has_failed
    }

    /// Whether the next call may take a runner for dead whose lease has run out.
    pub fn may_judge(&self, clock: LoopTime) -> bool {
        clock >= self.lenient_until
    }

    /// Whether Redis has all of every reply that has run here and is still kept.
    pub fn is_written(&self, shelf: &ReplyLogs) -> bool {
        let is_owed = |share: &Share| {
            matches!(share.role, Role::Writer(_)) && shelf.replies.contains_key(&share.key)
        };
        !self.shares.values().any(is_owed)
    }
}
