//! Shares a shelf's replies with other hosts, through a script in Redis.
//!
//! The caller makes one call of the script at a time: [`Relay::request`], and then
//! [`Relay::answered`] or [`Relay::failed`]. What the script publishes for this host goes to
//! [`Relay::hear`]. That news only saves time, as every reply is also checked at intervals.

mod follower;
mod questions;
mod records;
mod writer;

use std::collections::VecDeque;
use std::mem;
use std::time::Duration;
use std::vec::Drain;

use foldhash::HashMap;

use super::readers::bookmark;
use super::shelf::{Shelf, Stage};
use super::{Ending, Name, ReplyKey};
use crate::cursor::{Cursor, Run};
use crate::outcome::Interruption;
use crate::router::Router;
use crate::{Key, LoopTime, Time};
use follower::Follower;
use questions::Questions;
pub use questions::{Answer, Found, Question, Ticket};
use records::{Order, Report, Request};
use writer::Writer;

/// Leases are renewed, and quiet replies asked after, at least this often.
const LONGEST_CHECK_INTERVAL: Duration = Duration::from_millis(500);
const FOREIGN: Interruption =
    Interruption::BadFrame("Redis holds something else under the reply's key");

/// What the caller has to act on.
#[derive(Debug)]
pub enum Notice {
    Answer(Ticket, Answer),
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
enum Verdict {
    GoOn,
    /// One side has more than the other.
    Behind,
    Cancel,
    /// Redis has all that was written, and keeps it for this long.
    Written(Duration),
    Ended(Ending, Duration),
    Deleted,
    /// It can no longer be written or followed.
    Lost(Interruption),
}

impl Verdict {
    fn of_either_role(report: &Report<'_>) -> Self {
        match report {
            Report::Deleted => Self::Deleted,
            Report::Replaced => lost("the reply was given up, and another may have its id now"),
            Report::Foreign => Self::Lost(FOREIGN),
            _ => Self::GoOn,
        }
    }
}

fn lost(why: &str) -> Verdict {
    Verdict::Lost(Interruption::Disconnected(why.into()))
}

#[derive(Debug, Default)]
pub struct Relay {
    health_timeout: Duration,
    shares: HashMap<Run, Share>,
    /// The shares that have something to write or to ask.
    due: VecDeque<Run>,
    questions: Questions,
    /// Orders about runs that are no longer on the shelf. They stay until a call has worked.
    farewells: Vec<(Order, Name, Run)>,
    farewells_sent: usize,
    notices: Vec<Notice>,
    checked_at: LoopTime,
    /// When the first call was made that has had no answer.
    silent_since: Option<LoopTime>,
    has_failed: bool,
    /// Runners may have been cut off from Redis as this host was, and get until then to return.
    lenient_until: LoopTime,
}

impl Relay {
    pub fn new(health_timeout: Duration) -> Self {
        Self { health_timeout, ..Self::default() }
    }

    pub fn ask(&mut self, question: Question) -> Ticket {
        self.questions.add(question)
    }

