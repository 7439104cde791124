//! Reads one event by its dialect's rules, as a [`EventMeaning`] and a list of [`Part`]s.

use std::borrow::Cow;
use std::cell::Cell;

use super::shape::Shape;
use super::{Dialect, Rules};
use crate::http::loose::without_nan;
use crate::json::{Malformed, Value};

/// The most members of an event that are indexed. Any others are found by reading it again.
const MAX_INDEXED: usize = u64::BITS as usize;

/// What an event means for its reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventMeaning {
    /// It only keeps the connection alive, and a client might crash on it, so it is dropped.
    Filler,
    /// The dialect does not define it.
    Unknown,
    /// It says nothing yet, so another attempt could still take this one's place.
    Preamble,
    /// The first event of a reply, which is preamble too.
    Start,
    /// The dialect's, but of a type that its rules do not list. It is content after the start.
    Unlisted,
    Content,
    /// The dialect's own end.
    End,
    /// `[DONE]` in a dialect that has another end. No more events will come.
    Done,
    /// It holds a reply in a form that the dialect's clients would not read.
    Foreign,
    Error,
    /// It says that the agent's run was cancelled.
    Cancelled,
    /// Its data is not a JSON object.
    Invalid,
}

/// What a value in an event is. Numbers are the index of a choice, or the position of a tool call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PartRole {
    /// This choice is part of the reply. It has no value.
    Choice(u64),
    /// This choice has said something. It has no value.
    Output(u64),
    /// Why this choice stopped.
    StopReason(u64),
    /// A finish reason to report, which does not show that the model has stopped by itself.
    FinishLabel,
    /// The agent has stopped, unless more output follows. The value is its reason, if it gives one.
    AgentStop,
    /// An object of token counts, or an array of them to add up.
    Counts,
    Text,
    /// What the model said in place of an answer.
    Refusal,
    Reasoning,
    /// The signature of the reasoning before it.
    Signature,
    /// These four describe the call, or the arguments, in the part that follows them.
    CallId,
    CallType,
    CallName,
    CallSignature,
    /// A call for the client to run, with all the arguments that it has so far.
    Call(u64),
    /// More arguments for the [`Self::Call`] at this position, if there is one.
    Arguments(u64),
    /// More arguments, in a dialect that leaves it to the reader to tell one call from the next.
    CallDelta(Option<u64>),
    /// A call that is known by its id and has no position, with all the arguments that it has so far.
    CallById,
    /// More arguments for the call with that id, or for the last one. With a name, it may begin one.
    ArgumentsById,
    /// The id of a call that the agent deals with, and that is therefore not for the client to run.
    CallHandled,
    /// Something that no other role stands for, such as log probabilities. It may have no value.
    Extra,
}

/// One thing that an event holds.
#[derive(Clone, Copy, Debug)]
pub struct Part<'a> {
    pub role: PartRole,
    pub value: Value<'a>,
}

/// The parts that a dialect has found in an event. Only the first choice's content is among them.
///
/// A dialect may test a value that it adds here for its type and for being blank, but for nothing
/// else. A [`Shape`] relies on that to read the next event without asking the dialect.
#[derive(Debug, Default)]
pub struct Parts<'a>(pub(super) Vec<Part<'a>>);

impl<'a> Parts<'a> {
    pub(super) fn add(&mut self, role: PartRole, value: Value<'a>) {
        self.0.push(Part { role, value });
    }

    pub(super) fn mark(&mut self, role: PartRole) {
        self.add(role, Value::default());
    }

    /// Adds `value` if it is a string that is not empty, and says whether it was.
    pub(super) fn add_text(&mut self, role: PartRole, value: Value<'a>) -> bool {
        self.0.extend(value.has_text().then_some(Part { role, value }));
        value.has_text()
    }

    pub(super) fn add_counts(&mut self, counts: Value<'a>) {
        if counts.is_object() {
            self.add(PartRole::Counts, counts);
        }
    }
}

/// An event whose data is a JSON object. It notes which members its dialect has asked for.
pub struct JsonEvent<'a> {
    pub(super) name: &'a str,
    pub(super) data: &'a str,
    members: Vec<(Cow<'a, [u8]>, Value<'a>)>,
    /// A bit for each of `members`.
    asked_for: Cell<u64>,
}

impl<'a> JsonEvent<'a> {
    fn parse(name: &'a str, data: &'a str) -> Result<Self, Malformed> {
        let mut members = Vec::with_capacity(12);
        Value::read_object(data, |key, value| {
            members.extend((members.len() < MAX_INDEXED).then_some((key, value)));
        })?;
        Ok(Self { name, data, members, asked_for: Cell::new(0) })
    }

