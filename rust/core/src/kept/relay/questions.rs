//! What a host has asked Redis, and has yet to hear.

use std::collections::VecDeque;

use foldhash::HashMap;

use super::records::{Order, Request};
use crate::cursor::Run;
use crate::kept::{Ending, Name, ReplyKey};

/// Tells a question from all others that are under way.
pub type Ticket = u32;

#[derive(Clone, Copy, Debug)]
pub enum Question {
    /// May a reply that has begun on the shelf have its name? If so it is listed and written.
    Claim(ReplyKey, Name, Run),
    Find(Name),
    Cancel(Name, Run),
    Delete(Name, Run),
    /// For a reply that runs here. Any end that another host gave it is noticed before the answer.
    /// If it has stopped, no other host can end it from then on.
    Seal(Run),
}

/// The reply that has a name in Redis.
#[derive(Clone, Debug)]
pub struct Found {
    pub run: Run,
    pub ending: Option<Ending>,
}

#[derive(Debug)]
pub enum Answer {
    Yes,
    No,
    Found(Found),
    /// The call failed, and may or may not have had its effect.
    Failed,
    /// The reply's keys hold something that this release cannot read.
    Unreadable,
}

#[derive(Debug, Default)]
pub(super) struct Questions {
    waiting: VecDeque<(Ticket, Question)>,
    /// How many of those fail if the call that is under way does.
    at_stake: usize,
    pub sent: HashMap<Ticket, Question>,
    last_ticket: Ticket,
}

impl Questions {
    pub fn add(&mut self, question: Question) -> Ticket {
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

    pub fn next(&mut self) -> Option<(Ticket, Question)> {
        self.at_stake = 0;
        self.waiting.pop_front()
    }

    pub fn send(&mut self, ticket: Ticket, question: Question, request: &mut Request) {
        let (order, name, run) = match question {
            Question::Claim(_, name, run) => (Order::Claim, name, run),
            Question::Find(name) => (Order::Find, name, Run::default()),
            Question::Cancel(name, run) => (Order::Cancel, name, run),
            Question::Delete(name, run) => (Order::Delete, name, run),
            Question::Seal(run) => (Order::Ping, Name::default(), run),
        };
        request.add(order, &name, &run, ticket as usize, 0);
        self.sent.insert(ticket, question);
    }

    /// Gives up those that a failed call has held back.
    pub fn drop_held(&mut self) -> impl Iterator<Item = Ticket> {
        self.waiting.drain(..std::mem::take(&mut self.at_stake)).map(|(ticket, _)| ticket)
    }
}
