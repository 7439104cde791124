//! The decoder for any line, in one pass: any key order, unknown fields, every chunk type.
//!
//! The last of repeated keys wins, null means absent, and a broken frame still names its stream if
//! its JSON is intact that far.

use std::borrow::Cow;

use super::envelope::{CHUNK_METHOD, END_METHOD, Envelope, EnvelopeFields};
use super::fields::{Buffers, Fault, Field};
use super::hints::{self, Hint};
use super::params::Params;
use crate::chunk::{Chunk, End};
use crate::json::Reader;

const NOT_JSON_RPC: Fault = "it is not well-formed JSON-RPC 2.0";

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
        fault: Fault,
    },
    /// Any other JSON-RPC message.
    Rpc(Envelope<'a>),
    Noise,
}

/// Decodes a line, and gives a hint if it was probably meant as something else.
#[inline]
pub fn decode<'a>(line: &'a str, buffers: &'a mut Buffers) -> (Frame<'a>, Option<Hint>) {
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
    let Field::Valid(id) = params.stream_id.take() else {
        return (Frame::Noise, Some(hints::NO_STREAM_ID));
    };
    if !message.is_version_2 {
        return (Frame::Bad { id, fault: NOT_JSON_RPC }, Some(hints::NO_VERSION));
    }
    if is_chunk {
        let hint = params.chunk_hint();
        match params.take_chunk(&buffers.text) {
            Ok((seq, chunk)) => (Frame::Chunk { id, seq, chunk }, hint),
            Err(fault) => (Frame::Bad { id, fault }, hint),
        }
    } else {
        match params.take_end() {
            Ok(end) => (Frame::End { id, end }, params.end_hint()),
            Err(fault) => (Frame::Bad { id, fault }, params.end_hint()),
        }
    }
}

/// A chunk or end whose JSON is malformed.
#[cold]
fn broken_frame<'a>(
    line: &'a str,
    params: &mut Params<'a>,
    buffers: &mut Buffers,
) -> (Frame<'a>, Option<Hint>) {
    // The fault may come before the params, and leave them intact.
    let id = params.stream_id.take().valid().or_else(|| {
        let json = line.split_once(r#""params""#)?.1.trim_start().strip_prefix(':')?;
        read_params(json, buffers).stream_id.valid()
    });
    match id {
        Some(id) => (Frame::Bad { id, fault: NOT_JSON_RPC }, None),
        None => (Frame::Noise, Some(hints::NOT_ONE_OBJECT)),
    }
}

#[inline(never)]
fn not_a_frame<'a>(
    line: &str,
    message: &mut EnvelopeFields<'a>,
    is_object: bool,
    buffers: &mut Buffers,
) -> (Frame<'a>, Option<Hint>) {
    if !is_object {
        return (Frame::Noise, hints::mentions_jsonrpc(line).then_some(hints::NOT_ONE_OBJECT));
    }
    let hint = method_hint(message);
    if message.is_version_2 {
        return (Frame::Rpc(message.take_envelope()), hint);
    }
    // Params may also have been sent with no envelope around them.
    let lacks_version = message.looks_like_rpc() || read_params(line, buffers).look_like_a_frame();
    (Frame::Noise, hint.or(lacks_version.then_some(hints::NO_VERSION)))
}

/// The hint for a message that resembles a chunk or end without being one.
fn method_hint(message: &EnvelopeFields<'_>) -> Option<Hint> {
    let (method, params) = (message.method(), &message.params);
    if method == CHUNK_METHOD || method == END_METHOD {
        return Some(hints::HAS_ID);
    }
    let resembles = params.look_like_a_frame()
        || hints::ends_like(method, &["stream/chunk", "stream/end"])
        || params.stream_id.is_present() && hints::ends_like(method, &["chunk"]);
    resembles.then_some(hints::WRONG_METHOD)
}

/// The fields that `json` has, up to its first fault.
#[cold]
fn read_params<'a>(json: &'a str, buffers: &mut Buffers) -> Params<'a> {
    let mut params = Params::default();
    _ = params.read(&mut Reader::new(json), buffers);
    params
}