    /// Makes a new stream a reader of what was `found`, if its cursor fits.
    pub fn attach(
        &mut self,
        (name, found): (Name, &Found),
        (stream, after): (Key, Option<Cursor>),
        shelf: &mut Shelf,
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

    /// Has a reply's next [`Question::Seal`] write `ending`, if that frees its name, and says so.
    /// A reader that sees such an end may start the reply again at once, on any host.
    pub fn end_early(&mut self, run: Run, ending: Ending) -> bool {
        match self.shares.get_mut(&run) {
            Some(Share { role: Role::Writer(writer), .. }) if !ending.holds_name() => {
                writer.early_ending = Some(ending.into());
                true
            }
            _ => false,
        }
    }

    /// The orders for the next call, if one is needed.
    pub fn request(&mut self, shelf: &mut Shelf, clock: LoopTime) -> Option<Vec<u8>> {
        let mut request = Request::default();
        shelf.take_changed(|run| self.make_due(run));
        if self.has_failed {
            self.questions.hold();
            let is_needed = self.questions.are_waiting()
                || !self.shares.is_empty()
                || !self.farewells.is_empty();
            return is_needed.then_some(request.bytes);
        }
        for (order, name, run) in &self.farewells {
            request.add(*order, name, run, 0, 0);
        }
        self.farewells_sent = self.farewells.len();
        while let Some((ticket, question)) = self.questions.next() {
            self.prepare(question, shelf, clock, &mut request);
            self.questions.send(ticket, question, &mut request);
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
        question: Question,
        shelf: &Shelf,
        clock: LoopTime,
        request: &mut Request,
    ) {
        let run = match question {
            Question::Claim(_, name, _) => {
                shelf.find(&name, clock).and_then(|key| shelf.run_of(key))
            }
            Question::Seal(run) => Some(run),
            _ => None,
        };
        if let Some(run) = run
            && let Some(Share { role: Role::Writer(writer), .. }) = self.shares.get_mut(&run)
        {
            writer.must_renew = true;
            self.serve(run, shelf, request);
        }
    }

    fn serve(&mut self, run: Run, shelf: &Shelf, request: &mut Request) {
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

    fn make_due(&mut self, run: Run) {
        if self.shares.get_mut(&run).is_some_and(|share| !mem::replace(&mut share.is_due, true)) {
            self.due.push_back(run);
        }
    }

    /// Takes what the script has returned.
    pub fn answered(
        &mut self,
        reports: &[u8],
        shelf: &mut Shelf,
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
        self.farewells.drain(..mem::take(&mut self.farewells_sent));
        self.hear(reports, shelf, router, clock, now);
        self.fail_sent_questions();
    }

    /// Notes that the call has had no answer. It may have run all the same.
    pub fn failed(&mut self) {
        (self.has_failed, self.farewells_sent) = (true, 0);
        self.fail_sent_questions();
        let held = self.questions.drop_held();
        self.notices.extend(held.map(|ticket| Notice::Answer(ticket, Answer::Failed)));
    }

    fn fail_sent_questions(&mut self) {
        for (ticket, question) in self.questions.sent.drain() {
            if let Question::Claim(_, name, run) = question {
                self.farewells.push((Order::Abandon, name, run));
            }
            self.notices.push(Notice::Answer(ticket, Answer::Failed));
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
        shelf: &mut Shelf,
        router: &mut Router,
        clock: LoopTime,
        now: Time,
    ) {
        while let Some((run, report)) = records::read(&mut reports) {
            if let Report::Answer { ticket, .. } | Report::Unanswerable { ticket } = report {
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
                    Role::Settled if matches!(report, Report::Deleted) => Verdict::Deleted,
                    Role::Settled => Verdict::GoOn,
                };
                self.carry_out(verdict, run, shelf, router, clock, now);
            }
        }
    }

    fn settle(&mut self, ticket: Ticket, run: Run, report: &Report<'_>, shelf: &mut Shelf) {
        let Some(question) = self.questions.sent.remove(&ticket) else { return };
        let answer = match (question, report) {
            (_, Report::Answer { yes: None, .. }) => Answer::No,
            (Question::Find(_), Report::Answer { yes: Some(stored), .. }) => {
                let ending = Ending::decode(stored);
                let is_ours =
                    run.iter().all(u8::is_ascii_hexdigit) && ending.is_some() != stored.is_empty();
                if is_ours { Answer::Found(Found { run, ending }) } else { Answer::Unreadable }
            }
            (Question::Claim(key, name, run), Report::Answer { .. }) => {
                if let Some(reply) = shelf.replies.get_mut(&key) {
                    reply.is_unwritten = true;
                    let role = Role::Writer(Writer::default());
                    self.shares.insert(run, Share { key, name, role, is_due: false });
                    shelf.list(key);
                }
                Answer::Yes
            }
            (_, Report::Answer { .. }) => Answer::Yes,
            _ => Answer::Unreadable,
        };
        self.notices.push(Notice::Answer(ticket, answer));
    }

    fn carry_out(
        &mut self,
        verdict: Verdict,
        run: Run,
        shelf: &mut Shelf,
        router: &mut Router,
        clock: LoopTime,
        now: Time,
    ) {
        let Some(share) = self.shares.get_mut(&run) else { return };
        let (key, is_writer) = (share.key, matches!(share.role, Role::Writer(_)));
        match verdict {
            Verdict::GoOn => {}
            Verdict::Behind => self.make_due(run),
            Verdict::Cancel => self.notices.push(Notice::Stop(key, Interruption::Cancelled)),
            Verdict::Written(kept) => {
                share.role = Role::Settled;
                shelf.hand_over(key, clock + kept);
            }
            Verdict::Ended(ending, kept) => {
                share.role = Role::Settled;
                shelf.finish(key, ending, clock + kept, router, now);
            }
            Verdict::Deleted => {
                self.shares.remove(&run);
                self.notices
                    .extend(is_writer.then_some(Notice::Stop(key, Interruption::Cancelled)));
                shelf.erase(key, router, now);
            }
            Verdict::Lost(why) if is_writer => {
                self.shares.remove(&run);
                self.notices.push(Notice::Stop(key, why));
                shelf.unlist(key);
            }
            Verdict::Lost(why) => {
                self.shares.remove(&run);
                shelf.discard(key, &why, router, now);
            }
        }
    }

    /// Renews leases and asks after quiet replies, if it is time. Call it while there are any.
    pub fn tick(&mut self, shelf: &mut Shelf, router: &mut Router, clock: LoopTime, now: Time) {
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
                    self.farewells.push((Order::Unfollow, share.name, *run));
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
                    verdicts.push((*run, Verdict::Behind));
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
    pub fn close(&mut self, why: &Interruption, shelf: &mut Shelf, router: &mut Router, now: Time) {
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
        self.questions.are_waiting() || !self.has_failed && !self.due.is_empty()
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
    pub fn is_written(&self, shelf: &Shelf) -> bool {
        let is_owed = |share: &Share| {
            matches!(share.role, Role::Writer(_)) && shelf.replies.contains_key(&share.key)
        };
        !self.shares.values().any(is_owed)
    }
}
