//! The frames around the streams: requests, notifications and answers.

use std::borrow::Cow;

use super::Envelope;
use crate::json::{self, Malformed, Number, Reader, Scratch, Type, write_int, write_string};
use crate::stream::failure::{Failure, MAX_ERROR_CHARS, cut};

pub const INITIALIZE: &str = "extension/initialize";
pub const INITIALIZED: &str = "extension/initialized";
pub const SHUTDOWN: &str = "extension/shutdown";
pub const OPEN: &str = "extension/provider/stream/open";
pub const CANCEL: &str = "extension/provider/stream/cancel";
pub const CATALOG: &str = "extension/provider/catalog";
pub const PING: &str = "$/ping";
pub const CREDIT: &str = "seqlane/credit";
pub const LEAVING: &str = "seqlane/leaving";

const BUSY_CODE: &str = "-32099";
const MAX_REASON_BYTES: usize = 40;
const RETRYABLE_REASONS: [&str; 8] = [
    "cleanup_failed",
    "content_ref_expired",
    "intercept_timeout",
    "internal",
    "provider_failed",
    "provider_interrupted",
    "shutdown_timeout",
    "stream_gap",
];

/// Appends a request, or with no `id` a notification. `params` is JSON text.
pub fn write_call(out: &mut Vec<u8>, id: Option<u64>, method: &str, params: &[u8]) {
    out.extend(br#"{"jsonrpc":"2.0","#);
    if let Some(id) = id {
        out.extend(br#""id":"#);
        write_int(out, id);
        out.push(b',');
    }
    out.extend(br#""method":"#);
    write_string(out, method.as_bytes());
    out.extend(br#","params":"#.iter().chain(params).chain(b"}\n"));
}

/// The params of a cancel, or with a `limit` those of a grant.
pub fn stream_params(stream_id: &str, limit: Option<u64>) -> Vec<u8> {
    let mut params = br#"{"streamId":"#.to_vec();
    write_string(&mut params, stream_id.as_bytes());
    if let Some(limit) = limit {
        params.extend(br#","limit":"#);
        write_int(&mut params, limit);
    }
    params.push(b'}');
    params
}

/// Appends the answer to a request. `id` and `result` are JSON text.
pub fn write_result(out: &mut Vec<u8>, id: &[u8], result: &[u8]) {
    for part in [br#"{"jsonrpc":"2.0","id":"#, id, br#","result":"#, result, b"}\n"] {
        out.extend_from_slice(part);
    }
}

/// Appends the answer that refuses a request. `id` is JSON text, and `message` is WTF-8.
pub fn write_refusal(out: &mut Vec<u8>, id: &[u8], reason: &str, message: &[u8]) {
    let code = match reason {
        "protocol_error" => -32600,
        "unknown_method" => -32601,
        "invalid_params" => -32602,
        "internal" => -32603,
        _ => -32000,
    };
    out.extend(br#"{"jsonrpc":"2.0","id":"#.iter().chain(id).chain(br#","error":{"code":"#));
    write_int(out, code);
    out.extend(br#","message":"#);
    write_string(out, message);
    out.extend(br#","data":{"reason":"#);
    write_string(out, reason.as_bytes());
    out.extend(format!(",\"retryable\":{}}}}}}}\n", RETRYABLE_REASONS.contains(&reason)).bytes());
}

/// What a peer has answered.
#[derive(Debug, PartialEq, Eq)]
pub enum Answer<'a> {
    /// The text of a JSON object.
    Result(&'a [u8]),
    /// The peer has too many requests, and asks for this one again.
    Busy,
    Failed(Failure),
}

impl<'a> Answer<'a> {
    pub fn read(envelope: &Envelope<'a>, method: &str) -> Self {
        if let Some(Ok(error)) = envelope.error.map(ErrorObject::read) {
            if error.code.as_deref() == Some(BUSY_CODE) {
                return Self::Busy;
            }
            let reason = error.reason();
            let label = reason.or(error.code.as_deref()).unwrap_or("no code");
            let fault = format!("refused {method} ({label}): {}", error.message);
            return Self::Failed(Failure::new(reason.unwrap_or_default().to_owned(), fault));
        }
        match envelope.result {
            Some(result @ [b'{', ..]) => Self::Result(result),
            _ => Self::Failed(Failure::new(
                "protocol_error",
                format!("answered {method} with neither a result nor an error"),
            )),
        }
    }
}

/// The boolean member `name` of a result.
pub fn flag(result: &[u8], name: &str) -> Option<bool> {
    json::Value(&json::lossy(result)).get(name).0.parse().ok()
}

/// All that is kept of an answer's `error`, however much it is padded.
#[derive(Default)]
struct ErrorObject {
    code: Option<String>,
    message: String,
    reason: Option<String>,
    retryable: Option<bool>,
}

impl ErrorObject {
    fn read(error: &[u8]) -> Result<Self, Malformed> {
        let (text, mut refusal) = (json::lossy(error), Self::default());
        let reader = &mut Reader::new(&text);
        reader.begin_object()?;
        while let Some(key) = reader.next_field(&[])? {
            match (&*key, reader.peek()?) {
                ("code", Type::Number) => {
                    let (Number::Int(code) | Number::Float(code)) = reader.number()?;
                    refusal.code = Some(cut(code, MAX_REASON_BYTES));
                }
                ("code", Type::String) => refusal.code = Some(bounded(reader)?),
                ("message", Type::String) => refusal.message = bounded(reader)?,
                ("data", Type::Object) => refusal.read_data(reader)?,
                _ => _ = reader.skip()?,
            }
        }
        Ok(refusal)
    }

    fn read_data(&mut self, reader: &mut Reader<'_>) -> Result<(), Malformed> {
        reader.begin_object()?;
        while let Some(key) = reader.next_field(&[])? {
            match (&*key, reader.peek()?) {
                ("reason", Type::String) => self.reason = Some(bounded(reader)?),
                ("retryable", Type::Bool) => self.retryable = Some(reader.bool()?),
                _ => _ = reader.skip()?,
            }
        }
        Ok(())
    }

    /// A reason counts only if it is a plain word, and `retryable` is the one that goes with it.
    fn reason(&self) -> Option<&str> {
        self.reason.as_deref().filter(|reason| {
            (1..=MAX_REASON_BYTES).contains(&reason.len())
                && reason.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'_'))
                && self.retryable == Some(RETRYABLE_REASONS.contains(reason))
        })
    }
}

fn bounded(reader: &mut Reader<'_>) -> Result<String, Malformed> {
    let text: Cow<'_, str> = reader.text(&mut Scratch::default())?;
    Ok(cut(&text, MAX_ERROR_CHARS))
}
