//! Decides when a connection makes its next call and what goes into it, and takes the answers.

use std::mem;
use std::time::Duration;

use super::keys::{SEGMENT_BYTES, TagSet, tag_of};
use super::pipeline::{Pipeline, Purpose};
use super::queries::{Cleanup, OpenQuery, Query, QueryResult};
use super::{Notice, RedisSync, Share, ShareRole, Work};
use crate::router::Router;
use crate::store::cursor::RunId;
use crate::store::logs::ReplyLogs;
use crate::store::{OwnedName, ReplyKey};
use crate::{LoopTime, Time};

/// Chunks wait up to this long for others to join their call.
const BATCH_TIME: Duration = Duration::from_millis(30);
/// A call carries as many chunks as take about this long, unless leases are very short.
const TRANSFER_TIME: Duration = Duration::from_millis(200);
/// A call takes no more queries, so that a crowd of them holds up no renewal.
const MOST_QUERIES: usize = 256;

/// A call whose answers have yet to be taken.
#[derive(Debug)]
pub struct SentCall {
    tags: TagSet,
    /// Redis may turn out to be a cluster while the call is under way.
    is_for_cluster: bool,
    began: LoopTime,
    payload: usize,
    purposes: Vec<Purpose>,
    pub(super) queries: Vec<OpenQuery>,
    cleanups: Vec<(Cleanup, OwnedName, RunId, LoopTime)>,
    /// The runs that it writes, and how much Redis had of each before.
    writes: Vec<(RunId, usize)>,
    /// The replies that it fetches from, and at which offsets.
    fetches: Vec<(ReplyKey, usize)>,
}

impl SentCall {
    /// How many commands it has, and so how many answers it gets.
    pub fn commands(&self) -> usize {
        self.purposes.len()
    }
}

fn has(tags: TagSet, name: &OwnedName) -> bool {
    tags & 1 << tag_of(name) != 0
}

impl RedisSync {
    /// How long the connection of these tags should wait before its next call, if it has work.
    pub fn delay(&self, tags: TagSet, logs: &ReplyLogs, now: Time) -> Option<Duration> {
        let due = (self.work.due | logs.changes.work.due) & tags;
        let urgent = self.work.urgent | logs.changes.work.urgent;
        let last_call = self.links[tags.trailing_zeros() as usize % 16].1;
        let batch_ends = last_call.map_or(now, |then| then + BATCH_TIME);
        let times = (0..16).filter(|tag| due & 1 << tag != 0).map(|tag| {
            let retry_at = self.contacts[if self.settings.is_cluster { tag } else { 0 }].retry_at;
            if urgent & 1 << tag != 0 { retry_at } else { retry_at.max(batch_ends) }
        });
        times.min().map(|time| time.saturating_sub(now))
    }

    /// Writes the next call for these tags to `out`, if there is anything to say.
    pub fn request(
        &mut self,
        tags: TagSet,
        logs: &mut ReplyLogs,
        (clock, now): (LoopTime, Time),
        out: &mut Vec<u8>,
    ) -> Option<SentCall> {
        self.take_changes(logs, clock);
        let resting = (0..16).filter(|lane| now < self.contacts[*lane].retry_at);
        let open = resting.fold(tags, |open, lane| open & !self.settings.tags_of(lane));
        let link = tags.trailing_zeros() as usize % 16;
        self.work = Work { due: self.work.due & !open, urgent: self.work.urgent & !open };

        let mut runs = Vec::new();
        self.due.retain(|run| {
            let Some(share) = self.shares.get_mut(run) else { return false };
            share.is_due = !has(open, &share.name);
            runs.extend((!share.is_due).then_some(*run));
            share.is_due
        });
        let mut call = SentCall {
            tags,
            is_for_cluster: self.settings.is_cluster,
            began: clock,
            payload: 0,
            purposes: Vec::new(),
            queries: self.take_queries(open),
            cleanups: self.cleanups.extract_if(.., |(_, name, ..)| has(open, name)).collect(),
            writes: Vec::new(),
            fetches: Vec::new(),
        };
        let allowance = self.links[link].0.bytes;
        let mut pipeline =
            Pipeline::new(&self.settings, &self.contacts, allowance, (clock, now), out);

        for run in &runs {
            let Some(Share { key, role, .. }) = self.shares.get_mut(run) else { continue };
            match (role, logs.replies.get(key)) {
                (ShareRole::Writer(writer), Some(reply)) => writer.renew(reply, &mut pipeline),
                (ShareRole::Follower(follower), Some(reply)) => follower.ask(reply, &mut pipeline),
                (_, None) => {}
            }
        }
        for (cleanup, name, run, _) in &call.cleanups {
            cleanup.send((name, run), 0, &mut pipeline);
        }
        call.queries.iter().for_each(|query| query.send(&mut pipeline));

        // Those that get no turn in this call come first in the next.
        let (mut passed_over, mut unfinished, mut is_flushed) = (Vec::new(), Vec::new(), false);
        for run in runs {
            let Some(share) = self.shares.get_mut(&run) else { continue };
            let had_turn = pipeline.allowance > 0;
            let is_urgent = share.transfer(run, logs, &mut pipeline, &mut call, &mut is_flushed);
            let queue = if had_turn { &mut unfinished } else { &mut passed_over };
            queue.extend(is_urgent.map(|is_urgent| (run, is_urgent)));
        }
        call.payload = pipeline.payload;
        call.purposes = pipeline.finish();
        for (run, is_urgent) in passed_over.into_iter().chain(unfinished) {
            self.make_due(run, is_urgent);
        }
        self.links[link].1 = Some(now);
        let is_needed = !call.purposes.is_empty() || !call.queries.is_empty();
        self.calls_under_way += usize::from(is_needed);
        is_needed.then_some(call)
    }

