//! AG-UI, the Agent-User Interaction protocol.

use super::event::{EventMeaning, JsonEvent, PartRole, Parts};
use super::{FailureReport, Rules};
use crate::http::sse::write_event;

pub(super) const RULES: Rules = Rules {
    name: "ag-ui",
    read_event,
    read_answer: |_, _| EventMeaning::Invalid,
    ends_at_done: false,
    last_types: &["RUN_FINISHED"],
    needs_stop_reason: false,
    counts_cache_apart: false,
    is_of_agent: true,
    response_header: None,
    drop_retracted: None,
    note_sent: None,
    write_failure,
};

/// Far more interrupts than a run has. It bounds the parts of one event.
const MAX_INTERRUPTS: usize = 4096;

fn read_event<'a>(event: &JsonEvent<'a>, parts: &mut Parts<'a>) -> EventMeaning {
    match &*event.kind() {
        "TEXT_MESSAGE_CONTENT" | "TEXT_MESSAGE_CHUNK" => {
            parts.add_text(PartRole::Text, event.get("delta"));
        }
        // The last of these is the name that older versions have.
        "REASONING_MESSAGE_CONTENT"
        | "REASONING_MESSAGE_CHUNK"
        | "THINKING_TEXT_MESSAGE_CONTENT" => {
            parts.add_text(PartRole::Reasoning, event.get("delta"));
        }
        "TOOL_CALL_START" | "TOOL_CALL_ARGS" | "TOOL_CALL_CHUNK" => {
            parts.add_text(PartRole::CallId, event.get("toolCallId"));
            parts.add_text(PartRole::CallName, event.get("toolCallName"));
            parts.add(PartRole::ArgumentsById, event.get("delta"));
        }
        "TOOL_CALL_RESULT" => _ = parts.add_text(PartRole::CallHandled, event.get("toolCallId")),
        "RUN_FINISHED" => return read_finish(event, parts),
        "RUN_ERROR" => {
            add_usage(event, parts);
            return match &*event.get("code").text() {
                "cancelled" => EventMeaning::Cancelled,
                _ => EventMeaning::Error,
            };
        }
        kind if kind.starts_with(|first: char| first.is_ascii_uppercase()) => {}
        _ if event.is_api_error() => return EventMeaning::Error,
        _ => return EventMeaning::Foreign,
    }
    EventMeaning::Content
}

fn read_finish<'a>(event: &JsonEvent<'a>, parts: &mut Parts<'a>) -> EventMeaning {
    let [kind, interrupts] = event.get("outcome").pick(["type", "interrupts"]);
    add_usage(event, parts);
    parts.add(PartRole::AgentStop, kind);
    // The agent itself runs such a call, once the user has approved it.
    for interrupt in interrupts.items().take(MAX_INTERRUPTS) {
        parts.add_text(PartRole::CallHandled, interrupt.get("toolCallId"));
    }
    if kind.text() == "cancelled" { EventMeaning::Cancelled } else { EventMeaning::End }
}

fn add_usage<'a>(event: &JsonEvent<'a>, parts: &mut Parts<'a>) {
    if event.get("usage").has_items() {
        parts.add(PartRole::Counts, event.get("usage"));
    }
}

/// A cancel is an error too, as `RUN_FINISHED` would need the run's ids, and every message closed.
fn write_failure(out: &mut Vec<u8>, report: &FailureReport<'_>) {
    let (message, code) = report.message_and_code();
    let data = format!(r#"{{"type":"RUN_ERROR","message":{message},"code":{code}}}"#);
    write_event(out, "", &data, report.cursor);
}
