//! Writes a reply's chunks as the server-sent events of a chat completion.

use std::convert::Infallible;
use std::mem;

use foldhash::HashMap;

use super::BadReply;
use super::answer::{AnswerHead, EVENT_TYPE, PassedOn, call_key, finish_word, usage_object};
use super::fields::extra_content;
use super::reasoning::signed_detail;
use crate::http::NO_ARGUMENTS;
use crate::http::sse::{escape_line_breaks, write_json_event, write_json_text};
use crate::json::{Json, Object, object};
use crate::{Chunk, Kind, ToolCall, Usage};

/// The choice of most events fits in this, so that its buffer need not grow.
const USUAL_CHOICE_BYTES: usize = 256;

/// Writes one reply's events.
#[derive(Debug)]
pub struct DeltaWriter {
    /// The events that have been written, until the caller takes them.
    pub events: Vec<u8>,
    /// The members that every event has, and their JSON without its closing bracket.
    members: Object<'static>,
    members_json: Vec<u8>,
    /// What an event of text or reasoning begins with, up to the members of its delta.
    text_head: Vec<u8>,
    has_begun: bool,
    /// How many calls and how many signatures the client has been told of.
    calls: u64,
    signatures: u64,
    begun_calls: HashMap<String, BegunCall>,
    custom_call_indexes: HashMap<Vec<u8>, u64>,
    endpoint_sends_details: bool,
    endpoints_usage: Object<'static>,
}

/// What the client has had of a call.
#[derive(Debug)]
struct BegunCall {
    index: u64,
    name: String,
    arguments: String,
    chars: u64,
}

impl DeltaWriter {
    pub fn new(head: &AnswerHead<'_>) -> Self {
        Self {
            events: Vec::new(),
            members: head.members(EVENT_TYPE).into_owned(),
            members_json: Vec::new(),
            text_head: Vec::new(),
            has_begun: false,
            calls: 0,
            signatures: 0,
            begun_calls: HashMap::default(),
            custom_call_indexes: HashMap::default(),
            endpoint_sends_details: false,
            endpoints_usage: Object::default(),
        }
    }

    #[inline]
    pub fn write(&mut self, chunk: &Chunk<'_>) -> Result<(), BadReply> {
        if !self.has_begun {
            self.begin((chunk.kind == Kind::Event).then(|| chunk.name_and_text().1));
        }
        if chunk.kind.has_running_text() && !chunk.text.is_empty() {
            self.write_text(chunk);
        }
        match chunk.kind.has_running_text() && chunk.extras.is_none() {
            true => Ok(()),
            false => self.write_other(chunk),
        }
    }

    /// Writes the last events of a reply that is complete.
    pub fn finish(&mut self, usage: Option<&Usage>, includes_usage: bool) {
        if !self.has_begun {
            self.begin(None);
        }
        let reason = usage.map_or("", |usage| &usage.finish_reason);
        let reason = match finish_word(reason, self.calls > 0) {
            // Clients would run a call that was begun and never finished.
            "tool_calls" if !self.begun_calls.is_empty() => "length",
            word => word,
        };
        self.write_choice(choice(Object::default()).with("finish_reason", reason));
        let counts = usage_object(usage, mem::take(&mut self.endpoints_usage));
        if let Some(counts) = counts.filter(|_| includes_usage) {
            self.write_event(object! { "choices": Json::Array(Vec::new()), "usage": counts });
        }
        write_json_event(&mut self.events, b"[DONE]");
    }

    /// Writes the first event. If the reply begins with an `event` chunk, it has that one's members.
    #[cold]
    fn begin(&mut self, first_event: Option<&str>) {
        self.has_begun = true;
        self.keep_strings(first_event.map(|data| PassedOn::read(data).members).unwrap_or_default());
        self.write_choice(choice(object! { "role": "assistant", "content": "" }));
    }

