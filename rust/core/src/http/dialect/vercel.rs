//! The UI message stream of Vercel's AI SDK, which `useChat` reads.

use super::event::{EventMeaning, JsonEvent, PartRole, Parts};
use super::{FailureReport, Rules};
use crate::http::sse::write_event;
use crate::json::Value;
use crate::stream::chunk::Chunk;

pub(super) const RULES: Rules = Rules {
    name: "vercel",
    read_event,
    read_answer: |_, _| EventMeaning::Invalid,
    ends_at_done: true,
    last_types: &[],
    needs_stop_reason: false,
    counts_cache_apart: false,
    is_of_agent: true,
    response_header: Some(("x-vercel-ai-ui-message-stream", "v1")),
    drop_retracted: Some(drop_retracted),
    note_sent: None,
    write_failure,
};

fn read_event<'a>(event: &JsonEvent<'a>, parts: &mut Parts<'a>) -> EventMeaning {
    match &*event.kind() {
        "text-delta" => _ = parts.add_text(PartRole::Text, event.get("delta")),
        "reasoning-delta" => _ = parts.add_text(PartRole::Reasoning, event.get("delta")),
        "tool-input-start" | "tool-input-available" if event.get("providerExecuted").is_blank() => {
            parts.add_text(PartRole::CallId, event.get("toolCallId"));
            parts.add_text(PartRole::CallName, event.get("toolName"));
            parts.add(PartRole::CallById, event.get("input"));
        }
        "tool-input-delta" => {
            parts.add_text(PartRole::CallId, event.get("toolCallId"));
            parts.add(PartRole::ArgumentsById, event.get("inputTextDelta"));
        }
        // Any other news of a call shows that the agent deals with it: a result, an error, or a
        // request for approval.
        kind if kind.starts_with("tool-") => {
            parts.add_text(PartRole::CallHandled, event.get("toolCallId"));
        }
        "finish" => {
            let reason = event.get("finishReason");
            parts.add(PartRole::AgentStop, reason);
            return match &*reason.text() {
                "error" => EventMeaning::Error,
                _ => EventMeaning::Unlisted,
            };
        }
        "error" => return EventMeaning::Error,
        "abort" => return EventMeaning::Cancelled,
        kind if kind.starts_with(|first: char| first.is_ascii_lowercase()) => {}
        _ if event.is_api_error() => return EventMeaning::Error,
        _ => return EventMeaning::Foreign,
    }
    parts.mark(PartRole::Output(0));
    EventMeaning::Content
}

/// A `reset-step` takes back all that has come since the last `start-step`.
fn drop_retracted(events: &mut Vec<&Chunk<'_>>) {
    let mut step_start = 0;
    for event in std::mem::take(events) {
        let (_, data) = event.name_and_text();
        let kind = if data.contains("-step") { Value(data).get("type") } else { Value::default() };
        match &*kind.text() {
            "start-step" => step_start = events.len(),
            "reset-step" => events.truncate(step_start),
            _ => events.push(event),
        }
    }
}

fn write_failure(out: &mut Vec<u8>, report: &FailureReport<'_>) {
    let (message, code) = report.message_and_code();
    let data = match code {
        r#""cancelled""# => r#"{"type":"abort"}"#.into(),
        _ => format!(r#"{{"type":"error","errorText":{message}}}"#),
    };
    write_event(out, "", &data, report.cursor);
}
