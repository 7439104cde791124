//! OpenAI's chat completions, whose events have no types, with the variants that other servers send.

use super::event::{EventMeaning, JsonEvent, PartRole, Parts};
use super::{Rules, write_error_event};
use crate::json::{Value, Walk};

pub(super) const RULES: Rules = Rules {
    name: "chat",
    read_event,
    read_answer,
    ends_at_done: true,
    last_types: &[],
    needs_stop_reason: false,
    counts_cache_apart: false,
    is_of_agent: false,
    response_header: None,
    drop_retracted: None,
    note_sent: None,
    write_failure: write_error_event,
};

/// The types of the parts of a `content` array that hold reasoning.
pub(crate) const THOUGHT_PARTS: [&str; 3] = ["thinking", "reasoning", "redacted_thinking"];
/// The members of a block of reasoning: its signature, and then each that may have its text.
pub(crate) const THOUGHT_MEMBERS: [&str; 4] = ["signature", "text", "thinking", "summary"];

#[derive(Default)]
struct ChatChoice<'a> {
    index: u64,
    delta: Delta<'a>,
    /// Any member of the delta but the role counts, so that images and audio do too.
    has_output: bool,
    /// It has a whole message, as an answer that is not streamed does, or an older completion.
    is_whole: bool,
    has_error: bool,
    finish_reason: Value<'a>,
}

#[derive(Default)]
struct Delta<'a> {
    content: Value<'a>,
    refusal: Value<'a>,
    reasoning: [Value<'a>; 2],
    reasoning_details: Value<'a>,
    tool_calls: Value<'a>,
    function_call: Value<'a>,
}

fn read_event<'a>(event: &JsonEvent<'a>, parts: &mut Parts<'a>) -> EventMeaning {
    let is_ours = event.get("choices").is_array()
        || event.get("usage").is_object() && event.get("type").is_blank();
    let (mut has_output, mut is_whole) = (false, false);
    let is_error = read_choices(event, parts, |choice, parts| {
        (has_output, is_whole) = (has_output || choice.has_output, is_whole || choice.is_whole);
        let role = if choice.has_output { PartRole::Output } else { PartRole::Choice };
        parts.mark(role(choice.index));
        if choice.index == 0 {
            choice.delta.read_content(parts);
        }
    });
    match () {
        () if is_error => EventMeaning::Error,
        () if has_output => EventMeaning::Content,
        () if is_whole => EventMeaning::Foreign,
        () if is_ours => EventMeaning::Preamble,
        () => EventMeaning::Unknown,
    }
}

fn read_answer<'a>(answer: &JsonEvent<'a>, parts: &mut Parts<'a>) -> EventMeaning {
    let is_error = read_choices(answer, parts, |choice, parts| {
        if choice.is_whole || choice.has_output {
            parts.mark(PartRole::Output(choice.index));
        }
    });
    if is_error { EventMeaning::Error } else { EventMeaning::End }
}

/// Adds the counts and the stop reasons, and says whether the event is an error.
fn read_choices<'a>(
    event: &JsonEvent<'a>,
    parts: &mut Parts<'a>,
    mut each: impl FnMut(&ChatChoice<'a>, &mut Parts<'a>),
) -> bool {
    parts.add_counts(event.get("x_groq").get("usage"));
    parts.add_counts(event.get("usage"));
    let mut is_error = event.is_api_error();
    event.get("choices").walk().items(|item| {
        if let Some(choice) = ChatChoice::read(item, parts) {
            each(&choice, parts);
            parts.add_text(PartRole::StopReason(choice.index), choice.finish_reason);
            is_error |= choice.has_error;
        }
    });
    is_error
}

impl<'a> ChatChoice<'a> {
    fn read(item: &mut Walk<'a>, parts: &mut Parts<'a>) -> Option<Self> {
        let mut choice = Self::default();
        let no_object = item.members(|key, member| {
            if key == b"delta" {
                return choice.read_delta(member, parts);
            }
            match (key, member.value()) {
                (_, value) if value.is_blank() => {}
                (b"index", value) => choice.index = value.index().unwrap_or_default(),
                (b"finish_reason", value) => choice.finish_reason = value,
                // Moonshot puts the counts here.
                (b"usage", value) => parts.add_counts(value),
                (b"error", _) => choice.has_error = true,
                (key, value) => {
                    choice.is_whole |= matches!(key, b"message" | b"text");
                    parts.add(PartRole::Extra, value);
                }
            }
        });
        no_object.is_none().then_some(choice)
    }

