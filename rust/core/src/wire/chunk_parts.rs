//! Reads the objects inside a chunk: a tool call, usage or an error.
//!
//! Where a key seems to be mistyped, the reader sets `hint`.

use super::fields::{self, FieldValue};
use super::typos::{self, Hint};
use crate::json::{Malformed, Reader, Scratch, Type};
use crate::stream::chunk::{ChunkError, ToolCall, Usage, is_blank};

const COUNTS: [&str; 7] = [
    "promptTokens",
    "completionTokens",
    "totalTokens",
    "cacheHitTokens",
    "cacheMissTokens",
    "reasoningTokens",
    "cacheWriteTokens",
];

pub(super) fn tool_call(
    reader: &mut Reader<'_>,
    scratch: &mut Scratch,
    hint: &mut Option<Hint>,
) -> Result<FieldValue<ToolCall>, Malformed> {
    if !reader.is_next(Type::Object) {
        return fields::mismatch(reader);
    }
    let [mut id, mut name, mut arguments, mut signature] = [const { FieldValue::Absent }; 4];
    let (start, mut has_unknown_key) = (reader.offset(), false);
    reader.begin_object()?;
    while let Some(key) = reader.next_field(&["id", "name", "arguments"])? {
        match &*key {
            "id" => id = fields::string(reader, scratch)?,
            "name" => name = fields::string(reader, scratch)?,
            "arguments" => arguments = fields::string(reader, scratch)?,
            "thought_signature" => signature = fields::string(reader, scratch)?,
            _ => has_unknown_key |= fields::raw(reader)?.is_some(),
        }
    }
    let stands_in = |field: &FieldValue<String>, names| {
        has_unknown_key && !field.is_present() && typos::has_stand_in(reader.since(start), names)
    };
    if stands_in(&arguments, typos::ARGUMENTS_NAMES) || stands_in(&signature, &["thoughtSignature"])
    {
        hint.get_or_insert(typos::TOOL_CALL_KEYS);
    }
    let checked = || {
        Some(ToolCall {
            id: id.valid().filter(|id| !is_blank(id))?,
            name: name.valid().filter(|name| !is_blank(name))?,
            arguments: arguments.or_default()?,
            thought_signature: signature.or_default()?,
        })
    };
    Ok(checked().into())
}

pub(super) fn usage(
    reader: &mut Reader<'_>,
    scratch: &mut Scratch,
    hint: &mut Option<Hint>,
) -> Result<FieldValue<Usage>, Malformed> {
    if !reader.is_next(Type::Object) {
        return fields::mismatch(reader);
    }
    let (mut counts, mut finish_reason) = ([FieldValue::Absent; 7], FieldValue::Absent);
    let (start, mut has_unknown_key) = (reader.offset(), false);
    reader.begin_object()?;
    while let Some(key) = reader.next_field(&COUNTS)? {
        if let Some(index) = COUNTS.iter().position(|name| *name == key) {
            counts[index] = fields::int(reader)?;
        } else if key == "finishReason" {
            finish_reason = fields::string(reader, scratch)?;
        } else {
            has_unknown_key |= fields::raw(reader)?.is_some();
        }
    }
    let [prompt, completion, total, cache_hit, cache_miss, reasoning, cache_write] = counts;
    let stands_in = |is_present: bool, names| {
        has_unknown_key && !is_present && typos::has_stand_in(reader.since(start), names)
    };
    if counts.iter().zip(COUNTS.chunks(1)).any(|(count, name)| stands_in(count.is_present(), name))
        || stands_in(prompt.is_present(), &["inputTokens", "promptTokenCount"])
        || stands_in(completion.is_present(), &["outputTokens", "candidatesTokenCount"])
        || stands_in(finish_reason.is_present(), &["finishReason", "stopReason"])
    {
        hint.get_or_insert(typos::USAGE_KEYS);
    }
    let checked = || {
        Some(Usage {
            prompt_tokens: prompt.or_default()?,
            completion_tokens: completion.or_default()?,
            total_tokens: total.or_default()?,
            cache_hit_tokens: cache_hit.or_default()?,
            cache_miss_tokens: cache_miss.or_default()?,
            cache_write_tokens: cache_write.or_default()?,
            reasoning_tokens: reasoning.or_default()?,
            finish_reason: finish_reason.or_default()?,
        })
    };
    Ok(checked().into())
}

pub(super) fn error(
    reader: &mut Reader<'_>,
    scratch: &mut Scratch,
) -> Result<FieldValue<ChunkError>, Malformed> {
    if !reader.is_next(Type::Object) {
        return fields::mismatch(reader);
    }
    let (mut code, mut message) = (FieldValue::Absent, FieldValue::Absent);
    reader.begin_object()?;
    while let Some(key) = reader.next_field(&[])? {
        match &*key {
            "code" => code = fields::string(reader, scratch)?,
            "message" => message = fields::string(reader, scratch)?,
            _ => _ = reader.skip()?,
        }
    }
    let both = code.or_default().zip(message.or_default());
    Ok(both.map(|(code, message)| ChunkError { code, message }).into())
}
