//! Decodes any line in one pass, whatever its key order, unknown fields or chunk type.
//!
//! The last of repeated keys wins, null means absent, and a broken frame still names its stream if
//! its JSON is intact that far.

use std::borrow::Cow;

use super::envelope::{CHUNK_METHOD, END_METHOD, Envelope, EnvelopeFields};
use super::fields::{Buffers, FieldValue, FrameFault};
use super::params::FrameParams;
use super::typos::{self, Hint, Suspect};
use crate::json::Reader;
use crate::stream::chunk::{Chunk, End};

const NOT_JSON_RPC: FrameFault = "it is not well-formed JSON-RPC 2.0";

/// What one line from a sidecar holds.
#[derive(Debug, PartialEq, Eq)]
pub enum Frame<'a> {
    Chunk {
        id: Cow<'a, str>,
        seq: u64,
        chunk: Chunk<'a>,
    },
    End {
        id: Cow<'a, str>,
        end: End,
    },
    /// A chunk or end that names its stream but is invalid.
    Bad {
        id: Cow<'a, str>,
        fault: FrameFault,
    },
    /// Any other JSON-RPC message.
    Rpc(Envelope<'a>),
    /// Anything else, such as a stray `print`.
    Noise,
}

/// Decodes a line. The second result is set if the line looks like a mistyped frame.
#[inline]
pub fn decode<'a>(line: &'a str, buffers: &'a mut Buffers) -> (Frame<'a>, Option<Suspect<'a>>) {
    let mut message = EnvelopeFields::default();
    let is_object = message.read(line, buffers).is_ok();
    let is_chunk = message.method() == CHUNK_METHOD;
    if message.has_id() || !is_chunk && message.method() != END_METHOD {
        return not_a_frame(line, &mut message, is_object, buffers);
    }
    if !is_object {
        return broken_frame(line, &mut message.params, buffers);
    }

    let params = &mut message.params;
    let FieldValue::Valid(id) = params.stream_id.take() else {
        return (Frame::Noise, nameless(typos::NO_STREAM_ID));
    };
    let hint = match (message.is_version_2, is_chunk) {
        (false, _) => Some(typos::NO_VERSION),
        (true, true) => params.chunk_hint(),
        (true, false) => params.end_hint(),
    };
    let suspect = hint.map(|hint| Suspect { hint, stream_id: Some(id.clone()) });
    let frame = if !message.is_version_2 {
        Frame::Bad { id, fault: NOT_JSON_RPC }
    } else if is_chunk {
        match params.take_chunk(&buffers.text) {
            Ok((seq, chunk)) => Frame::Chunk { id, seq, chunk },
            Err(fault) => Frame::Bad { id, fault },
        }
    } else {
        match params.take_end() {
            Ok(end) => Frame::End { id, end },
            Err(fault) => Frame::Bad { id, fault },
        }
    };
    (frame, suspect)
}

/// A suspect line that names no stream.
fn nameless(hint: Hint) -> Option<Suspect<'static>> {
    Some(Suspect { hint, stream_id: None })
}

/// Decodes a chunk or end whose JSON is malformed, as far as its stream's id.
#[cold]
fn broken_frame<'a>(
    line: &'a str,
    params: &mut FrameParams<'a>,
    buffers: &mut Buffers,
) -> (Frame<'a>, Option<Suspect<'a>>) {
    // The fault may come before the params, and leave them intact.
    let id = params.stream_id.take().valid().or_else(|| {
        let json = line.split_once(r#""params""#)?.1.trim_start().strip_prefix(':')?;
        read_params(json, buffers).stream_id.valid()
    });
    match id {
        Some(id) => (Frame::Bad { id, fault: NOT_JSON_RPC }, None),
        None => (Frame::Noise, nameless(typos::NOT_ONE_OBJECT)),
    }
}

/// Decodes a line that is neither a chunk nor an end.
#[inline(never)]
fn not_a_frame<'a>(
    line: &'a str,
    message: &mut EnvelopeFields<'a>,
    is_object: bool,
    buffers: &mut Buffers,
) -> (Frame<'a>, Option<Suspect<'a>>) {
    if !is_object {
        let suspect = nameless(typos::NOT_ONE_OBJECT).filter(|_| typos::mentions_jsonrpc(line));
        return (Frame::Noise, suspect);
    }
    let suspect = method_hint(message)
        .map(|hint| Suspect { hint, stream_id: message.params.stream_id.take().valid() });
    if message.is_version_2 {
        return (Frame::Rpc(message.take_envelope()), suspect);
    }
    if suspect.is_some() || message.looks_like_rpc() {
        return (Frame::Noise, suspect.or(nameless(typos::NO_VERSION)));
    }
    // Params may also have been sent with no envelope around them.
    let bare = Some(read_params(line, buffers)).filter(FrameParams::are_only_a_frame);
    let hint = typos::NO_VERSION;
    (Frame::Noise, bare.map(|params| Suspect { hint, stream_id: params.stream_id.valid() }))
}

/// The hint for a message that resembles a chunk or end without being one.
fn method_hint(message: &EnvelopeFields<'_>) -> Option<Hint> {
    let (method, params) = (message.method(), &message.params);
    if method == CHUNK_METHOD || method == END_METHOD {
        return Some(typos::HAS_ID);
    }
    let last_words = ["chunk", "chunks", "delta", "end", "done", "finish", "complete"];
    let resembles = typos::ends_like(method, &["stream/chunk", "stream/end"])
        || params.look_like_a_frame()
            && (method.is_empty() || typos::ends_like(method, &last_words));
    (resembles && !typos::is_of_other_streams(method)).then_some(typos::WRONG_METHOD)
}

/// Reads `json` as a frame's params, up to its first syntax error.
#[cold]
fn read_params<'a>(json: &'a str, buffers: &mut Buffers) -> FrameParams<'a> {
    let mut params = FrameParams::default();
    _ = params.read(&mut Reader::new(json), buffers);
    params
}