    fn read_delta(&mut self, member: &mut Walk<'a>, parts: &mut Parts<'a>) {
        let Self { delta, has_output, .. } = self;
        let no_object = member.members(|key, member| {
            let value = member.value();
            if key == b"role" || value.is_blank() {
                return;
            }
            *has_output = true;
            match key {
                b"content" => delta.content = value,
                b"refusal" => delta.refusal = value,
                b"reasoning_content" => delta.reasoning[0] = value,
                b"reasoning" => delta.reasoning[1] = value,
                b"reasoning_details" => delta.reasoning_details = value,
                b"tool_calls" => delta.tool_calls = value,
                b"function_call" => delta.function_call = value,
                // Groq's channel only tells reasoning from text.
                b"channel" => {}
                _ => parts.add(PartRole::Extra, value),
            }
        });
        if let Some(value) = no_object.filter(|value| !value.is_blank()) {
            *has_output = true;
            parts.add(PartRole::Extra, value);
        }
    }
}

impl<'a> Delta<'a> {
    fn read_content(&self, parts: &mut Parts<'a>) {
        // Some servers send the same reasoning under several names, and only the first counts.
        let mut role = PartRole::Reasoning;
        for spelling in self.reasoning {
            if parts.add_text(role, spelling) {
                role = PartRole::Extra;
            }
        }
        if self.reasoning_details.is_array() || self.content.is_array() {
            parts.mark(PartRole::Extra);
        }
        for block in self.reasoning_details.items() {
            read_thought(block, role, parts, true);
        }
        parts.add_text(PartRole::Text, self.content);
        for part in self.content.items() {
            let [kind, text, refusal] = part.pick(["type", "text", "refusal"]);
            if !THOUGHT_PARTS.contains(&&*kind.text()) {
                parts.add_text(PartRole::Text, text);
                parts.add_text(PartRole::Refusal, refusal);
            } else if self.reasoning_details.is_missing() {
                read_thought(part, role, parts, true);
            }
        }
        parts.add_text(PartRole::Refusal, self.refusal);
        self.read_calls(parts);
    }

    fn read_calls(&self, parts: &mut Parts<'a>) {
        for call in self.tool_calls.items().filter(|call| call.is_object()) {
            let [index, id, kind, function, custom, extra] =
                call.pick(["index", "id", "type", "function", "custom", "extra_content"]);
            if !custom.is_blank() {
                parts.add(PartRole::Extra, custom);
                continue;
            }
            parts.add_text(PartRole::CallId, id);
            parts.add_text(PartRole::CallType, kind);
            for vendor in extra.pick(["google", "vertex"]) {
                parts.add_text(PartRole::CallSignature, vendor.get("thought_signature"));
            }
            read_function(function, index.index(), parts);
        }
        // This is the older form, which has one call.
        if self.tool_calls.is_missing() && self.function_call.is_object() {
            read_function(self.function_call, None, parts);
        }
    }
}

fn read_function<'a>(function: Value<'a>, position: Option<u64>, parts: &mut Parts<'a>) {
    let [name, arguments] = function.pick(["name", "arguments"]);
    parts.add_text(PartRole::CallName, name);
    parts.add(PartRole::CallDelta(position), arguments);
}

/// Reads a block of reasoning. Mistral and Databricks put a list of blocks where others put text.
fn read_thought<'a>(block: Value<'a>, role: PartRole, parts: &mut Parts<'a>, may_nest: bool) {
    let [signature, texts @ ..] = block.pick(THOUGHT_MEMBERS);
    parts.add_text(PartRole::Signature, signature);
    for text in texts {
        parts.add_text(role, text);
        for inner in text.items().filter(|_| may_nest) {
            read_thought(inner, role, parts, false);
        }
    }
}
