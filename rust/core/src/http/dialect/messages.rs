//! Anthropic's Messages.

use super::event::{EventMeaning, JsonEvent, PartRole, Parts};
use super::{Rules, write_error_event};
use crate::json::Value;

pub(super) const RULES: Rules = Rules {
    name: "messages",
    read_event,
    read_answer,
    ends_at_done: false,
    last_types: &["message_stop"],
    // vLLM ends a reply that it has aborted with `message_stop` too.
    needs_stop_reason: true,
    counts_cache_apart: true,
    is_of_agent: false,
    response_header: None,
    drop_retracted: None,
    note_sent: None,
    write_failure: write_error_event,
};

/// Far more blocks than a message has. It bounds the parts of one event.
const MAX_BLOCKS: u64 = 4096;

fn read_event<'a>(event: &JsonEvent<'a>, parts: &mut Parts<'a>) -> EventMeaning {
    let position = || event.get("index").index().unwrap_or_default();
    let meaning = match &*event.kind() {
        // A short reply may be here whole.
        "message_start" => {
            let [usage, content, reason] =
                event.get("message").pick(["usage", "content", "stop_reason"]);
            parts.add_counts(usage);
            for (position, block) in (0..MAX_BLOCKS).zip(content.items()) {
                read_block(block, position, parts);
            }
            parts.add_text(PartRole::StopReason(0), reason);
            EventMeaning::Start
        }
        "content_block_start" => read_block(event.get("content_block"), position(), parts),
        "content_block_delta" => {
            let [text, thinking, signature, arguments] =
                event.get("delta").pick(["text", "thinking", "signature", "partial_json"]);
            parts.mark(PartRole::Output(0));
            parts.add_text(PartRole::Text, text);
            parts.add_text(PartRole::Reasoning, thinking);
            parts.add_text(PartRole::Signature, signature);
            parts.add_text(PartRole::Arguments(position()), arguments);
            EventMeaning::Content
        }
        "message_delta" => {
            parts.add_counts(event.get("usage"));
            match parts.add_text(PartRole::StopReason(0), event.get("delta").get("stop_reason")) {
                true => EventMeaning::Content,
                false => EventMeaning::Preamble,
            }
        }
        "message_stop" => EventMeaning::End,
        "content_block_stop" | "ping" => EventMeaning::Preamble,
        _ => EventMeaning::Unknown,
    };
    if event.is_api_error() { EventMeaning::Error } else { meaning }
}

fn read_answer<'a>(answer: &JsonEvent<'a>, parts: &mut Parts<'a>) -> EventMeaning {
    parts.add_counts(answer.get("usage"));
    parts.add_text(PartRole::StopReason(0), answer.get("stop_reason"));
    if answer.is_api_error() { EventMeaning::Error } else { EventMeaning::End }
}

/// Reads a block as it begins. One of text or of thinking says nothing while it is empty.
fn read_block<'a>(block: Value<'a>, position: u64, parts: &mut Parts<'a>) -> EventMeaning {
    let [kind, text, thinking, signature, id, name, input] =
        block.pick(["type", "text", "thinking", "signature", "id", "name", "input"]);
    match &*kind.text() {
        "text" | "thinking" if [text, thinking, signature].iter().all(|each| each.is_blank()) => {
            return EventMeaning::Preamble;
        }
        "text" | "thinking" => {
            parts.add_text(PartRole::Text, text);
            parts.add_text(PartRole::Reasoning, thinking);
            parts.add_text(PartRole::Signature, signature);
        }
        // The endpoint itself runs the tools of any other type, such as `server_tool_use`.
        "tool_use" => {
            parts.add_text(PartRole::CallId, id);
            parts.add_text(PartRole::CallName, name);
            parts.add(PartRole::Call(position), input);
        }
        _ => {}
    }
    parts.mark(PartRole::Output(0));
    EventMeaning::Content
}
