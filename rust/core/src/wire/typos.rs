//! Detects suspect frames: those that are well-formed, but almost surely have a mistyped name.
//!
//! Passing over such a frame would lose part of a reply in silence, so it ends the stream that it
//! names. But a newer sidecar may add any method, field or chunk type. So a key is suspect only if
//! it has a value, resembles one of ours, and ours is absent. A hint never quotes the frame.

use std::borrow::Cow;

use memchr::memmem;

use crate::json::Reader;
use crate::stream::chunk::Kind;

/// A sentence that tells the sidecar's author what the protocol expects.
pub type Hint = &'static str;

/// A frame that seems to be mistyped, and the stream that it names, if any.
#[derive(Debug, PartialEq, Eq)]
pub struct Suspect<'a> {
    pub hint: Hint,
    pub stream_id: Option<Cow<'a, str>>,
}

pub(super) const NOT_ONE_OBJECT: Hint =
    "a JSON-RPC message must be one valid JSON object, alone on one line";
pub(super) const NO_VERSION: Hint = r#"every message needs "jsonrpc":"2.0""#;
pub(super) const WRONG_METHOD: Hint = "the method of a chunk is extension/provider/stream/chunk, \
    and that of an end is extension/provider/stream/end";
pub(super) const HAS_ID: Hint = r#"a chunk or end is a notification, and must not have an "id""#;
pub(super) const NO_STREAM_ID: Hint = r#"a chunk or end needs the string "streamId" in its params"#;
pub(super) const NO_TEXT: Hint = r#"a text or reasoning chunk carries its text in "text""#;
pub(super) const NO_TOOL_CALL: Hint = r#"a tool call chunk carries its call in "toolCall""#;
pub(super) const WRONG_TYPE: Hint = "the chunk types are text, reasoning, tool_call_start, \
    tool_call_args_delta, tool_call, usage, done and error";
pub(super) const CHUNK_KEYS: Hint =
    "the keys of a chunk are type, text, signature, toolCall, argChars, usage and error";
pub(super) const TOOL_CALL_KEYS: Hint =
    "the keys of a toolCall are id, name, arguments and thought_signature";
pub(super) const USAGE_KEYS: Hint = "the keys of usage are promptTokens, completionTokens, \
    totalTokens, cacheHitTokens, cacheMissTokens, reasoningTokens and finishReason";
pub(super) const END_KEYS: Hint =
    "the keys of an end are streamId, lastSeq, error, interrupted, code, status and retryAfter";

/// A longer word resembles no name in the protocol, and is not compared.
const MAX_WORD_BYTES: usize = 128;

/// What other streaming APIs call our chunk types.
const FOREIGN_TYPES: [&str; 9] = [
    "content",
    "delta",
    "token",
    "text_delta",
    "thinking",
    "thinking_delta",
    "reasoning_delta",
    "tool_call_delta",
    "tool_use",
];

/// What our keys are likely to be called by mistake, besides their own names in another style.
pub(super) const TEXT_NAMES: &[&str] = &[
    "text",
    "content",
    "delta",
    "data",
    "token",
    "value",
    "message",
    "output",
    "thinking",
    "reasoning",
    "reasoningContent",
];
pub(super) const TOOL_CALL_NAMES: &[&str] =
    &["toolCall", "toolCalls", "call", "tool", "function", "name", "arguments"];
pub(super) const ARGUMENTS_NAMES: &[&str] =
    &["arguments", "args", "input", "parameters", "params", "function"];
pub(super) const ERROR_NAMES: &[&str] = &["error", "errors", "err", "errorMessage"];

/// Whether `object`, which lacks one of our fields, has a value under one of its `names`.
#[cold]
pub(super) fn has_stand_in(object: &str, names: &[&str]) -> bool {
    let mut reader = Reader::new(object);
    _ = reader.begin_object();
    while let Ok(Some(key)) = reader.next_field(&[])
        && let Ok(value) = reader.skip()
    {
        let is_empty = matches!(value, "null" | "false" | "0" | r#""""# | "[]" | "{}");
        if !is_empty && respells(&key, names) {
            return true;
        }
    }
    false
}

/// Whether `word` is one of `names`, but for case and punctuation.
fn respells(word: &str, names: &[&str]) -> bool {
    names.iter().any(|name| letters(word).eq(letters(name)))
}

/// Whether `word` ends with one of `names`, but for case and punctuation.
pub(super) fn ends_like(word: &str, names: &[&str]) -> bool {
    names.iter().any(|name| {
        let mut word = letters(word).rev();
        letters(name).rev().all(|letter| word.next() == Some(letter))
    })
}

/// Whether an unknown chunk type was meant as a known one. Real words are a typo away from ours
/// (`next`, `none`), so a typo counts only if the chunk `carries` what that type does.
pub(super) fn resembles_a_type(word: &str, carries: impl Fn(Kind) -> bool) -> bool {
    let mut known =
        Kind::ALL.into_iter().filter(|kind| !matches!(kind, Kind::Event | Kind::Unknown));
    respells(word, &FOREIGN_TYPES)
        || known.any(|kind| {
            respells(word, &[kind.name()]) || carries(kind) && within_one_typo(word, kind.name())
        })
}

/// Whether a method belongs to the streams of something other than a provider.
pub(super) fn is_of_other_streams(method: &str) -> bool {
    let parts = method.strip_prefix("extension/").and_then(|rest| rest.split_once("/stream/"));
    parts.is_some_and(|(owner, _)| !within_one_typo(owner, "provider"))
}

/// Whether a line that is no JSON object holds a message or a part of one: it may be indented over
/// several lines, in a batch, behind other output, or in a language's own notation.
pub(super) fn mentions_jsonrpc(line: &str) -> bool {
    memmem::find_iter(line.as_bytes(), "jsonrpc").any(|at| {
        matches!(line.as_bytes()[at + "jsonrpc".len()..], [b'"' | b'\'' | b'\\' | b':', ..])
    })
}

/// Whether a letter added, dropped, changed or swapped with the next turns `word` into `name`.
fn within_one_typo(word: &str, name: &str) -> bool {
    let word: Vec<u8> = letters(word).collect();
    let name: Vec<u8> = letters(name).collect();
    let same = word.iter().zip(&name).take_while(|(a, b)| a == b).count();
    match (&word[same..], &name[same..]) {
        ([a, b, rest @ ..], [c, d, wanted @ ..]) if (a, b, rest) == (d, c, wanted) => true,
        (word @ [_, rest @ ..], name @ [_, wanted @ ..]) => {
            rest == wanted || rest == name || word == wanted
        }
        (word, name) => word.len() + name.len() <= 1,
    }
}

fn letters(word: &str) -> impl DoubleEndedIterator<Item = u8> {
    let is_separator = |byte: &u8| byte.is_ascii_punctuation() || byte.is_ascii_whitespace();
    let word = if word.len() <= MAX_WORD_BYTES { word } else { "" };
    word.as_bytes().iter().filter(move |byte| !is_separator(byte)).map(u8::to_ascii_lowercase)
}