    /// Makes the shares due whose replies have changed, and lets go of those whose replies have gone.
    fn take_changes(&mut self, logs: &mut ReplyLogs, clock: LoopTime) {
        let Work { due, urgent } = mem::take(&mut logs.changes.work);
        self.work = Work { due: self.work.due | due, urgent: self.work.urgent | urgent };
        for run in logs.changes.runs.drain(..) {
            let Some(Share { key, name, role, .. }) = self.shares.get(&run) else { continue };
            if let Some(reply) = logs.replies.get_mut(key) {
                reply.is_changed = false;
                self.make_due(run, false);
                continue;
            }
            match role {
                ShareRole::Writer(writer) => {
                    self.clean_up(Cleanup::Delete { size: writer.written }, *name, run, clock);
                }
                ShareRole::Follower(follower) if follower.held_until.is_none() => {
                    self.clean_up(Cleanup::Unfollow, *name, run, clock);
                }
                ShareRole::Follower(_) => {}
            }
            self.shares.remove(&run);
        }
    }

    fn take_queries(&mut self, open: TagSet) -> Vec<OpenQuery> {
        let mut taken = Vec::new();
        for query in mem::take(&mut self.queries) {
            // A barrier belongs to the renewal that this call carries.
            let has_room = taken.len() < MOST_QUERIES || matches!(query.query, Query::Barrier(_));
            if has_room && has(open, &query.name) {
                taken.push(OpenQuery { was_sent: true, ..query });
            } else {
                self.queue(query);
            }
        }
        taken
    }

    /// Takes a call's answers. One that is `None` or missing is a command that was not served,
    /// though it may have run. That `is_postponed` if Redis is well, and will soon serve it.
    pub fn answered(
        &mut self,
        mut call: SentCall,
        (answers, is_postponed): (&[Option<&[u8]>], bool),
        logs: &mut ReplyLogs,
        router: &mut Router,
        (clock, now): (LoopTime, Time),
    ) {
        self.calls_under_way -= 1;
        let (mut served, mut unserved): (TagSet, TagSet) = (0, 0);
        for (index, purpose) in mem::take(&mut call.purposes).into_iter().enumerate() {
            let (Purpose::Script(lane) | Purpose::Fetch(lane, ..)) = purpose else { continue };
            let Some(answer) = answers.get(index).copied().flatten() else {
                unserved |= 1 << lane;
                continue;
            };
            served |= 1 << lane;
            match purpose {
                Purpose::Fetch(_, run, range) => {
                    self.fetched(run, range, answer, logs, router, (clock, now))
                }
                _ => self.take_reports(answer, Some((lane, &mut call)), logs, router, (clock, now)),
            }
        }
        call.fetches.iter().for_each(|(key, offset)| logs.end_fetch(*key, *offset));

        let mut failed: TagSet = 0;
        for (lane, contact) in self.contacts.iter_mut().enumerate() {
            if unserved & 1 << lane != 0 {
                contact.unserved(call.began, !is_postponed, now);
                failed |= if call.is_for_cluster { 1 << lane } else { call.tags };
            } else if served & 1 << lane != 0 {
                contact.served(call.began, self.settings.health_timeout, clock, now);
            }
        }
        let allowance = &mut self.links[call.tags.trailing_zeros() as usize % 16].0;
        if failed == 0 {
            let target = TRANSFER_TIME.min(self.settings.health_timeout / 8);
            allowance.measure(call.payload, clock.saturating_sub(call.began), target);
        } else if !is_postponed && call.payload > 0 {
            allowance.shrink();
        }
        self.settle_call(call, (failed, is_postponed), clock);
    }

