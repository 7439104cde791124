//! Writes a whole reply as the body of an answer that is not streamed.

use std::borrow::Cow;
use std::mem;

use base64::Engine;
use base64::alphabet::STANDARD;
use base64::engine::general_purpose::{GeneralPurpose, PAD};

use super::answer::{AnswerHead, PassedOn, call_key, finish_word, usage_object};
use super::fields::{Reply, content_parts};
use super::reasoning::{add_detail, signed_detail, unpack};
use crate::json::{Json, Object, View, is_among};

/// Each delta repeats the strings with these names. Any other string continues from delta to delta.
const LABELS: [&str; 4] = ["id", "type", "name", "format"];

const BASE64: GeneralPurpose =
    GeneralPurpose::new(&STANDARD, PAD.with_decode_allow_trailing_bits(true));

/// The body for `reply`, with all that its `event` chunks pass on.
pub fn completion<'a, V: View>(reply: &Reply<'a, V>, head: &AnswerHead<'a>) -> Json<'a, V> {
    let (mut body, mut choices) = (head.members("chat.completion"), Vec::new());
    for event in reply.events.iter().map(|data| PassedOn::read(data)) {
        body.extend(event.members);
        choices.extend(event.choices);
    }
    let deltas = choices.iter_mut().map(|choice| choice.remove("delta").into_object());
    let message = message(reply, deltas);
    let reason = finish_word(reply.finish_reason, message.has("tool_calls"));
    let choice = merge_objects(choices, Strings::Repeat);
    let choice = choice.with("index", 0).with("message", message).with("finish_reason", reason);
    body.set("choices", vec![choice]);
    let usage = usage_object(reply.usage.as_ref(), body.remove("usage").into_object());
    body.set_some("usage", usage);
    body.into()
}

fn message<'a, V: View>(
    reply: &Reply<'a, V>,
    deltas: impl Iterator<Item = Object<'a, V>>,
) -> Object<'a, V> {
    let (mut details, mut custom_calls) = (Vec::new(), Object::default());
    let untyped = deltas.map(|mut delta| {
        for detail in delta.remove("reasoning_details").into_objects() {
            add_detail(&mut details, detail);
        }
        for mut piece in delta.remove("tool_calls").into_objects() {
            let key = call_key(&piece);
            piece.remove("index");
            custom_calls.entry(key).push(piece);
        }
        delta
    });
    let mut message = merge_objects(untyped, Strings::Continue).with("role", "assistant");

    let calls = reply.tool_calls.iter().map(|call| call.to_object(&call.thought_signature));
    let custom_calls = (custom_calls.into_iter())
        .map(|(_, pieces)| merge_objects(pieces.into_objects(), Strings::Continue));
    let calls = Vec::from_iter(calls.chain(custom_calls));

    let content = match (message.take("content"), Json::if_truthy(&reply.text)) {
        (Json::Array(parts), _) => {
            content_parts(&reply.text, &[]).into_iter().chain(parts).collect()
        }
        (_, Some(text)) => text,
        (other, None) if other.is_truthy() => other,
        _ if !calls.is_empty() || message.has("refusal") => Json::Null,
        _ => "".into(),
    };
    message.set("content", content);
    message.set_some("reasoning_content", Json::if_truthy(&reply.reasoning));
    match details.is_empty() {
        true => message.set_some("reasoning_details", signed_blocks(reply)),
        false => message.set("reasoning_details", details),
    }
    message.set_some("tool_calls", (!calls.is_empty()).then_some(calls));
    message
}

/// The blocks of reasoning that the reply's signature holds or stands for, if it has one.
fn signed_blocks<'a, V: View>(reply: &Reply<'a, V>) -> Option<Vec<Json<'a, V>>> {
    let (signature, mut blocks) = (Json::if_truthy(&reply.signature)?, unpack(&reply.signature));
    if blocks.is_empty() {
        blocks.push(signed_detail(Json::Given(reply.reasoning.clone()), signature).into());
    }
    Some(blocks)
}

/// How the strings of successive deltas relate.
#[derive(Clone, Copy, PartialEq)]
enum Strings {
    Continue,
    Repeat,
}

/// The whole object, of which these are the deltas.
fn merge_objects<'a, V>(
    deltas: impl IntoIterator<Item = Object<'a, V>>,
    strings: Strings,
) -> Object<'a, V> {
    let mut by_name = Object::default();
    for (name, value) in deltas.into_iter().flatten() {
        by_name.entry(name).push(value);
    }
    let merge_member = |(name, values): (Cow<'a, [u8]>, Json<'a, V>)| {
        let whole = merge(&name, values.into_items(), strings);
        (name, whole)
    };
    by_name.into_iter().map(merge_member).collect()
}

/// The whole value of a member. The last delta that is not null decides its type.
fn merge<'a, V>(name: &[u8], mut deltas: Vec<Json<'a, V>>, strings: Strings) -> Json<'a, V> {
    let Some(last) = deltas.iter().rfind(|delta| !delta.is_null()) else { return Json::Null };
    let kind = mem::discriminant(last);
    deltas.retain(|delta| mem::discriminant(delta) == kind);
    match &deltas[..] {
        [Json::Object(_), _, ..] => {
            merge_objects(deltas.into_iter().map(Json::into_object), strings).into()
        }
        [Json::Array(_), _, ..] => deltas.into_iter().flat_map(Json::into_items).collect(),
        [Json::String(_), _, ..] if strings == Strings::Continue && !is_among(name, &LABELS) => {
            let pieces = Vec::from_iter(deltas.iter().map(Json::text));
            let audio = (name == b"data").then(|| join_base64(&pieces)).flatten();
            Json::String(audio.unwrap_or_else(|| pieces.concat()).into())
        }
        _ => deltas.pop().unwrap_or_default(),
    }
}

/// Joins pieces of base64, which are each padded.
fn join_base64(pieces: &[&[u8]]) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    pieces.iter().try_for_each(|piece| BASE64.decode_vec(piece, &mut bytes)).ok()?;
    Some(BASE64.encode(bytes).into())
}
