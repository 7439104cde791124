//! The encoder against the decoders and serde_json.

use std::time::Duration;

use seqlane_core::wire::Buffers;
use seqlane_core::wire::encode::{self, ChunkHead};
use seqlane_core::wire::general::{self, Frame};
use seqlane_core::{Chunk, End, Extras, Failure, Kind, MAX_INT, ToolCall, Usage, is_blank};
use serde_json::{Value, json};

use super::json::as_wtf8;
use super::wire::tuned_agrees_or_declines;

/// Makes a chunk and an end from `data`. Each must decode as itself, and be exactly the JSON that
/// the protocol asks for, whatever its strings hold.
pub fn frames_round_trip(data: &[u8]) {
    let Some((&[kind, shape], data)) = data.split_first_chunk() else { return };
    let mut source = Source { data, shape };
    let (id, seq) = (source.name(), source.int().max(1));
    let kind = Kind::ALL[usize::from(kind) % Kind::Error as usize];
    let mut extras = source.extras();
    if kind == Kind::Usage {
        extras.usage.get_or_insert_default();
    }
    let end = source.end();
    chunk_round_trips(&id, seq, kind, &as_wtf8(data), &extras);
    chunk_round_trips(&id, seq, kind, String::from_utf8_lossy(data).as_bytes(), &extras);
    end_round_trips(&id, end);
}

fn chunk_round_trips(id: &str, seq: u64, kind: Kind, text: &[u8], extras: &Extras) {
    let mut out = Vec::new();
    let has_extras = *extras != Extras::default();
    let head = ChunkHead::new(id.as_bytes());
    encode::chunk(&mut out, &head, seq, kind, text, has_extras.then_some(extras));
    let (line, chunk) = (one_line(&out), Chunk::from_wtf8(kind, text, extras.clone()));
    let expected = Frame::Chunk { id: id.into(), seq, chunk };
    assert_eq!(general::decode(line, &mut Buffers::default()).0, expected);

    let is_tuned = tuned_agrees_or_declines(&out);
    let Ok(text) = str::from_utf8(text) else { return };
    let is_usual = id.bytes().all(|byte| byte.is_ascii_alphanumeric()) && seq < 10_u64.pow(18);
    if is_usual && kind.has_running_text() && !has_extras && !text.is_empty() {
        assert!(is_tuned);
    }

    let tool_call = extras.tool_call.as_ref().map(|call| {
        let required = json!({"id": call.id, "name": call.name, "arguments": call.arguments});
        with(required, json!({"thought_signature": call.thought_signature}))
    });
    let usage = extras.usage.as_ref().map(|usage| {
        let required = json!({
            "promptTokens": usage.prompt_tokens,
            "completionTokens": usage.completion_tokens,
            "totalTokens": usage.total_tokens,
            "cacheHitTokens": usage.cache_hit_tokens,
            "cacheMissTokens": usage.cache_miss_tokens,
            "reasoningTokens": usage.reasoning_tokens,
        });
        with(required, json!({"finishReason": usage.finish_reason}))
    });
    let optional = json!({
        "text": text,
        "signature": extras.signature,
        "toolCall": tool_call,
        "argChars": extras.arg_chars,
        "usage": usage,
    });
    let chunk = with(json!({"type": kind.name()}), optional);
    assert_frame(line, "chunk", json!({"streamId": id, "seq": seq, "chunk": chunk}));
}

fn end_round_trips(id: &str, end: End) {
    let mut out = Vec::new();
    encode::end(&mut out, id.as_bytes(), &end, true);
    let failure = end.failure.clone().unwrap_or_default();
    let optional = json!({
        "error": failure.message,
        "interrupted": failure.is_interruption(),
        "code": failure.code,
        "type": failure.r#type,
        "status": failure.status,
        "param": failure.param,
        "body": failure.body,
    });
    let mut params = with(json!({"streamId": id, "lastSeq": end.last_seq}), optional);
    if let Some(delay) = failure.retry_after {
        params["retryAfter"] = delay.as_secs_f64().to_string().parse().unwrap();
    }
    if let Some(is_public) = failure.is_public {
        params["public"] = is_public.into();
    }
    assert_frame(one_line(&out), "end", params);
    let expected = (Frame::End { id: id.into(), end }, None);
    assert_eq!(general::decode(one_line(&out), &mut Buffers::default()), expected);
}

fn one_line(frame: &[u8]) -> &str {
    let line = str::from_utf8(frame).unwrap().strip_suffix('\n').unwrap();
    assert!(!line.contains('\n'));
    line
}

fn assert_frame(line: &str, method: &str, params: Value) {
    let method = format!("extension/provider/stream/{method}");
    let expected = json!({"jsonrpc": "2.0", "method": method, "params": params});
    assert_eq!(line.parse::<Value>().unwrap(), expected);
}

/// `object` with those of the `optional` fields that are not empty.
fn with(mut object: Value, optional: Value) -> Value {
    for (key, value) in optional.as_object().unwrap() {
        if ![json!(null), json!(""), json!(0), json!(false)].contains(value) {
            object[key] = value.clone();
        }
    }
    object
}

/// Cuts values from bytes. Each bit of `shape` says whether one optional field is there.
struct Source<'a> {
    data: &'a [u8],
    shape: u8,
}

impl Source<'_> {
    fn extras(&mut self) -> Extras {
        Extras {
            signature: self.optional(Self::string).unwrap_or_default(),
            tool_call: self.optional(|source| ToolCall {
                id: source.name(),
                name: source.name(),
                arguments: source.string(),
                thought_signature: source.string(),
            }),
            arg_chars: self.optional(Self::int).unwrap_or_default(),
            usage: self.optional(|source| Usage {
                prompt_tokens: source.int(),
                completion_tokens: source.int(),
                total_tokens: source.int(),
                cache_hit_tokens: source.int(),
                cache_miss_tokens: source.int(),
                cache_write_tokens: 0,
                reasoning_tokens: source.int(),
                finish_reason: source.string(),
            }),
            ..Extras::default()
        }
    }

    fn end(&mut self) -> End {
        let (is_interruption, message) = (self.optional(|_| ()).is_some(), self.string());
        let has_failed = is_interruption || !message.is_empty();
        let [code, r#type, param, body] =
            [(); 4].map(|()| self.optional(Self::string).unwrap_or_default());
        let failure = Failure {
            code,
            r#type,
            status: self.optional(|source| 100 + (source.int() % 500) as u16),
            retry_after: self.optional(|source| Duration::from_micros(source.int() % (1 << 36))),
            param,
            body,
            is_public: self.optional(|source| source.int() % 2 == 0),
            ..Failure::of_provider(is_interruption, message)
        };
        End { last_seq: self.int(), failure: has_failed.then(|| failure.into()) }
    }

    fn optional<T>(&mut self, make: impl FnOnce(&mut Self) -> T) -> Option<T> {
        self.shape = self.shape.rotate_left(1);
        (self.shape & 1 == 1).then(|| make(self))
    }

    fn name(&mut self) -> String {
        Some(self.string()).filter(|name| !is_blank(name)).unwrap_or_else(|| "a".into())
    }

    fn string(&mut self) -> String {
        String::from_utf8_lossy(self.bytes(40)).into()
    }

    fn int(&mut self) -> u64 {
        self.bytes(8).iter().fold(0, |value, byte| value << 8 | u64::from(*byte)) & MAX_INT
    }

    fn bytes(&mut self, most: u8) -> &[u8] {
        let len = self.data.split_off_first().map_or(0, |len| usize::from(len % (most + 1)));
        self.data.split_off(..len).unwrap_or_default()
    }
}
