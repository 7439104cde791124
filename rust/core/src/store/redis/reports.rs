//! Acts on what Redis says: the script's reports, its news, and fetched bytes.

use std::ops::Range;

use super::calls::SentCall;
use super::follower::Follower;
use super::queries::{OpenQuery, Query, QueryResult};
use super::records::{self, QueryReport, ReplyHead, RunReport, ScriptReport};
use super::upkeep::{LOST, end_waiting_readers};
use super::writer::LogWriter;
use super::{Notice, RedisSync, Share, ShareRole};
use crate::router::Router;
use crate::store::OutcomeTag;
use crate::store::cache::{Cache, DAMAGED};
use crate::store::cursor::RunId;
use crate::store::logs::ReplyLogs;
use crate::store::outcome::no_room;
use crate::store::reply::Home;
use crate::stream::outcome::Interruption;
use crate::{LoopTime, Time};

fn replaced() -> Interruption {
    Interruption::Disconnected("the reply was given up, and another may have its place now".into())
}

impl RedisSync {
    /// Takes what the script has published for this host.
    pub fn hear(
        &mut self,
        news: &[u8],
        logs: &mut ReplyLogs,
        router: &mut Router,
        times: (LoopTime, Time),
    ) {
        self.take_reports(news, None, logs, router, times);
    }

    /// Takes the reports of one script call, given with its lane, or else those of the news.
    pub(super) fn take_reports(
        &mut self,
        mut reports: &[u8],
        mut call: Option<(usize, &mut SentCall)>,
        logs: &mut ReplyLogs,
        router: &mut Router,
        times: (LoopTime, Time),
    ) {
        while let Some(report) = records::read(&mut reports) {
            match (report, &mut call) {
                (ScriptReport::Run(run, report), call) => match self.shares.get(&run) {
                    Some(Share { role: ShareRole::Writer(_), .. }) => {
                        self.writer_hears(run, report, logs, router, times);
                    }
                    _ => self.follower_hears(run, report, call.is_none(), logs, router, times),
                },
                (ScriptReport::Query(id, run, report), Some((_, call))) => {
                    if let Some(index) = call.queries.iter().position(|query| query.id == id) {
                        self.take_answer(call.queries.remove(index), run, &report, logs, times);
                    }
                }
                (ScriptReport::Epoch { value, is_old }, Some((lane, _))) => {
                    if self.contacts[*lane].hear_epoch(value, is_old, times.0) {
                        self.recheck(self.settings.tags_of(*lane));
                    }
                }
                (_, None) => {}
            }
        }
    }

    fn take_answer(
        &mut self,
        mut query: OpenQuery,
        run: RunId,
        report: &QueryReport<'_>,
        logs: &mut ReplyLogs,
        (clock, now): (LoopTime, Time),
    ) {
        let Some(result) = query.result(run, report) else {
            return match report {
                QueryReport::Unsure => self.unsure.push(query),
                _ => self.retry(query, clock),
            };
        };
        if let (Query::Claim(key, run, _), QueryResult::Yes) = (&query.query, &result)
            && let Some(reply) = logs.replies.get_mut(key)
        {
            reply.home = Home::BoundForRedis;
            let role = ShareRole::Writer(LogWriter::new(clock, now));
            self.shares.insert(*run, Share { key: *key, name: query.name, role, is_due: false });
            logs.list(*key);
        }
        self.notices.push(Notice::Answer(query.id, result));
    }

