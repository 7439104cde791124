//! What a host has asked Redis, and has yet to hear.

use std::collections::VecDeque;

use foldhash::HashMap;

use super::records::{Command, Request};
use crate::store::cursor::RunId;
use crate::store::{Name, ReplyKey, StoredOutcome};

/// Tells a question from all others that are under way.
pub type Ticket = u32;

#[derive(Clone, Copy, Debug)]
pub enum Query {
    /// May a reply that has begun on the shelf have its name? If so it is listed and written.
    Claim(ReplyKey, Name, RunId),
    Find(Name),
    Cancel(Name, RunId),
    Delete(Name, RunId),
    /// For a reply that runs here. Any end that another host gave it is noticed before the answer.
    /// If it has stopped, no other host can end it from then on.
    Seal(RunId),
}

/// The reply that has a name in Redis.
#[derive(Clone, Debug)]
pub struct Found {
    pub run: RunId,
    pub ending: Option<StoredOutcome>,
}

#[derive(Debug)]
pub enum QueryResult {
    Yes,
    No,
    Found(Found),
    /// The call failed, and may or may not have had its effect.
    Failed,
    /// The reply's keys hold something that this release cannot read.
    Unreadable,
}

#[derive(Debug, Default)]
pub(super) struct Queries {
    waiting: VecDeque<(Ticket, Query)>,
    /// How many of those fail if the call that is under way does.
    at_stake: usize,
    pub sent: HashMap<Ticket, Query>,
    last_ticket: Ticket,
}

impl Queries {
    pub fn add(&mut self, question: Query) -> Ticket {
        self.last_ticket = self.last_ticket.wrapping_add(1);
        self.waiting.push_back((self.last_ticket, question));
        self.last_ticket
    }

    pub fn are_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// For a call that only tries whether Redis is back. Held back, they can do no harm there.
    pub fn hold(&mut self) {
        self.at_stake = self.waiting.len();
    }

    pub fn next(&mut self) -> Option<(Ticket, Query)> {
        self.at_stake = 0;
        self.waiting.pop_front()
    }

    pub fn send(&mut self, ticket: Ticket, question: Query, request: &mut Request) {
        let (order, name, run) = match question {
            Query::Claim(_, name, run) => (Command::Claim, name, run),
            Query::Find(name) => (Command::Find, name, RunId::default()),
            Query::Cancel(name, run) => (Command::Cancel, name, run),
            Query::Delete(name, run) => (Command::Delete, name, run),
            Query::Seal(run) => (Command::Ping, Name::default(), run),
        };
        request.add(order, &name, &run, ticket as usize, 0);
        self.sent.insert(ticket, question);
    }

    /// Gives up those that a failed call has held back.
    pub fn drop_held(&mut self) -> impl Iterator<Item = Ticket> {
        self.waiting.drain(..std::mem::take(&mut self.at_stake)).map(|(ticket, _)| ticket)
    }
}
