//! Writes a sidecar's stream frames, each with its LF.
//!
//! Keys are in wire order and empty optional fields are left out, as the Go SDK has them: a Go
//! host refuses nulls and fields that it does not know.

use memchr::memchr;

use super::envelope::{CHUNK_METHOD, END_METHOD};
use crate::json::{write_int, write_string};
use crate::stream::chunk::{End, Extras, Kind, ToolCall, Usage};
use crate::stream::failure::Failure;

/// What every chunk frame of one stream starts with, rendered once.
#[derive(Clone, Debug)]
pub struct ChunkHead(Vec<u8>);

impl ChunkHead {
    /// `stream_id` is WTF-8.
    pub fn new(stream_id: &[u8]) -> Self {
        let mut head = Vec::with_capacity(128);
        begin(&mut head, CHUNK_METHOD, stream_id);
        write(&mut head, r#","seq":"#);
        Self(head)
    }
}

/// Appends a chunk whose `text` is as a [`Chunk`](crate::Chunk) has it, but WTF-8.
/// A sidecar sends no error or unknown chunks.
#[inline]
pub fn chunk(
    out: &mut Vec<u8>,
    head: &ChunkHead,
    seq: u64,
    kind: Kind,
    text: &[u8],
    extras: Option<&Extras>,
) {
    out.extend_from_slice(&head.0);
    write_int(out, seq);
    write(out, r#","chunk":"#);
    chunk_object(out, kind, text, extras);
    write(out, "}}\n");
}

/// Appends the object that stands for a chunk in its frame.
#[inline]
pub fn chunk_object(out: &mut Vec<u8>, kind: Kind, mut text: &[u8], extras: Option<&Extras>) {
    debug_assert!(!matches!(kind, Kind::Error | Kind::Unknown));
    write(out, r#"{"type":""#);
    write(out, kind.name());
    out.push(b'"');
    if kind == Kind::Event
        && let Some(line_feed) = memchr(b'\n', text)
    {
        optional_string(out, r#","name":"#, &text[..line_feed]);
        text = &text[line_feed + 1..];
    }
    optional_string(out, r#","text":"#, text);
    if let Some(extras) = extras {
        write_extras(out, extras);
    }
    out.push(b'}');
}

/// Appends an end. The failure's details are left out unless `with_details`, as a host without
/// seqlane's extensions refuses them.
pub fn end(out: &mut Vec<u8>, stream_id: &[u8], end: &End, with_details: bool) {
    begin(out, END_METHOD, stream_id);
    int(out, r#","lastSeq":"#, end.last_seq);
    if let Some(failure) = &end.failure {
        if failure.is_interruption() {
            optional_string(out, r#","error":"#, &failure.message);
            write(out, r#","interrupted":true"#);
        } else {
            // With no words, the end would read as clean.
            let words = Some(&*failure.message).filter(|words| !words.is_empty());
            string(out, r#","error":"#, words.unwrap_or("failed"));
        }
        if with_details {
            write_details(out, failure);
        }
    }
    write(out, "}}\n");
}

fn write_details(out: &mut Vec<u8>, failure: &Failure) {
    optional_string(out, r#","code":"#, &failure.code);
    optional_string(out, r#","type":"#, &failure.r#type);
    if let Some(status) = failure.status {
        int(out, r#","status":"#, status.into());
    }
    if let Some(delay) = failure.retry_after {
        write(out, &format!(r#","retryAfter":{}"#, delay.as_secs_f64()));
    }
    optional_string(out, r#","param":"#, &failure.param);
    optional_string(out, r#","body":"#, &failure.body);
    if let Some(is_public) = failure.is_public {
        write(out, if is_public { r#","public":true"# } else { r#","public":false"# });
    }
}

fn begin(out: &mut Vec<u8>, method: &str, stream_id: &[u8]) {
    string(out, r#"{"jsonrpc":"2.0","method":"#, method);
    string(out, r#","params":{"streamId":"#, stream_id);
}

fn write_extras(out: &mut Vec<u8>, extras: &Extras) {
    optional_string(out, r#","signature":"#, &extras.signature);
    if let Some(call) = &extras.tool_call {
        write(out, r#","toolCall":"#);
        tool_call(out, call);
    }
    if extras.arg_chars > 0 {
        int(out, r#","argChars":"#, extras.arg_chars);
    }
    if let Some(counts) = &extras.usage {
        write(out, r#","usage":"#);
        usage(out, counts);
    }
}

fn tool_call(out: &mut Vec<u8>, call: &ToolCall) {
    string(out, r#"{"id":"#, &call.id);
    string(out, r#","name":"#, &call.name);
    string(out, r#","arguments":"#, &call.arguments);
    optional_string(out, r#","thought_signature":"#, &call.thought_signature);
    out.push(b'}');
}

fn usage(out: &mut Vec<u8>, usage: &Usage) {
    int(out, r#"{"promptTokens":"#, usage.prompt_tokens);
    int(out, r#","completionTokens":"#, usage.completion_tokens);
    int(out, r#","totalTokens":"#, usage.total_tokens);
    int(out, r#","cacheHitTokens":"#, usage.cache_hit_tokens);
    int(out, r#","cacheMissTokens":"#, usage.cache_miss_tokens);
    int(out, r#","reasoningTokens":"#, usage.reasoning_tokens);
    if usage.cache_write_tokens > 0 {
        int(out, r#","cacheWriteTokens":"#, usage.cache_write_tokens);
    }
    optional_string(out, r#","finishReason":"#, &usage.finish_reason);
    out.push(b'}');
}

#[inline(always)]
fn int(out: &mut Vec<u8>, key: &str, value: u64) {
    write(out, key);
    write_int(out, value);
}

#[inline(always)]
fn string(out: &mut Vec<u8>, key: &str, value: impl AsRef<[u8]>) {
    write(out, key);
    write_string(out, value.as_ref());
}

#[inline(always)]
fn optional_string(out: &mut Vec<u8>, key: &str, value: impl AsRef<[u8]>) {
    if !value.as_ref().is_empty() {
        string(out, key, value);
    }
}

#[inline(always)]
fn write(out: &mut Vec<u8>, json: &str) {
    out.extend_from_slice(json.as_bytes());
}