    fn writer_hears(
        &mut self,
        run: RunId,
        report: RunReport<'_>,
        logs: &mut ReplyLogs,
        router: &mut Router,
        (clock, now): (LoopTime, Time),
    ) {
        let Some(Share { key, role: ShareRole::Writer(writer), .. }) = self.shares.get_mut(&run)
        else {
            return;
        };
        let Some((key, reply)) = logs.replies.get(key).map(|reply| (*key, reply)) else { return };
        let why = match report {
            RunReport::Data { .. } => return,
            RunReport::Cancelled => {
                return self.notices.push(Notice::Stop(key, Interruption::Cancelled));
            }
            RunReport::Deleted => {
                self.notices.push(Notice::Stop(key, Interruption::Cancelled));
                return logs.delete(key, router, now);
            }
            RunReport::Missing => {
                writer.recheck();
                return self.make_due(run, true);
            }
            RunReport::Head(ReplyHead { outcome: None, size, .. }) if size <= reply.end.bytes => {
                let had_given_up = writer.has_given_up;
                writer.resume_at(size, now);
                if size == 0 {
                    writer.recheck();
                }
                if writer.has_given_up && !had_given_up {
                    self.notices.extend([Notice::Stop(key, no_room()), Notice::Unwritten]);
                }
                return self.make_due(run, false);
            }
            RunReport::Head(ReplyHead { outcome: outcome @ Some(_), kept, .. })
                if outcome.as_ref() == reply.outcome.as_deref() && !reply.is_evicted =>
            {
                return self.hand_over(run, (clock + kept, now + kept), logs);
            }
            RunReport::Head(ReplyHead { outcome: Some(outcome), .. }) => match outcome.tag {
                OutcomeTag::Cancelled => Interruption::Cancelled,
                OutcomeTag::Overflow => no_room(),
                _ => Interruption::Disconnected("other hosts took this process for dead".into()),
            },
            RunReport::Replaced => replaced(),
            RunReport::Head(_) | RunReport::Damaged => DAMAGED,
        };
        self.notices.push(Notice::Stop(key, why));
        self.stop_writing(run, logs, clock);
    }

    /// Makes Redis the home of a reply of which it has all. What is here is only a cache from now on.
    fn hand_over(
        &mut self,
        run: RunId,
        (expires, held_until): (LoopTime, Time),
        logs: &mut ReplyLogs,
    ) {
        let Some(Share { key, role, .. }) = self.shares.get_mut(&run) else { return };
        let Some(reply) = logs.replies.get_mut(key) else { return };
        let mut follower = Follower::default();
        follower.held_until = Some(held_until);
        *role = ShareRole::Follower(follower);
        (reply.home, reply.expires) = (Home::Redis(Cache::default()), Some(expires));
        logs.ledger.cached.insert(*key);
        let (key, is_read) = (*key, !reply.readers.is_empty());
        logs.unlist(key);
        if is_read {
            self.make_due(run, false);
        }
    }

    fn follower_hears(
        &mut self,
        run: RunId,
        report: RunReport<'_>,
        is_news: bool,
        logs: &mut ReplyLogs,
        router: &mut Router,
        (clock, now): (LoopTime, Time),
    ) {
        let Some(Share { key, role: ShareRole::Follower(follower), .. }) =
            self.shares.get_mut(&run)
        else {
            return;
        };
        let (key, mut must_hold) = (*key, false);
        let taken = match report {
            RunReport::Data { offset, bytes } => {
                follower.take_bytes(key, (offset, bytes), is_news, logs)
            }
            RunReport::Head(head) => {
                must_hold = head.outcome.is_some() && head.kept < self.settings.hold_margin();
                follower.take_head(key, &head, logs, router, (clock, now))
            }
            // Nobody will write a finished reply again.
            RunReport::Missing if follower.held_until.is_some() => {
                if follower.is_format_1 || follower.has_come_short() {
                    end_waiting_readers(key, LOST, logs, router, now);
                }
                return;
            }
            RunReport::Missing => return follower.note_missing(),
            RunReport::Cancelled => return,
            RunReport::Deleted => Err(Interruption::Cancelled),
            RunReport::Replaced if follower.held_until.is_some() && !follower.has_come_short() => {
                return;
            }
            RunReport::Replaced => Err(replaced()),
            RunReport::Damaged => Err(DAMAGED),
        };
        logs.deliver(key, router, now);
        match taken {
            Ok(()) if must_hold => self.make_due(run, true),
            Ok(()) => {}
            Err(why) => logs.discard(key, &why, router, now),
        }
    }

    /// Takes the answer to a plain fetch.
    pub(super) fn fetched(
        &mut self,
        run: RunId,
        range: Range<usize>,
        bytes: &[u8],
        logs: &mut ReplyLogs,
        router: &mut Router,
        times: (LoopTime, Time),
    ) {
        let bytes = &bytes[..bytes.len().min(range.len())];
        if !bytes.is_empty() {
            let data = RunReport::Data { offset: range.start, bytes };
            self.follower_hears(run, data, false, logs, router, times);
        }
        if bytes.len() < range.len()
            && let Some(Share { role: ShareRole::Follower(follower), .. }) =
                self.shares.get_mut(&run)
        {
            follower.came_short(range.start + bytes.len());
            self.make_due(run, true);
        }
    }
}
