//! OpenAI's Responses.

use memchr::memmem;

use super::event::{EventMeaning, JsonEvent, PartRole, Parts};
use super::{FailureReport, Rules, SentEvents};
use crate::http::finish::Finish;
use crate::http::loose::parse_loosely;
use crate::http::sse::{Parser, write_event};
use crate::json::{Json, Object, Value, lossy, object, scan::positive_int};

pub(super) const RULES: Rules = Rules {
    name: "responses",
    read_event,
    read_answer,
    ends_at_done: false,
    last_types: &["response.completed", "response.incomplete"],
    needs_stop_reason: false,
    counts_cache_apart: false,
    is_of_agent: false,
    response_header: None,
    drop_retracted: None,
    note_sent: Some(note_sent),
    write_failure,
};

/// The members of a response that tell how it ended.
const ENDING: [&str; 5] = ["status", "incomplete_details", "output", "usage", "error"];
/// The types of the items and parts that say nothing while they are empty.
const PROSE: [&str; 5] = ["message", "reasoning", "output_text", "reasoning_text", "summary_text"];

fn read_event<'a>(event: &JsonEvent<'a>, parts: &mut Parts<'a>) -> EventMeaning {
    let meaning = match event.kind().strip_prefix("response.") {
        None => EventMeaning::Unknown,
        Some("created") => EventMeaning::Start,
        Some("queued" | "in_progress") => EventMeaning::Preamble,
        Some(kind @ ("completed" | "incomplete" | "failed" | "error" | "cancelled")) => {
            read_ending(kind, event.get("response").pick(ENDING), parts)
        }
        Some(kind) => read_output(kind, event, parts),
    };
    if meaning == EventMeaning::Content {
        parts.mark(PartRole::Output(0));
    }
    if event.is_api_error() { EventMeaning::Error } else { meaning }
}

fn read_output<'a>(kind: &str, event: &JsonEvent<'a>, parts: &mut Parts<'a>) -> EventMeaning {
    let position = || event.get("output_index").index().unwrap_or_default();
    let role = match kind {
        "output_text.delta" => PartRole::Text,
        "refusal.delta" => PartRole::Refusal,
        "reasoning_text.delta" | "reasoning_summary_text.delta" | "reasoning.delta" => {
            PartRole::Reasoning
        }
        "function_call_arguments.delta" => PartRole::Arguments(position()),
        "output_item.added" | "output_item.done" => {
            return read_item(event.get("item"), position(), kind.ends_with("added"), parts);
        }
        "content_part.added" | "reasoning_summary_part.added" => {
            return read_item(event.get("part"), position(), true, parts);
        }
        _ if kind.ends_with(".delta") || kind.ends_with(".done") => return EventMeaning::Content,
        _ => return EventMeaning::Unlisted,
    };
    parts.add_text(role, event.get("delta"));
    EventMeaning::Content
}

/// Reads an item of the output, or a part of one.
fn read_item<'a>(
    item: Value<'a>,
    position: u64,
    is_new: bool,
    parts: &mut Parts<'a>,
) -> EventMeaning {
    let [kind, id, name, arguments, contents @ ..] =
        item.pick(["type", "call_id", "name", "arguments", "text", "content", "summary"]);
    let kind = kind.text();
    // The endpoint itself runs other tools, or their input is not JSON.
    if kind == "function_call" {
        parts.add_text(PartRole::CallId, id);
        parts.add_text(PartRole::CallName, name);
        parts.add(PartRole::Call(position), arguments);
    }
    let is_empty = PROSE.contains(&&*kind) && contents.iter().all(|content| content.is_blank());
    if is_new && is_empty { EventMeaning::Preamble } else { EventMeaning::Content }
}

fn read_answer<'a>(answer: &JsonEvent<'a>, parts: &mut Parts<'a>) -> EventMeaning {
    let meaning = match &*answer.get("status").text() {
        // A background request is answered at once, with the id of its job.
        "queued" | "in_progress" => {
            parts.mark(PartRole::Output(0));
            EventMeaning::End
        }
        "incomplete" => read_ending("incomplete", ENDING.map(|name| answer.get(name)), parts),
        _ => read_ending("completed", ENDING.map(|name| answer.get(name)), parts),
    };
    if answer.is_api_error() { EventMeaning::Error } else { meaning }
}