    /// Deals with what is left of a call, of which the `failed` tags' part was not served.
    fn settle_call(
        &mut self,
        call: SentCall,
        (failed, is_postponed): (TagSet, bool),
        clock: LoopTime,
    ) {
        for (run, before) in call.writes {
            if let Some(Share { name, role: ShareRole::Writer(writer), .. }) =
                self.shares.get_mut(&run)
                && has(failed, name)
            {
                writer.written = writer.written.min(before);
            }
        }
        for cleanup in call.cleanups.into_iter().filter(|(_, name, ..)| has(failed, name)) {
            self.work.add(&cleanup.1, false);
            self.cleanups.push(cleanup);
        }
        for query in call.queries {
            match (has(failed, &query.name), &query.query) {
                (true, _) if is_postponed => self.retry(query, clock),
                (false, Query::Barrier(_)) => {
                    self.notices.push(Notice::Answer(query.id, QueryResult::Yes))
                }
                _ => self.fail(&query, clock),
            }
        }
        if failed != 0 {
            self.recheck(failed);
        }
    }

    /// Sends a query again, unless its time is up.
    pub(super) fn retry(&mut self, query: OpenQuery, clock: LoopTime) {
        if clock < query.deadline { self.queue(query) } else { self.fail(&query, clock) }
    }

    /// Fails the queries whose time is up before their turn. While Redis hangs, each call takes
    /// seconds to fail, so the queue would otherwise grow without end.
    pub(super) fn fail_overdue(&mut self, clock: LoopTime) {
        for query in mem::take(&mut self.queries) {
            self.retry(query, clock);
        }
    }

    fn fail(&mut self, query: &OpenQuery, clock: LoopTime) {
        if let Query::Claim(_, run, _) = query.query
            && query.was_sent
        {
            self.clean_up(Cleanup::Abandon, query.name, run, clock);
        }
        self.notices.push(Notice::Answer(query.id, QueryResult::Failed));
    }
}

impl Share {
    /// Adds this reply's writes or fetches. If some have to wait, says whether those are urgent.
    fn transfer(
        &mut self,
        run: RunId,
        logs: &mut ReplyLogs,
        pipeline: &mut Pipeline<'_>,
        call: &mut SentCall,
        is_flushed: &mut bool,
    ) -> Option<bool> {
        let reply = logs.replies.get(&self.key)?;
        let is_bulk = match &self.role {
            ShareRole::Writer(writer) => writer.backlog(reply) > SEGMENT_BYTES / 32,
            ShareRole::Follower(_) => true,
        };
        // Renewals and queries go ahead of all plain commands.
        if is_bulk && !mem::replace(is_flushed, true) {
            pipeline.flush();
        }
        let writer = match &mut self.role {
            ShareRole::Writer(writer) => writer,
            ShareRole::Follower(it) => {
                return it.fetch(self.key, logs, pipeline, &mut call.fetches);
            }
        };
        // After a failure, a renewal first finds out how much Redis has.
        let is_served = pipeline.contacts[pipeline.settings.lane_of(&self.name)].is_served();
        let may_write = (is_served || !is_bulk) && !writer.is_paused(pipeline.now);
        if may_write && writer.backlog(reply) > 0 {
            call.writes.push((run, writer.written));
            writer.write(reply, pipeline);
        }
        let is_large = writer.backlog(reply) >= SEGMENT_BYTES || pipeline.allowance == 0;
        (writer.backlog(reply) > 0).then_some(may_write && (is_large || reply.outcome.is_some()))
    }
}
