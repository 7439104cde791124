//! Turns the events of a streamed chat completion into what a provider yields.

use std::fmt::{self, Display};
use std::mem;

use super::answer::EVENT_TYPE;
use super::reasoning::{add_detail, is_encrypted, is_thought, pack};
use crate::http::{ContentReader, Dialect, Finish, parse_loosely};
use crate::json::{self, Json, Object, Type, View, is_among, object, wtf8};
use crate::{Chunk, Extras, Kind, ToolCall, Usage};

/// The members of an event that say nothing of the reply. The last two are random padding.
const ENVELOPE: [&str; 6] = ["id", "object", "created", "model", "obfuscation", "p"];
/// The members of a choice that typed chunks stand for.
const TYPED_IN_CHOICE: [&str; 4] = ["index", "delta", "message", "finish_reason"];
/// The members of a delta that typed chunks stand for.
const TYPED_IN_DELTA: [&str; 8] = [
    "role",
    "channel",
    "content",
    "refusal",
    "reasoning",
    "reasoning_content",
    "tool_calls",
    "function_call",
];
/// Without these members of a delta a reply is not whole, so they are passed on to every host.
const OUTPUTS: [&str; 4] = ["content", "images", "audio", "tool_calls"];

/// Why a reply cannot be translated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BadReply {
    TooLarge {
        max_bytes: usize,
    },
    SeveralChoices,
    NoDelta,
    NamelessCall,
    /// Only this one is an interruption, which another try may get past.
    StoppedInCall,
    ChangedCall,
}

impl Display for BadReply {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::TooLarge { max_bytes } => {
                let held = "the endpoint's tool calls and reasoning blocks";
                return write!(out, "{held} are over {max_bytes} bytes");
            }
            Self::SeveralChoices => "the endpoint sent more than one choice",
            Self::NoDelta => "the endpoint sent a choice that is not a chat delta",
            Self::NamelessCall => "the endpoint sent a tool call with no name",
            Self::StoppedInCall => "the endpoint stopped inside a tool call",
            Self::ChangedCall => "a tool call did not end as it began",
        })
    }
}

/// Reads one reply.
///
/// What has no typed place goes on as an `event` chunk, in the shape of the event that it came in.
/// Unless the reply is for a client of this dialect, that is only what the model made, and a
/// refusal is text.
#[derive(Debug)]
pub struct DeltaReader {
    content: ContentReader,
    max_bytes: usize,
    is_for_a_client: bool,
    /// The whole blocks of `reasoning_details`, and about how much memory they take.
    details: Vec<Object<'static>>,
    details_bytes: usize,
    /// The last value of each member beside the choices.
    members: Object<'static>,
    text_chars: usize,
    has_calls: bool,
    finish_reason: String,
}

impl DeltaReader {
    /// A reader that holds at most about `max_bytes` of its reply.
    pub fn new(max_bytes: usize, is_for_a_client: bool) -> Self {
        let may_vary = |name: &[u8]| is_among(name, &ENVELOPE);
        Self {
            content: ContentReader::for_translation(Dialect::Chat, is_for_a_client, may_vary),
            max_bytes,
            is_for_a_client,
            details: Vec::new(),
            details_bytes: 0,
            members: Object::default(),
            text_chars: 0,
            has_calls: false,
            finish_reason: String::new(),
        }
    }