fn read_ending<'a>(kind: &str, ending: [Value<'a>; 5], parts: &mut Parts<'a>) -> EventMeaning {
    let [status, details, output, usage, error] = ending;
    parts.add_counts(usage);
    if output.has_items() {
        parts.mark(PartRole::Output(0));
    }
    let (stop, reason) = (PartRole::StopReason(0), details.get("reason"));
    match kind {
        "cancelled" => parts.add(stop, Value(r#""cancelled""#)),
        "failed" | "error" => return EventMeaning::Error,
        _ if !error.is_blank() => return EventMeaning::Error,
        // A server that translates from chat puts a finish reason such as `aborted` in the status.
        _ if Finish::of(&status.text()).is_error() => parts.add(stop, status),
        _ if reason.has_text() => parts.add(stop, reason),
        "incomplete" => parts.add(stop, Value(r#""incomplete""#)),
        // Proxies also send `response.completed` after a reply that has died.
        _ => parts.add(PartRole::FinishLabel, Value(r#""stop""#)),
    }
    EventMeaning::End
}

/// Notes the id in `response.created`, which is among the first events if it comes at all, and the
/// last sequence number. A quote inside a string is escaped, so the search finds only members.
fn note_sent(sent: &mut SentEvents, events: &[u8]) {
    const NUMBER: &[u8] = br#""sequence_number":"#;
    sent.reply_id.get_or_insert_with(|| created_id(events).unwrap_or_default());
    for at in memmem::find_iter(events, NUMBER) {
        let value = events[at + NUMBER.len()..].trim_ascii_start();
        let number = positive_int(value).map_or(0, |(number, _)| number);
        sent.next_number = sent.next_number.max(number + 1);
    }
}

fn created_id(events: &[u8]) -> Option<Box<str>> {
    let mut parser = Parser::new(usize::MAX);
    parser.push(events);
    while parser.advance() == Ok(true) {
        let (name, data) = parser.name_and_data();
        let [kind, response] = Value(data).pick(["type", "response"]);
        if name == "response.created" || kind.text() == "response.created" {
            return Some(response.get("id")).filter(|id| id.has_text()).map(|id| id.0.into());
        }
    }
    None
}

/// The stream helper of OpenAI's client must start with `response.created`, and a decoder drops the
/// events that it has held when a reply fails.
pub(super) fn write_endpoints_error(out: &mut Vec<u8>, data: &str, is_first: bool) {
    let [kind, response] = Value(data).pick(["type", "response"]);
    if is_first {
        let mut response: Object<'_> = parse_loosely(response.0).into_object();
        let no_output = Json::Array(Vec::new());
        response
            .extend(object! { "status": "in_progress", "error": Json::Null, "output": no_output });
        let mut created = Vec::new();
        Json::from(object! { "type": "response.created", "response": response })
            .write(&mut created);
        write_event(out, "response.created", &lossy(&created), None::<&str>);
    }
    let name = if kind.text() == "response.failed" { "response.failed" } else { "error" };
    write_event(out, name, data, None::<&str>);
}

/// Codex reads only `response.failed`, and OpenAI's client raises only at the `error` event. Its
/// stream helper refuses a `response.failed` that follows no `response.created` of the same id.
fn write_failure(out: &mut Vec<u8>, report: &FailureReport<'_>) {
    let (error, mut next) = (report.error, report.sent.next_number);
    let [code, message, param] = Value(error)
        .pick(["code", "message", "param"])
        .map(|value| if value.is_missing() { "null" } else { value.0 });
    let words = format!(r#""code":{code},"message":{message}"#);
    if let Some(reply_id) = report.sent.reply_id.as_ref().filter(|id| !id.is_empty()) {
        let state = format!(r#""status":"failed","output":[],"error":{{{words}}}"#);
        let response = format!(r#"{{"id":{reply_id},"object":"response",{state}}}"#);
        let data = format!(
            r#"{{"type":"response.failed","sequence_number":{next},"response":{response}}}"#
        );
        write_event(out, "response.failed", &data, None::<&str>);
        next += 1;
    }
    let details = format!(r#"{words},"param":{param},"error":{error}"#);
    let data = format!(r#"{{"type":"error","sequence_number":{next},{details}}}"#);
    write_event(out, "error", &data, report.cursor);
}
