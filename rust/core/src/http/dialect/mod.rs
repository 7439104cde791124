//! The table of dialects: what the events of each model API or agent protocol mean, and how it
//! reports a failure.
//!
//! To add a dialect, write a file with its [`Rules`], and name it in [`Dialect`].

mod ag_ui;
pub(super) mod chat;
pub(super) mod event;
mod messages;
mod responses;
mod shape;
mod vercel;

use event::{EventMeaning, EventReader, JsonEvent, Parts};

use super::sse::write_event;
use crate::json::Value;
use crate::stream::chunk::{Chunk, Kind};

/// The format of a reply's events.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    /// OpenAI's chat completions.
    Chat,
    /// OpenAI's Responses.
    Responses,
    /// Anthropic's Messages.
    Messages,
    /// The UI message stream of Vercel's AI SDK.
    Vercel,
    /// The Agent-User Interaction protocol.
    AgUi,
}

/// One dialect's row in the table. Its functions keep no state from one event to the next.
pub(super) struct Rules {
    name: &'static str,
    /// Finds what an event holds, and says what it means for the reply.
    read_event: for<'a> fn(&JsonEvent<'a>, &mut Parts<'a>) -> EventMeaning,
    /// The same for an answer that was not streamed.
    read_answer: for<'a> fn(&JsonEvent<'a>, &mut Parts<'a>) -> EventMeaning,
    /// Whether the dialect's end is an event whose data is `[DONE]`.
    ends_at_done: bool,
    /// The types of its other last events. Only an event that has one of these words can be one.
    last_types: &'static [&'static str],
    /// Whether a reply that reaches the dialect's end with no stop reason was cut.
    pub needs_stop_reason: bool,
    /// Whether the count of input tokens leaves out those that were read from or put in a cache.
    pub counts_cache_apart: bool,
    /// Whether an agent writes it for a front end. Nothing can take such a reply's place, so no
    /// event is held, and its end makes it complete even if it has said nothing.
    pub is_of_agent: bool,
    /// The name and value of a header by which its clients know a response.
    response_header: Option<(&'static str, &'static str)>,
    /// Removes from a reply's events those that later ones take back, if any can.
    pub drop_retracted: Option<fn(&mut Vec<&Chunk<'_>>)>,
    /// Notes what `write_failure` has to know of the events that went before, if anything.
    note_sent: Option<NoteSent>,
    write_failure: fn(&mut Vec<u8>, &FailureReport<'_>),
}

/// Takes note of more events, given as the bytes that a client is sent.
type NoteSent = fn(&mut SentEvents, &[u8]);

/// What the report of a failure has to know of the events that a client has had.
#[derive(Clone, Debug, Default)]
pub struct SentEvents {
    /// The reply's id as JSON text, or empty if the first events had none. It is `None` before them.
    reply_id: Option<Box<str>>,
    next_number: u64,
}

/// What the events that end a failed reply are made of.
#[derive(Clone, Copy, Debug)]
pub struct FailureReport<'a> {
    /// A JSON object on one line, with the members `message`, `type`, `param` and `code`.
    pub error: &'a str,
    /// The `id:` of the last event, if the client can resume.
    pub cursor: Option<&'a str>,
    pub sent: &'a SentEvents,
}

impl Dialect {
    pub const ALL: [Self; 5] =
        [Self::Chat, Self::Responses, Self::Messages, Self::Vercel, Self::AgUi];

    pub(super) fn rules(self) -> &'static Rules {
        match self {
            Self::Chat => &chat::RULES,
            Self::Responses => &responses::RULES,
            Self::Messages => &messages::RULES,
            Self::Vercel => &vercel::RULES,
            Self::AgUi => &ag_ui::RULES,
        }
    }

    pub fn name(self) -> &'static str {
        self.rules().name
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|dialect| dialect.name() == name)
    }

    /// The name and value of a header that a response in this dialect must have, if any.
    pub fn response_header(self) -> Option<(&'static str, &'static str)> {
        self.rules().response_header
    }

    /// Whether `chunk` is the event that tells a client that the reply is complete, as `[DONE]`
    /// does. It parses only the few events that may be.
    pub fn is_last_event(self, chunk: &Chunk<'_>) -> bool {
        let (name, data) = chunk.name_and_text();
        let may_be = !data.starts_with('{')
            || self.rules().last_types.iter().any(|word| chunk.text.contains(word));
        chunk.kind == Kind::Event
            && may_be
            && EventReader::new(self).read(name, data, |_| {}) == EventMeaning::End
    }

    /// Appends an endpoint's own error event, of which a decoder keeps only the `data`. With
    /// `is_first`, the client has had no other event.
    pub fn write_endpoints_error(self, out: &mut Vec<u8>, data: &str, is_first: bool) {
        match self {
            Self::Responses => responses::write_endpoints_error(out, data, is_first),
            Self::Messages => write_event(out, "error", data, None::<&str>),
            _ => write_event(out, "", data, None::<&str>),
        }
    }

    /// The function to call with the events that a client is sent, if this dialect has one.
    pub fn note_sent(self) -> Option<NoteSent> {
        self.rules().note_sent
    }
}

impl FailureReport<'_> {
    /// Appends the last events of a failed reply, as the clients of `dialect` read them.
    pub fn write(&self, out: &mut Vec<u8>, dialect: Option<Dialect>) {
        dialect.map_or(write_error_event as _, |dialect| dialect.rules().write_failure)(out, self);
    }

    /// Two of the error's members, each as a JSON string.
    fn message_and_code(&self) -> (&str, &str) {
        let members = Value(self.error).pick(["message", "code"]);
        members.map(|value| if value.is_string() { value.0 } else { "\"\"" }).into()
    }
}

/// OpenAI's client raises at an `error` in the data, and Anthropic's at an event of that name.
fn write_error_event(out: &mut Vec<u8>, report: &FailureReport<'_>) {
    let data = format!(r#"{{"type":"error","error":{}}}"#, report.error);
    write_event(out, "error", &data, report.cursor);
}