    /// Gives `emit` the chunks of one event. What has no typed place goes first, so that a
    /// [`DeltaWriter`](super::DeltaWriter) knows to write no signature of its own.
    #[inline]
    pub fn read(&mut self, data: &str, mut emit: impl FnMut(Chunk<'_>)) -> Result<(), BadReply> {
        if self.content.scan("", data) {
            self.read_untyped(parse_loosely(data).into_object(), &mut emit)?;
        }
        self.content.drain(|chunk| {
            match chunk.kind {
                Kind::Text => self.text_chars += wtf8::char_count(chunk.text.as_bytes()),
                kind => self.has_calls |= kind == Kind::ToolCallStart,
            }
            emit(chunk);
        });
        match self.content.held_bytes() + self.details_bytes <= self.max_bytes {
            true => Ok(()),
            false => Err(BadReply::TooLarge { max_bytes: self.max_bytes }),
        }
    }

    /// Gives `emit` the last chunks of a reply that the endpoint has ended.
    pub fn finish(
        &mut self,
        usage: Option<Usage>,
        mut emit: impl FnMut(Chunk<'_>),
    ) -> Result<(), BadReply> {
        self.content.finish_text().for_each(&mut emit);
        let mut emit = |kind, extras| emit(Chunk::from_wtf8(kind, b"", extras));
        let mut calls = self.finish_calls()?;
        if let Some(signature) = self.pack_details(calls.first_mut()) {
            emit(Kind::Reasoning, Extras { signature, ..Extras::default() });
        }
        for call in calls {
            emit(Kind::ToolCall, Extras { tool_call: Some(call), ..Extras::default() });
        }
        let finish_reason = mem::take(&mut self.finish_reason);
        if usage.is_some() || !finish_reason.is_empty() {
            let usage = usage.or(Some(Usage { finish_reason, ..Usage::default() }));
            emit(Kind::Usage, Extras { usage, ..Extras::default() });
        }
        Ok(())
    }

    /// The reply's calls. If it was cut, they are only those whose arguments are whole.
    fn finish_calls(&mut self) -> Result<Vec<ToolCall>, BadReply> {
        let (finish, mut calls) = (Finish::of(&self.finish_reason), Vec::new());
        for (call, is_whole) in self.content.finish_calls() {
            if finish == Finish::Unknown && !is_whole && !call.arguments.is_empty() {
                return Err(BadReply::StoppedInCall);
            }
            calls.extend((is_whole || !finish.is_cut()).then_some(call));
        }
        match calls.iter().any(|call| call.name.is_empty()) {
            true => Err(BadReply::NamelessCall),
            false => Ok(calls),
        }
    }

    /// A message has one signature, which must hold the blocks if it cannot stand for them. This
    /// returns that signature, unless the blocks can go with the reply's first call.
    fn pack_details(&mut self, first_call: Option<&mut ToolCall>) -> Option<String> {
        let mut blocks = mem::take(&mut self.details);
        let signed = blocks.iter().filter(|block| block.get("signature").is_truthy()).count();
        let has_encrypted = blocks.iter().any(is_encrypted);
        match first_call {
            Some(call) if has_encrypted && signed == 0 && call.thought_signature.is_empty() => {
                blocks.retain(is_encrypted);
                call.thought_signature = pack(blocks);
                None
            }
            _ => (has_encrypted || signed > 1).then(|| pack(blocks)),
        }
    }

    #[inline(never)]
    fn read_untyped(
        &mut self,
        mut event: Object<'_>,
        emit: &mut dyn FnMut(Chunk<'_>),
    ) -> Result<(), BadReply> {
        let choices = event.remove("choices");
        if self.is_for_a_client {
            let mut news = untyped(event, &ENVELOPE);
            news.retain(|name, value| value != self.members.get(name));
            if !news.is_empty() {
                self.members.extend(news.clone().into_owned());
                pass_on(news.with("choices", Json::Array(Vec::new())), emit);
            }
        }
        for mut choice in choices.into_objects() {
            self.check(&choice)?;
            let delta = choice.take("delta").into_object();
            self.note_finish_reason(choice.get("finish_reason").text());
            delta.get("reasoning_details").objects().for_each(|detail| self.note_detail(detail));
            let delta = self.untyped_delta(delta);
            let mut rest = untyped(choice, &TYPED_IN_CHOICE);
            rest.retain(|_, _| self.is_for_a_client);
            rest.set_some("delta", (!delta.is_empty()).then_some(delta));
            if !rest.is_empty() {
                pass_on(object! { "choices": vec![rest] }, emit);
            }
        }
        Ok(())
    }

    /// Refuses a choice that has a part of the reply which no chunk would carry.
    fn check(&self, choice: &Object<'_>) -> Result<(), BadReply> {
        let [index, delta, message] = ["index", "delta", "message"].map(|name| choice.get(name));
        if !(index.is_null() || index.count() == Some(0) || index.is_word("0")) {
            return Err(BadReply::SeveralChoices);
        }
        // Some servers close with the whole message again. Any other message would be lost.
        let has_unseen_message = || {
            ![0, self.text_chars].contains(&said_chars(message))
                || message.member("tool_calls").is_truthy() && !self.has_calls
        };
        match delta {
            Json::Null if has_unseen_message() => Err(BadReply::NoDelta),
            _ if delta.is_truthy() && !delta.is(Type::Object) => Err(BadReply::NoDelta),
            _ => Ok(()),
        }
    }

    fn note_finish_reason(&mut self, reason: &[u8]) {
        // Relays close every reply with a `stop` of their own, which must not hide a cut.
        if !reason.is_empty() && !Finish::of(&self.finish_reason).is_cut() {
            self.finish_reason = crate::repair(reason);
        }
    }

    fn note_detail(&mut self, detail: &Json<'_>) {
        let detail = detail.clone().into_object().into_owned();
        let chars = detail.iter().map(|(_, value)| wtf8::char_count(value.text()));
        self.details_bytes += chars.sum::<usize>() + 1;
        add_detail(&mut self.details, detail);
    }

    /// What is to be passed on of a delta.
    fn untyped_delta<'a>(&mut self, mut delta: Object<'a>) -> Object<'a> {
        let refusal = refusals(delta.get("content"), delta.get("refusal")).concat();
        let calls = delta.take("tool_calls").into_objects();
        let custom_calls = Vec::from_iter(calls.filter(|call| call.get("custom").is_truthy()));
        let mut parts = delta.take("content").into_items();
        parts.retain(|part| match part {
            Json::Object(members) => {
                !members.has("text") && !members.has("refusal") && !is_thought(&part)
            }
            _ => false,
        });
        let mut rest = untyped(delta, &TYPED_IN_DELTA);
        rest.set_some("tool_calls", (!custom_calls.is_empty()).then_some(custom_calls));
        rest.set_some("content", (!parts.is_empty()).then_some(parts));
        if !self.is_for_a_client {
            let outputs = OUTPUTS.map(|name| (name.as_bytes().into(), rest.take(name)));
            return untyped(Object::from_iter(outputs), &[]);
        }
        self.text_chars += wtf8::char_count(&refusal);
        rest.set_some("refusal", (!refusal.is_empty()).then(|| Json::String(refusal.into())));
        rest
    }
}

/// The members of `holder` that say something, apart from the `typed` ones.
fn untyped<'a>(mut holder: Object<'a>, typed: &[&str]) -> Object<'a> {
    holder.retain(|name, value| !is_among(name, typed) && value.is_truthy());
    holder
}

/// The pieces of what the model said in place of an answer, from those two members of a turn.
fn refusals<'j>(content: &'j Json<'_>, refusal: &'j Json<'_>) -> Vec<&'j [u8]> {
    let pieces = content.objects().map(|part| part.member("refusal")).chain([refusal]);
    pieces.map(Json::text).filter(|piece| !piece.is_empty()).collect()
}

/// The length of the text and the refusal in a whole message.
fn said_chars(message: &Json<'_>) -> usize {
    let [content, refusal] = message.pick(["content", "refusal"]);
    let parts = content.objects().filter(|part| !is_thought(part)).map(|part| part.member("text"));
    let texts = parts.chain([content]).map(Json::text);
    texts.chain(refusals(content, refusal)).map(wtf8::char_count).sum()
}

fn pass_on(event: Object<'_>, emit: &mut dyn FnMut(Chunk<'_>)) {
    let mut name_and_data = [EVENT_TYPE, "\n"].concat().into_bytes();
    Json::from(event).write(&mut name_and_data);
    emit(Chunk::plain(Kind::Event, json::lossy(&name_and_data)));
}
