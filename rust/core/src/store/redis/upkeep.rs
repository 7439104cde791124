//! What a host does as time passes: it renews leases, asks after quiet replies, and gives up.

use std::mem;
use std::time::Duration;

use super::{Notice, QueryResult, RedisSettings, RedisSync, Share, ShareRole};
use crate::router::Router;
use crate::store::ReplyKey;
use crate::store::cursor::RunId;
use crate::store::logs::ReplyLogs;
use crate::store::readers::{Lag, LogReader};
use crate::store::reply::Home;
use crate::stream::outcome::Interruption;
use crate::{LoopTime, Time};

pub(super) const LOST: &str = "Redis has lost the reply";

impl RedisSync {
    /// Renews leases and asks after quiet replies, if it is time. Call it until [`Self::is_idle`].
    pub fn tick(&mut self, logs: &mut ReplyLogs, router: &mut Router, clock: LoopTime, now: Time) {
        for query in mem::take(&mut self.unsure) {
            let contact = &self.contacts[self.settings.lane_of(&query.name)];
            match contact.is_in_doubt(clock) && clock < query.deadline {
                true => self.unsure.push(query),
                false => self.retry(query, clock),
            }
        }
        // Leases run out by Redis's clock, which does not stand still while this loop is blocked.
        let since_check = now.saturating_sub(self.checked_at.1);
        let interval = self.settings.check_interval();
        if since_check < interval - interval / 8 {
            return;
        }
        let elapsed = clock.saturating_sub(self.checked_at.0).min(2 * interval);
        (self.checked_at, self.checks) = ((clock, now), self.checks + 1);
        self.cleanups.retain(|(.., until)| clock < *until);
        self.fail_overdue(clock);
        let renews = self.checks.is_multiple_of(2) || since_check >= 2 * interval;
        for run in self.shares.keys().copied().collect::<Vec<_>>() {
            self.check(run, (elapsed, renews), logs, router, (clock, now));
        }
    }

    fn check(
        &mut self,
        run: RunId,
        (elapsed, renews): (Duration, bool),
        logs: &mut ReplyLogs,
        router: &mut Router,
        (clock, now): (LoopTime, Time),
    ) {
        let Some(Share { key, name, role, .. }) = self.shares.get_mut(&run) else { return };
        let Some(reply) = logs.replies.get(key) else { return };
        let RedisSettings { health_timeout, keep, .. } = self.settings;
        let contact = &self.contacts[self.settings.lane_of(name)];
        let is_due = match role {
            ShareRole::Writer(writer) => {
                if reply.outcome.is_none() || contact.is_served() {
                    writer.stuck_since = clock;
                } else if clock > writer.stuck_since + keep.max(health_timeout) {
                    return self.stop_writing(run, logs, clock);
                }
                writer.must_renew |= renews;
                writer.must_renew
            }
            ShareRole::Follower(follower) => {
                let is_lost = !follower.check(reply, elapsed, health_timeout);
                let is_starved = |reader: &LogReader| reader.lag == Lag::Starved;
                let is_due = follower.must_ask
                    || reply.readers.iter().any(is_starved)
                    || follower.range_to_hold(reply, now + self.settings.hold_margin()).is_some();
                if contact.is_hopeless(health_timeout, clock) {
                    end_waiting_readers(*key, "Redis is away", logs, router, now);
                } else if is_lost {
                    end_waiting_readers(*key, LOST, logs, router, now);
                }
                is_due
            }
        };
        if is_due {
            self.make_due(run, false);
        }
    }

    /// Leaves a reply that has run here to the readers that it has here.
    pub(super) fn stop_writing(&mut self, run: RunId, logs: &mut ReplyLogs, clock: LoopTime) {
        let Some(Share { key, role: ShareRole::Writer(writer), .. }) = self.shares.remove(&run)
        else {
            return;
        };
        let Some(reply) = logs.replies.get_mut(&key) else { return };
        if writer.would_lose(reply) {
            self.notices.push(Notice::Unwritten);
        }
        reply.home = Home::Memory;
        reply.expires = reply.outcome.as_ref().map(|_| clock + self.settings.keep);
        logs.leave_conversation(key);
        logs.unlist(key);
    }

    /// Fails every query, and ends the readers that would need more from Redis.
    pub fn close(
        &mut self,
        why: &Interruption,
        logs: &mut ReplyLogs,
        router: &mut Router,
        (clock, now): (LoopTime, Time),
    ) {
        let open = self.queries.drain(..).chain(self.unsure.drain(..));
        self.notices.extend(open.map(|query| Notice::Answer(query.id, QueryResult::Failed)));
        self.cleanups.clear();
        for run in self.shares.keys().copied().collect::<Vec<_>>() {
            let Share { key, role, .. } = &self.shares[&run];
            let Some(reply) = logs.replies.get(key) else { continue };
            if matches!(role, ShareRole::Writer(_)) {
                self.stop_writing(run, logs, clock);
                continue;
            }
            let whole_from = reply.outcome.as_ref().map(|_| reply.log.whole_from(reply.end.bytes));
            let lacks =
                |reader: &mut LogReader| whole_from.is_none_or(|at| reader.position.bytes < at);
            logs.interrupt_readers(*key, why, lacks, router, now);
        }
        self.shares.clear();
    }
}

/// Ends the readers that cannot go on without Redis. The others first get what has been fetched.
pub(super) fn end_waiting_readers(
    key: ReplyKey,
    why: &str,
    logs: &mut ReplyLogs,
    router: &mut Router,
    now: Time,
) {
    let has_ended = logs.replies.get(&key).is_some_and(|reply| reply.outcome.is_some());
    let is_waiting = |reader: &mut LogReader| match reader.lag {
        Lag::Starved => true,
        Lag::CaughtUp => !has_ended,
        Lag::Behind => false,
    };
    logs.interrupt_readers(key, &Interruption::Disconnected(why.into()), is_waiting, router, now);
}
