//! The rules of the two dialects whose events have types: Responses and Messages.

use super::finish::Finish;
use super::loose::Value;
use super::rules::{Meaning, Members};
use super::usage::UsageCounter;

pub(super) fn read_responses_event(
    kind: &str,
    event: &Members<'_>,
    tally: &mut UsageCounter,
) -> Meaning {
    let Some(kind) = kind.strip_prefix("response.") else { return Meaning::Unknown };
    match kind {
        "created" => Meaning::Start,
        "queued" | "in_progress" => Meaning::Quiet,
        "output_item.added" | "content_part.added" | "reasoning_summary_part.added" => {
            read_start(event.block)
        }
        "completed" | "incomplete" | "failed" | "error" | "cancelled" => {
            let response = event.response;
            tally.note_counts(response.get("usage"));
            match kind {
                "cancelled" => Meaning::BadFinish(kind.into()),
                "completed" | "incomplete" if response.get("error").is_blank() => {
                    let reason = response.get("incomplete_details").get("reason").text();
                    let otherwise = if kind == "completed" { "stop" } else { kind };
                    tally.note_finish_reason(if reason.is_empty() { otherwise } else { &reason });
                    unless_failed(response.get("status"), Meaning::End)
                }
                _ => Meaning::Error,
            }
        }
        _ => Meaning::Content,
    }
}

pub(super) fn read_messages_event(
    kind: &str,
    event: &Members<'_>,
    tally: &mut UsageCounter,
) -> Meaning {
    match kind {
        "message_start" => {
            tally.note_counts(event.message.get("usage"));
            Meaning::Start
        }
        "content_block_start" => read_start(event.block),
        "content_block_delta" | "content_block_stop" => Meaning::Content,
        "message_delta" => {
            let reason = event.delta.get("stop_reason");
            tally.note_counts(event.usage);
            tally.note_finish_reason(&reason.text());
            unless_failed(reason, Meaning::Content)
        }
        "message_stop" => Meaning::End,
        "ping" => Meaning::Quiet,
        _ => Meaning::Unknown,
    }
}

pub(super) fn read_answer(answer: &Members<'_>, tally: &mut UsageCounter) -> Meaning {
    tally.note_counts(answer.usage);
    tally.note_finish_reason("stop");
    tally.note_finish_reason(&answer.stop_reason.text());
    tally.note_finish_reason(&answer.incomplete_details.get("reason").text());
    unless_failed(answer.status, unless_failed(answer.stop_reason, Meaning::End))
}

/// A server that translates from chat puts a finish reason such as `aborted` in `word`'s place.
fn unless_failed(word: Value<'_>, meaning: Meaning) -> Meaning {
    let word = word.text();
    if Finish::of(&word).is_error() { Meaning::BadFinish(word.into()) } else { meaning }
}

/// The start of a block of text or of thinking says nothing while it is empty. A tool's does.
fn read_start(block: Value<'_>) -> Meaning {
    let is_prose = matches!(
        &*block.get("type").text(),
        "text"
            | "thinking"
            | "message"
            | "reasoning"
            | "output_text"
            | "reasoning_text"
            | "summary_text"
    );
    let is_empty =
        ["text", "thinking", "content", "summary"].into_iter().all(|key| block.get(key).is_blank());
    if is_prose && is_empty { Meaning::Quiet } else { Meaning::Content }
}
