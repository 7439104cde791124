//! The objects inside a chunk. Each reader gives `None` for an object that is JSON but invalid.

use super::fields::{self, Field};
use super::hints::{self, Hint};
use crate::chunk::{ChunkError, ToolCall, Usage, is_blank};
use crate::json::{Malformed, Reader, Scratch};

pub(super) fn tool_call(
    reader: &mut Reader<'_>,
    scratch: &mut Scratch,
    hint: &mut Option<Hint>,
) -> Result<Option<ToolCall>, Malformed> {
    let [mut id, mut name, mut arguments, mut signature] = [const { Field::Absent }; 4];
    let mut has_other_arguments = false;
    reader.begin_object()?;
    while let Some(key) = reader.next_key()? {
        match &*key {
            b"id" => id = fields::string(reader, scratch)?,
            b"name" => name = fields::string(reader, scratch)?,
            b"arguments" => arguments = fields::string(reader, scratch)?,
            b"thought_signature" => signature = fields::string(reader, scratch)?,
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
    Ok(checked())
}

pub(super) fn usage(
    reader: &mut Reader<'_>,
    scratch: &mut Scratch,
    hint: &mut Option<Hint>,
) -> Result<Option<Usage>, Malformed> {
    let (mut counts, mut finish_reason) = ([Field::Absent; 6], Field::Absent);
    let mut has_other_count = false;
    reader.begin_object()?;
    while let Some(key) = reader.next_key()? {
        let count = match &*key {
            b"promptTokens" => &mut counts[0],
            b"completionTokens" => &mut counts[1],
            b"totalTokens" => &mut counts[2],
            b"cacheHitTokens" => &mut counts[3],
            b"cacheMissTokens" => &mut counts[4],
            b"reasoningTokens" => &mut counts[5],
            b"finishReason" => {
                finish_reason = fields::string(reader, scratch)?;
                continue;
            }
            key => {
                reader.skip()?;
                has_other_count |= hints::ends_like(key, &["tokens", "token", "tokenCount"]);
                if hints::respells(key, &["finishReason", "stopReason"]) {
                    hint.get_or_insert(hints::USAGE_KEYS);
                }
                continue;
            }
        };
        *count = fields::int(reader)?;
    }
    if has_other_count && !counts.iter().all(Field::is_present) {
        hint.get_or_insert(hints::USAGE_KEYS);
    }
    let checked = || {
        Some(Usage {
            prompt_tokens: counts[0].or_default()?,
            completion_tokens: counts[1].or_default()?,
            total_tokens: counts[2].or_default()?,
            cache_hit_tokens: counts[3].or_default()?,
            cache_miss_tokens: counts[4].or_default()?,
            reasoning_tokens: counts[5].or_default()?,
            finish_reason: finish_reason.or_default()?,
        })
    };
    Ok(checked())
}

pub(super) fn error(
    reader: &mut Reader<'_>,
    scratch: &mut Scratch,
) -> Result<Option<ChunkError>, Malformed> {
    let (mut code, mut message) = (Field::Absent, Field::Absent);
    reader.begin_object()?;
    while let Some(key) = reader.next_key()? {
        match &*key {
            b"code" => code = fields::string(reader, scratch)?,
            b"message" => message = fields::string(reader, scratch)?,
            _ => _ = reader.skip()?,
        }
    }
    let both = code.or_default().zip(message.or_default());
    Ok(both.map(|(code, message)| ChunkError { code, message }))
}