    pub(super) fn get(&self, name: &str) -> Value<'a> {
        if self.members.len() == MAX_INDEXED {
            self.asked_for.set(u64::MAX);
            return Value(self.data).get(name);
        }
        let place = self.members.iter().rposition(|(key, _)| **key == *name.as_bytes());
        place.map_or(Value::default(), |place| {
            self.asked_for.set(self.asked_for.get() | 1 << place);
            self.members[place].1
        })
    }

    /// The `type` in its data, or else its name.
    pub(super) fn kind(&self) -> Cow<'a, str> {
        Some(self.get("type").text()).filter(|kind| !kind.is_empty()).unwrap_or(self.name.into())
    }

    /// The members that have had no part in its meaning.
    pub(super) fn ignored(&self) -> impl Iterator<Item = (&[u8], Value<'a>)> {
        let ignored = self.members.iter().enumerate();
        let ignored = ignored.filter(|(place, _)| self.asked_for.get() >> place & 1 == 0);
        ignored.map(|(_, (key, value))| (&**key, *value))
    }

    /// Whether it is an error in any of the forms that model APIs and their proxies use.
    pub(super) fn is_api_error(&self) -> bool {
        if !self.get("error").is_blank() || !self.get("x_groq").get("error").is_blank() {
            return true;
        }
        if self.get("choices").has_items() {
            return false;
        }
        let (kind, has) = (self.get("type").text(), |name| !self.get(name).is_blank());
        // A bare error has no type, or else its own. Other events may have a `code` of any sense.
        let is_bare = kind.is_empty()
            && (has("detail") || (has("code") || has("error_code")) && has("message"));
        is_bare || kind == "error" || self.get("object").text() == "error"
    }
}

/// Reads the events of one reply, in order.
#[derive(Debug)]
pub struct EventReader {
    dialect: Dialect,
    shape: Shape,
    /// Which of the members that the dialect ignores may differ between events of one shape.
    may_vary: fn(&[u8]) -> bool,
    was_familiar: bool,
}

impl EventReader {
    pub fn new(dialect: Dialect) -> Self {
        Self::noticing_changes(dialect, |_| true)
    }

    /// A reader to which an event is familiar only if no member but those that `may_vary` has changed.
    pub fn noticing_changes(dialect: Dialect, may_vary: fn(&[u8]) -> bool) -> Self {
        Self { dialect, shape: Shape::default(), may_vary, was_familiar: false }
    }

    /// Whether the last event had the shape of an earlier one.
    pub fn was_familiar(&self) -> bool {
        self.was_familiar
    }

    /// Gives each part of the event to `take`. An error has parts too, as it may be billed.
    #[inline]
    pub fn read(&mut self, name: &str, data: &str, mut take: impl FnMut(Part<'_>)) -> EventMeaning {
        self.was_familiar = self.shape.replay(name, data, &mut take);
        if self.was_familiar {
            EventMeaning::Content
        } else {
            self.read_anew(name, data, &mut take)
        }
    }

    /// Reads an answer that was not streamed.
    pub fn read_answer(&self, text: &str, mut take: impl FnMut(Part<'_>)) -> EventMeaning {
        let read = |answer: &JsonEvent<'_>| {
            let mut parts = Parts::default();
            let meaning = (self.dialect.rules().read_answer)(answer, &mut parts);
            parts.0.into_iter().for_each(&mut take);
            meaning
        };
        with_event("", text, read).unwrap_or(EventMeaning::Invalid)
    }

    #[inline(never)]
    fn read_anew(
        &mut self,
        name: &str,
        data: &str,
        take: &mut dyn FnMut(Part<'_>),
    ) -> EventMeaning {
        let rules = self.dialect.rules();
        let meaning = with_event(name, data, |event| {
            let mut parts = Parts(Vec::with_capacity(6));
            let meaning = (rules.read_event)(event, &mut parts);
            if meaning == EventMeaning::Content && name != "error" {
                self.shape.learn(event, &parts, self.may_vary);
            }
            parts.0.into_iter().for_each(take);
            meaning
        });
        match meaning {
            _ if name == "error" => EventMeaning::Error,
            Some(meaning) => meaning,
            None => meaning_of_words(rules, name, data.trim()),
        }
    }
}

fn with_event<T>(name: &str, data: &str, read: impl FnOnce(&JsonEvent<'_>) -> T) -> Option<T> {
    match JsonEvent::parse(name, data) {
        Ok(event) => Some(read(&event)),
        Err(Malformed) => JsonEvent::parse(name, &without_nan(data)?).ok().as_ref().map(read),
    }
}

/// The meaning of an event whose data is not a JSON object.
fn meaning_of_words(rules: &Rules, name: &str, data: &str) -> EventMeaning {
    match data {
        "[DONE]" if rules.ends_at_done => EventMeaning::End,
        "[DONE]" => EventMeaning::Done,
        "" | "null" => EventMeaning::Filler,
        // A proxy has wrapped a comment as data.
        _ if data.starts_with(':') => EventMeaning::Filler,
        // An example is a ping that tells the time.
        _ if !matches!(name, "" | "message") && !data.starts_with('{') => EventMeaning::Unknown,
        _ => EventMeaning::Invalid,
    }
}
