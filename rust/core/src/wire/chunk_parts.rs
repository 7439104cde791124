//! The objects inside a chunk.

use super::fields::{self, Field};
use super::hints::{self, Hint};
use crate::chunk::{ChunkError, ToolCall, Usage, is_blank};
use crate::json::{Malformed, Reader, Scratch, Type};

const COUNTS: [&str; 6] = [
    "promptTokens",
    "completionTokens",
    "totalTokens",
    "cacheHitTokens",
    "cacheMissTokens",
    "reasoningTokens",
];

pub(super) fn tool_call(
    reader: &mut Reader<'_>,
    scratch: &mut Scratch,
    hint: &mut Option<Hint>,
) -> Result<Field<ToolCall>, Malformed> {
    if !reader.is_next(Type::Object) {
        return fields::mismatch(reader);
    }
    let [mut id, mut name, mut arguments, mut signature] = [const { Field::Absent }; 4];
    let mut has_other_arguments = false;
    reader.begin_object()?;
    while let Some(key) = reader.next_field(&["id", "name", "arguments"])? {
        match &*key {
            "id" => id = fields::string(reader, scratch)?,
            "name" => name = fields::string(reader, scratch)?,
            "arguments" => arguments = fields::string(reader, scratch)?,
            "thought_signature" => signature = fields::string(reader, scratch)?,
            key => {
                reader.skip()?;
                let names = ["arguments", "args", "input", "parameters", "params", "function"];
                has_other_arguments |= hints::respells(key, &names);
                if hints::respells(key, &["thought_signature"]) {
                    hint.get_or_insert(hints::TOOL_CALL_KEYS);
                }
            }
        }
    }
    if has_other_arguments && !arguments.is_present() {
        hint.get_or_insert(hints::TOOL_CALL_KEYS);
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
) -> Result<Field<Usage>, Malformed> {
    if !reader.is_next(Type::Object) {
        return fields::mismatch(reader);
    }
    let (mut counts, mut finish_reason) = ([Field::Absent; 6], Field::Absent);
    let mut has_other_count = false;
    reader.begin_object()?;
    while let Some(key) = reader.next_field(&COUNTS)? {
        if let Some(index) = COUNTS.iter().position(|name| *name == key) {
            counts[index] = fields::int(reader)?;
        } else if key == "finishReason" {
            finish_reason = fields::string(reader, scratch)?;
        } else {
            reader.skip()?;
            has_other_count |= hints::ends_like(&key, &["tokens", "token", "tokenCount"]);
            if hints::respells(&key, &["finishReason", "stopReason"]) {
                hint.get_or_insert(hints::USAGE_KEYS);
            }
        }
    }
    if has_other_count && !counts.iter().all(Field::is_present) {
        hint.get_or_insert(hints::USAGE_KEYS);
    }
    let [prompt, completion, total, cache_hit, cache_miss, reasoning] = counts;
    let checked = || {
        Some(Usage {
            prompt_tokens: prompt.or_default()?,
            completion_tokens: completion.or_default()?,
            total_tokens: total.or_default()?,
            cache_hit_tokens: cache_hit.or_default()?,
            cache_miss_tokens: cache_miss.or_default()?,
            reasoning_tokens: reasoning.or_default()?,
            finish_reason: finish_reason.or_default()?,
        })
    };
    Ok(checked().into())
}

pub(super) fn error(
    reader: &mut Reader<'_>,
    scratch: &mut Scratch,
) -> Result<Field<ChunkError>, Malformed> {
    if !reader.is_next(Type::Object) {
        return fields::mismatch(reader);
    }
    let (mut code, mut message) = (Field::Absent, Field::Absent);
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
