//! What one event, or one whole answer, means. This file has what the dialects share.

use std::borrow::Cow;

use super::loose::{Value, without_nan};
use super::usage::UsageCounter;
use super::{Dialect, chat, typed};
use crate::json::Malformed;
use crate::stream::chunk::Usage;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Meaning {
    /// Nothing that this dialect defines.
    Unknown,
    /// It says nothing yet, so another attempt could still take this one's place.
    Quiet,
    /// The first event of a reply. It is quiet too.
    Start,
    Content,
    /// The dialect's own end.
    End,
    /// `[DONE]`, where the reply cannot be whole.
    EarlyEnd,
    /// The reply, in a form that this dialect's clients would not read.
    Foreign,
    Error,
    /// This finish reason reports an error.
    BadFinish(String),
    /// Not a JSON object.
    Invalid,
}

/// The members of an event's object that any dialect looks at.
#[derive(Default)]
pub(super) struct Members<'a> {
    pub kind: Value<'a>,
    pub choices: Value<'a>,
    pub usage: Value<'a>,
    pub message: Value<'a>,
    pub delta: Value<'a>,
    pub response: Value<'a>,
    /// The block, item or part that the event begins.
    pub block: Value<'a>,
    pub groq: Value<'a>,
    pub status: Value<'a>,
    pub stop_reason: Value<'a>,
    pub incomplete_details: Value<'a>,
    object: Value<'a>,
    error: Value<'a>,
    detail: Value<'a>,
    code: Value<'a>,
}

impl<'a> Members<'a> {
    fn read(text: &'a str) -> Result<Self, Malformed> {
        let mut members = Self::default();
        Value::read_object(text, |key, value| match key {
            b"type" => members.kind = value,
            b"choices" => members.choices = value,
            b"usage" => members.usage = value,
            b"message" => members.message = value,
            b"delta" => members.delta = value,
            b"response" => members.response = value,
            b"content_block" | b"item" | b"part" => members.block = value,
            b"x_groq" => members.groq = value,
            b"status" => members.status = value,
            b"stop_reason" => members.stop_reason = value,
            b"incomplete_details" => members.incomplete_details = value,
            b"object" => members.object = value,
            b"error" => members.error = value,
            b"detail" => members.detail = value,
            b"code" | b"error_code" => members.code = value,
            _ => {}
        })?;
        Ok(members)
    }

    fn is_error(&self) -> bool {
        if !self.error.is_blank() || !self.groq.get("error").is_blank() {
            return true;
        }
        if self.choices.has_items() {
            return false;
        }
        let kind = self.kind.text();
        // A bare error has no type, or else its own. Other events may have a `code` of any sense.
        let is_bare = kind.is_empty()
            && (!self.detail.is_blank() || !self.code.is_blank() && !self.message.is_blank());
        is_bare || kind == "error" || self.object.text() == "error"
    }
}

/// Follows one reply.
#[derive(Debug)]
pub(super) struct Rules {
    dialect: Dialect,
    tally: UsageCounter,
    choices: chat::Choices,
}

impl Rules {
    pub fn new(dialect: Dialect) -> Self {
        Self { dialect, tally: UsageCounter::default(), choices: chat::Choices::default() }
    }

    pub fn read_event(&mut self, name: &str, data: &str) -> Meaning {
        let meaning = self.with_members(data, |rules, event| {
            let Self { dialect, tally, choices } = rules;
            let kind = Some(event.kind.text()).filter(|kind| !kind.is_empty());
            let kind = kind.unwrap_or(Cow::Borrowed(name));
            match dialect {
                Dialect::Chat => choices.read_event(event, tally),
                Dialect::Responses => typed::read_responses_event(&kind, event, tally),
                Dialect::Messages => typed::read_messages_event(&kind, event, tally),
            }
        });
        match meaning {
            _ if name == "error" => Meaning::Error,
            Meaning::Invalid => self.read_plain_words(name, data.trim()),
            meaning => meaning,
        }
    }

    /// Reads an answer that was not streamed.
    pub fn read_answer(&mut self, text: &str) -> Meaning {
        self.with_members(text, |Self { dialect, tally, .. }, answer| match dialect {
            Dialect::Chat => chat::read_answer(answer, tally),
            Dialect::Responses | Dialect::Messages => typed::read_answer(answer, tally),
        })
    }

    /// Whether the reply is whole if its body ends here. `is_sure` says that no break can look so.
    pub fn may_end(&self, is_sure: bool) -> bool {
        self.choices.have_finished(is_sure)
    }

    pub fn take_usage(&mut self) -> Option<Usage> {
        self.tally.take_news(self.dialect)
    }

    /// An error's usage counts too, so `read` sees every object.
    fn with_members(
        &mut self,
        text: &str,
        read: impl Fn(&mut Self, &Members<'_>) -> Meaning,
    ) -> Meaning {
        let mut judge = |members: Members<'_>| match read(self, &members) {
            _ if members.is_error() => Meaning::Error,
            meaning => meaning,
        };
        match Members::read(text) {
            Ok(members) => judge(members),
            Err(Malformed) => Members::read(&without_nan(text)).map_or(Meaning::Invalid, judge),
        }
    }

    fn read_plain_words(&self, name: &str, data: &str) -> Meaning {
        match data {
            "[DONE]" if self.choices.have_spoken() => Meaning::End,
            "[DONE]" => Meaning::EarlyEnd,
            "" => Meaning::Unknown,
            // Such as a ping that tells the time.
            _ if !matches!(name, "" | "message") && !data.starts_with('{') => Meaning::Unknown,
            _ => Meaning::Invalid,
        }
    }
}