    /// Keeps the members that every event repeats, such as a fingerprint. Returns the others.
    fn keep_strings<'a>(&mut self, members: Object<'a>) -> Object<'a> {
        let (strings, others): (Object<'a>, _) =
            members.into_iter().partition(|(_, value)| matches!(value, Json::String(_)));
        self.members.extend(strings.into_owned());
        self.members_json.clear();
        Json::from(self.members.clone()).write(&mut self.members_json);
        self.members_json.pop();
        self.text_head =
            [b"data: ", &self.members_json[..], br#","choices":[{"index":0,"delta":{"#].concat();
        escape_line_breaks(&mut self.text_head, 0);
        others
    }

    /// Writes text or reasoning, which most events are, without building a tree.
    #[inline]
    fn write_text(&mut self, chunk: &Chunk<'_>) {
        let out = &mut self.events;
        out.extend_from_slice(&self.text_head);
        match chunk.kind {
            Kind::Reasoning => out.extend_from_slice(br#""reasoning_content":"#),
            _ => out.extend_from_slice(br#""content":"#),
        }
        write_json_text(out, &chunk.text);
        out.extend_from_slice(b"},\"finish_reason\":null}]}\n\n");
    }

    /// Writes what a chunk has besides text and reasoning.
    #[inline(never)]
    fn write_other(&mut self, chunk: &Chunk<'_>) -> Result<(), BadReply> {
        if chunk.kind == Kind::Event {
            self.pass_on(PassedOn::read(chunk.name_and_text().1));
        }
        let Some(extras) = &chunk.extras else { return Ok(()) };
        if !extras.signature.is_empty() && !self.endpoint_sends_details {
            // Clients join the strings of items that share an index, so each gets its own.
            let mut detail = object! { "index": self.signatures };
            detail.extend(signed_detail("".into(), extras.signature.as_str().into()));
            self.write_choice(choice(object! { "reasoning_details": vec![detail] }));
            self.signatures += 1;
        }
        let Some(call) = &extras.tool_call else { return Ok(()) };
        if !self.begun_calls.contains_key(&call.id) {
            self.begin_call(call);
        }
        match chunk.kind {
            Kind::ToolCall => return self.end_call(call),
            _ => self.add_arguments(call, extras.arg_chars),
        }
        Ok(())
    }

    fn pass_on(&mut self, PassedOn { mut members, choices }: PassedOn<'_, Infallible>) {
        self.endpoints_usage.extend(members.remove("usage").into_object().into_owned());
        if !members.is_empty() {
            let sent_once = self.keep_strings(members);
            if !sent_once.is_empty() {
                self.write_event(sent_once.with("choices", vec![choice(Object::default())]));
            }
        }
        for mut passed in choices {
            let mut delta = passed.take("delta").into_object();
            self.endpoint_sends_details |= delta.get("reasoning_details").is_truthy();
            for call in delta.get_mut("tool_calls").into_iter().flat_map(Json::objects_mut) {
                let index = *self.custom_call_indexes.entry(call_key(call)).or_insert(self.calls);
                self.calls = self.calls.max(index + 1);
                call.set("index", index);
            }
            passed.extend(choice(delta));
            self.write_choice(passed);
        }
    }

    fn begin_call(&mut self, call: &ToolCall) {
        let (index, name) = (self.calls, call.name.clone());
        let begun = BegunCall { index, name, arguments: String::new(), chars: 0 };
        self.begun_calls.insert(call.id.clone(), begun);
        self.calls += 1;
        let function = object! { "name": &*call.name, "arguments": "" };
        self.write_call(
            object! { "index": index, "id": &*call.id, "type": "function", "function": function },
        );
    }

    /// Writes the arguments in a delta, if `chars_so_far` shows that they are the next piece.
    fn add_arguments(&mut self, call: &ToolCall, chars_so_far: u64) {
        let chars = call.arguments.chars().count() as u64;
        if let Some(begun) = self.begun_calls.get_mut(&call.id)
            && chars > 0
            && begun.chars + chars == chars_so_far
        {
            begun.arguments.push_str(&call.arguments);
            begun.chars = chars_so_far;
            let (index, function) = (begun.index, object! { "arguments": &*call.arguments });
            self.write_call(object! { "index": index, "function": function });
        }
    }

    /// Writes whatever the client still lacks of a whole call.
    fn end_call(&mut self, call: &ToolCall) -> Result<(), BadReply> {
        let Some(begun) = self.begun_calls.remove(&call.id) else { return Ok(()) };
        let arguments = if call.arguments.is_empty() { NO_ARGUMENTS } else { &call.arguments };
        let mut function = Object::default();
        for (name, whole, sent) in
            [("name", &*call.name, &begun.name), ("arguments", arguments, &begun.arguments)]
        {
            let unsent = whole.strip_prefix(sent.as_str()).ok_or(BadReply::ChangedCall)?;
            function.set_some(name, (!unsent.is_empty()).then_some(unsent));
        }
        let signature = Some(&*call.thought_signature).filter(|signature| !signature.is_empty());
        if !function.is_empty() || signature.is_some() {
            let mut rest = object! { "index": begun.index, "function": function };
            rest.set_some("extra_content", signature.map(|text| extra_content(text.into())));
            self.write_call(rest);
        }
        Ok(())
    }

    fn write_call(&mut self, piece: Object<'_>) {
        self.write_choice(choice(object! { "tool_calls": vec![piece] }));
    }

    /// Writes an event that has only one choice, as nearly all do, without writing the members anew.
    fn write_choice(&mut self, choice: Object<'_>) {
        let mut json = Vec::with_capacity(self.members_json.len() + USUAL_CHOICE_BYTES);
        json.extend_from_slice(&self.members_json);
        json.extend(br#","choices":["#);
        Json::from(choice).write(&mut json);
        json.extend(b"]}");
        write_json_event(&mut self.events, &json);
    }

    fn write_event(&mut self, own_members: Object<'_>) {
        let (mut event, mut json) = (self.members.clone(), Vec::new());
        event.extend(own_members);
        Json::from(event).write(&mut json);
        write_json_event(&mut self.events, &json);
    }
}

fn choice(delta: Object<'_>) -> Object<'_> {
    object! { "index": 0, "delta": delta, "finish_reason": Json::Null }
}
