//! Anthropic's Messages.

use super::event::{Event, Meaning, Parts, Role};
use super::{Rules, write_error_event};
use crate::http::loose::Value;

pub(super) const RULES: Rules = Rules {
    name: "messages",
    read_event,
    read_answer,
    ends_at_done: false,
    last_types: &["message_stop"],
    // vLLM ends a reply that it has aborted with `message_stop` too.
    needs_stop_reason: true,
    counts_cache_apart: true,
    note_sent: None,
    write_failure: write_error_event,
};

/// Far more blocks than a message has. It bounds the parts of one event.
const MAX_BLOCKS: u64 = 4096;

fn read_event<'a>(event: &Event<'a>, parts: &mut Parts<'a>) -> Meaning {
    let position = || event.get("index").count().unwrap_or_default();
    let meaning = match &*event.kind() {
        // A short reply may be here whole.
        "message_start" => {
            let [usage, content, reason] =
                event.get("message").pick(["usage", "content", "stop_reason"]);
            parts.add_counts(usage);
            for (position, block) in (0..MAX_BLOCKS).zip(content.items()) {
                read_block(block, position, parts);
            }
            parts.add_text(Role::StopReason(0), reason);
            Meaning::Start
        }
        "content_block_start" => read_block(event.get("content_block"), position(), parts),
        "content_block_delta" => {
            let [text, thinking, signature, arguments] =
                event.get("delta").pick(["text", "thinking", "signature", "partial_json"]);
            parts.mark(Role::Output(0));
            parts.add_text(Role::Text, text);
            parts.add_text(Role::Reasoning, thinking);
            parts.add_text(Role::Signature, signature);
            parts.add_text(Role::Arguments(position()), arguments);
            Meaning::Content
        }
        "message_delta" => {
            parts.add_counts(event.get("usage"));
            match parts.add_text(Role::StopReason(0), event.get("delta").get("stop_reason")) {
                true => Meaning::Content,
                false => Meaning::Preamble,
            }
        }
        "message_stop" => Meaning::End,
        "content_block_stop" | "ping" => Meaning::Preamble,
        _ => Meaning::Unknown,
    };
    if event.is_api_error() { Meaning::Error } else { meaning }
}

fn read_answer<'a>(answer: &Event<'a>, parts: &mut Parts<'a>) -> Meaning {
    parts.add_counts(answer.get("usage"));
    parts.add_text(Role::StopReason(0), answer.get("stop_reason"));
    if answer.is_api_error() { Meaning::Error } else { Meaning::End }
}

/// Reads a block as it begins. One of text or of thinking says nothing while it is empty.
fn read_block<'a>(block: Value<'a>, position: u64, parts: &mut Parts<'a>) -> Meaning {
    let [kind, text, thinking, signature, id, name, input] =
        block.pick(["type", "text", "thinking", "signature", "id", "name", "input"]);
    match &*kind.text() {
        "text" | "thinking" if [text, thinking, signature].iter().all(|each| each.is_blank()) => {
            return Meaning::Preamble;
        }
        "text" | "thinking" => {
            parts.add_text(Role::Text, text);
            parts.add_text(Role::Reasoning, thinking);
            parts.add_text(Role::Signature, signature);
        }
        // The endpoint itself runs the tools of any other type, such as `server_tool_use`.
        "tool_use" => {
            parts.add_text(Role::CallId, id);
            parts.add_text(Role::CallName, name);
            parts.add(Role::Call(position), input);
        }
        _ => {}
    }
    parts.mark(Role::Output(0));
    Meaning::Content
}
