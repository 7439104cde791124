//! The decoder for any line: any key order, extra fields, every chunk type.
//!
//! Faults are fixed words. serde_json's own messages quote the input, which may be reply text.

use std::borrow::Cow;

use serde::de::IgnoredAny;

use super::fields::{self, Field, boolean, int, object, string, wtf8};
use crate::chunk::{Chunk, ChunkError, End, Extras, Kind, ToolCall, Usage};

const CHUNK_METHOD: &[u8] = b"extension/provider/stream/chunk";
const END_METHOD: &[u8] = b"extension/provider/stream/end";

type Fault = &'static str;

#[derive(Debug, PartialEq, Eq)]
pub enum Frame {
    Chunk {
        id: String,
        seq: u64,
        chunk: Chunk<'static>,
    },
    End {
        id: String,
        end: End,
    },
    /// A chunk or end that names its stream but is invalid.
    Bad {
        id: String,
        fault: Fault,
    },
    /// Any other JSON-RPC message.
    Rpc,
    Noise,
}

pub fn decode(line: &[u8]) -> Frame {
    if !line.starts_with(b"{") {
        return Frame::Noise;
    }
    let line = lossy(line);
    let ([version, call_id, method, params], well_formed) =
        fields::pick(&line, ["jsonrpc", "id", "method", "params"]);
    let is_rpc = well_formed && wtf8(version).is_some_and(|version| *version == *b"2.0");
    let method = wtf8(method).unwrap_or_default();
    if call_id.is_some() || ![CHUNK_METHOD, END_METHOD].contains(&&*method) {
        return if is_rpc { Frame::Rpc } else { Frame::Noise };
    }

    let params = params.or_else(|| broken_params(&line)).unwrap_or_default();
    let ([id, seq, chunk, last_seq, error, interrupted], _) =
        fields::pick(params, ["streamId", "seq", "chunk", "lastSeq", "error", "interrupted"]);
    let Some(id) = id.and_then(|id| string(Some(id))) else { return Frame::Noise };
    if !is_rpc {
        return Frame::Bad { id, fault: "it is not well-formed JSON-RPC 2.0" };
    }
    if *method == *END_METHOD {
        return match decode_end(last_seq, error, interrupted) {
            Ok(end) => Frame::End { id, end },
            Err(fault) => Frame::Bad { id, fault },
        };
    }
    match (int(seq), decode_chunk(chunk)) {
        (None | Some(0), _) => Frame::Bad { id, fault: "seq is not an integer from 1 to 2^63-1" },
        (Some(seq), Ok(chunk)) => Frame::Chunk { id, seq, chunk },
        (_, Err(fault)) => Frame::Bad { id, fault },
    }
}

pub(super) fn is_json(line: &[u8]) -> bool {
    serde_json::from_str::<IgnoredAny>(&lossy(line)).is_ok()
}

fn lossy(line: &[u8]) -> Cow<'_, str> {
    simdutf8::basic::from_utf8(line).map_or_else(|_| String::from_utf8_lossy(line), Cow::from)
}

/// The start of `params` in a frame whose JSON breaks inside them: the stream id may be intact.
fn broken_params(line: &str) -> Option<&str> {
    line.split_once(r#""params""#)?.1.trim_start().strip_prefix(':')
}

fn decode_end(last_seq: Field, error: Field, interrupted: Field) -> Result<End, Fault> {
    Ok(End {
        last_seq: last_seq
            .and(int(last_seq))
            .ok_or("lastSeq is not an integer from 0 to 2^63-1")?,
        error: string(error).ok_or("the end's error is not a string")?,
        interrupted: boolean(interrupted).ok_or("interrupted is not a boolean")?,
        ..End::default()
    })
}

fn decode_chunk(json: Field<'_>) -> Result<Chunk<'static>, Fault> {
    let json = json.unwrap_or_default();
    let [kind, text, signature, tool_call, arg_chars, usage, error] =
        object(json, ["type", "text", "signature", "toolCall", "argChars", "usage", "error"])
            .ok_or("chunk is not an object")?;
    let kind = string(kind).filter(|kind| !kind.is_empty()).ok_or("the chunk has no type")?;
    let kind = Kind::named(&kind).unwrap_or(Kind::Unknown);
    if kind == Kind::Unknown {
        return Ok(Chunk::from_wtf8(kind, b"", Extras { raw: json.into(), ..Extras::default() }));
    }
    kind.check(usage.is_some(), error.is_some())?;
    let extras = Extras {
        signature: string(signature).ok_or("signature is not a string")?,
        tool_call: optional(tool_call, decode_tool_call, "toolCall is invalid")?,
        arg_chars: int(arg_chars).ok_or("argChars is not an integer from 0 to 2^63-1")?,
        usage: optional(usage, decode_usage, "usage is invalid")?,
        error: optional(error, decode_error, "the chunk's error is invalid")?,
        ..Extras::default()
    };
    Ok(Chunk::from_wtf8(kind, &wtf8(text).ok_or("text is not a string")?, extras))
}

fn optional<T>(json: Field, decode: fn(&str) -> Option<T>, bad: Fault) -> Result<Option<T>, Fault> {
    json.map(|json| decode(json).ok_or(bad)).transpose()
}

fn decode_tool_call(json: &str) -> Option<ToolCall> {
    let [id, name, arguments, thought_signature] =
        object(json, ["id", "name", "arguments", "thought_signature"])?;
    let visible = |text: &String| !crate::is_blank(text);
    Some(ToolCall {
        id: string(id).filter(visible)?,
        name: string(name).filter(visible)?,
        arguments: string(arguments)?,
        thought_signature: string(thought_signature)?,
    })
}

fn decode_usage(json: &str) -> Option<Usage> {
    let names = [
        "promptTokens",
        "completionTokens",
        "totalTokens",
        "cacheHitTokens",
        "cacheMissTokens",
        "reasoningTokens",
        "finishReason",
    ];
    let [prompt, completion, total, cache_hit, cache_miss, reasoning, finish] =
        object(json, names)?;
    Some(Usage {
        prompt_tokens: int(prompt)?,
        completion_tokens: int(completion)?,
        total_tokens: int(total)?,
        cache_hit_tokens: int(cache_hit)?,
        cache_miss_tokens: int(cache_miss)?,
        reasoning_tokens: int(reasoning)?,
        finish_reason: string(finish)?,
    })
}

fn decode_error(json: &str) -> Option<ChunkError> {
    let [code, message] = object(json, ["code", "message"])?;
    Some(ChunkError { code: string(code)?, message: string(message)? })
}
