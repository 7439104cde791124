//! What an answer has whether it is streamed or not, and what an `event` chunk passes on to it.

use crate::Usage;
use crate::http::{Finish, parse_loosely};
use crate::json::{Json, Object, object};

/// The `object` of a streamed answer's events, and the name of the chunks that pass one on.
pub(super) const EVENT_TYPE: &str = "chat.completion.chunk";

/// What names an answer.
pub struct AnswerHead<'a> {
    pub id: &'a str,
    /// Seconds since 1970.
    pub created: u64,
    /// It is WTF-8.
    pub model: &'a [u8],
}

impl<'a> AnswerHead<'a> {
    /// The members that an answer, or each of its events, begins with.
    pub(super) fn members<V>(&self, kind: &'a str) -> Object<'a, V> {
        let model = Json::String(self.model.into());
        object! { "id": self.id, "object": kind, "created": self.created, "model": model }
    }
}

/// What an `event` chunk has for an answer. One of another dialect has nothing.
pub(super) struct PassedOn<'a, V> {
    /// The members beside the choices.
    pub members: Object<'a, V>,
    pub choices: Vec<Object<'a, V>>,
}

impl<'a, V> PassedOn<'a, V> {
    pub fn read(data: &'a str) -> Self {
        let event = Some(parse_loosely(data).into_object()).filter(|event| event.has("choices"));
        let mut members = event.unwrap_or_default();
        let choices = members.remove("choices").into_objects().collect();
        members.retain(|name, _| !matches!(name, b"id" | b"object" | b"model"));
        Self { members, choices }
    }
}

/// What tells the pieces of one custom tool's call from those of another.
pub(super) fn call_key<V>(call: &Object<'_, V>) -> Vec<u8> {
    match call.get(if call.has("index") { "index" } else { "id" }) {
        Json::Count(index) => index.to_string().into(),
        Json::Verbatim(number) => number.as_bytes().into(),
        other => other.text().into(),
    }
}

/// The reason as one of OpenAI's four words. Clients run tools only on `tool_calls`.
pub(super) fn finish_word(reason: &str, has_calls: bool) -> &'static str {
    match Finish::of(reason) {
        cut if cut.is_cut() => cut.name(),
        _ if has_calls => "tool_calls",
        _ => "stop",
    }
}

/// The `usage` object, with the endpoint's own members first, or `None` if no count came.
pub(super) fn usage_object<'a, V>(
    usage: Option<&Usage>,
    mut written: Object<'a, V>,
) -> Option<Object<'a, V>> {
    let is_only_ours = written.is_empty();
    let has_totals =
        |usage: &&Usage| usage.prompt_tokens | usage.completion_tokens | usage.total_tokens != 0;
    let Some(usage) = usage.filter(has_totals) else { return (!is_only_ours).then_some(written) };
    written.set("prompt_tokens", usage.prompt_tokens);
    written.set("completion_tokens", usage.completion_tokens);
    written.set("total_tokens", usage.total_tokens);
    for (details, name, count) in [
        ("prompt_tokens_details", "cached_tokens", usage.cache_hit_tokens),
        ("completion_tokens_details", "reasoning_tokens", usage.reasoning_tokens),
    ] {
        if count > 0 || is_only_ours {
            written.entry(details.as_bytes()).set(name, count);
        }
    }
    Some(written)
}
