//! Writes a message as a turn, in the form in which its client wrote it as far as that still fits.

use std::borrow::Cow;
use std::mem;

use crate::json::{Json, Object, Type, View, wtf8};
use crate::openai::fields::{
    FunctionCall, IMAGE_PART, Message, TEXT_PARTS, ToolType, content_parts, extra_content,
    thought_signature,
};
use crate::openai::layout::{form_in, is_in_form};
use crate::openai::reasoning::{REASONING_MEMBERS, Reasoning, is_thought, signed_detail, unpack};

/// The turn for `message`, with `images` for its own. It is `None` if the layout cannot be read.
pub(super) fn write_message<'a, V: View>(
    message: &'a Message<V>,
    images: &[V],
) -> Option<Object<'a, V>> {
    let mut turn = form_in(&message.layout)?;
    let has_form = !turn.is_empty();
    if !(turn.get("role").is_word("developer") && message.role.is_word("system")) {
        turn.set("role", Json::Given(message.role.clone()));
    }
    turn.set_some("name", Json::if_truthy(&message.name));
    turn.set_some("tool_call_id", Json::if_truthy(&message.tool_call_id));
    write_reasoning(&mut turn, &message.reasoning, &message.signature);
    if !has_form || fill_content(&mut turn, &message.content, images).is_none() {
        replace_content(&mut turn, &message.content, images);
    }
    write_calls(&mut turn, &message.tool_calls);
    Some(turn)
}

/// Replaces the reasoning in a turn's form, unless that is what the fields hold.
fn write_reasoning<'a, V: View>(turn: &mut Object<'a, V>, text: &'a V, signature: &'a V) {
    let (mut details, text_wtf8) = (Json::Array(unpack(signature)), text.wtf8());
    let is_packed = details.is_truthy();
    let sent = Reasoning::read(
        REASONING_MEMBERS.map(|name| turn.get(name)).each_ref(),
        &turn.get("content"),
    );
    let is_unchanged = sent.spells(&text_wtf8) && sent.signature.wtf8() == signature.wtf8();
    // Events send a signature with no text, and the endpoint must get the two together.
    let is_apart = text.is_truthy() && are_bare_signatures(turn.get("reasoning_details"));
    if is_unchanged && !is_packed && !is_apart {
        return;
    }
    REASONING_MEMBERS.into_iter().for_each(|name| _ = turn.remove(name));
    if let Some(Json::Array(parts)) = turn.get_mut("content") {
        parts.retain(|part| !is_thought(&part));
    }
    if is_packed {
        let packed = Reasoning::of_blocks((&details).objects());
        if !packed.texts.is_empty() && !packed.spells(&text_wtf8) {
            details = Json::Null; // They hold the text that the host has replaced.
        }
    } else if signature.is_truthy() {
        details.push(signed_detail(Json::String(text_wtf8), Json::String(signature.wtf8())));
    }
    turn.set_some("reasoning_content", Json::if_truthy(text));
    turn.set_some("reasoning_details", details.is_truthy().then_some(details));
}

fn are_bare_signatures(details: impl View) -> bool {
    let mut blocks = details.objects().map(|block| block.pick(["signature", "text"])).peekable();
    blocks.peek().is_some()
        && blocks.all(|[signature, text]| {
            signature.is_truthy() && text.is(Type::String) && !text.is_truthy()
        })
}

/// Puts the text and the images into a turn's form. If they no longer fit, it changes nothing.
fn fill_content<'a, V: View>(turn: &mut Object<'a, V>, text: &'a V, images: &[V]) -> Option<()> {
    let parts = turn.get("content").objects();
    let is_image = |part: &&Json<'_, V>| part.member("type").is_word(IMAGE_PART);
    (parts.filter(is_image).count() == images.len()).then_some(())?;
    let mut lengths = Vec::new();
    each_text(turn, |length| lengths.push((&*length).count()));
    let mut pieces = split(text, &lengths.into_iter().collect::<Option<Vec<_>>>()?)?.into_iter();
    each_text(turn, |length| *length = pieces.next().unwrap_or_default());

    let parts = turn.get_mut("content").into_iter().flat_map(Json::objects_mut);
    for (part, url) in parts.filter(|part| part.get("type").is_word(IMAGE_PART)).zip(images) {
        part.entry(IMAGE_PART.as_bytes()).set("url", Json::Given(url.clone()));
    }
    Some(())
}

/// Visits the places of the texts that a message's content joins, in order.
fn each_text<'a, V>(turn: &mut Object<'a, V>, mut visit: impl FnMut(&mut Json<'a, V>)) {
    for name in ["content", "refusal"] {
        match turn.get_mut(name) {
            Some(parts @ Json::Array(_)) => parts.objects_mut().for_each(|part| {
                if let Some(name) = part.get("type").among(&TEXT_PARTS) {
                    visit(part.entry(name.as_bytes()));
                }
            }),
            Some(text) if text.is_truthy() => visit(text),
            _ => {}
        }
    }
}

/// Splits `text` at line breaks into pieces that had these `lengths` in characters. Only the last
/// may have another length now, as long as it has not been emptied.
fn split<'a, V: View>(text: &'a V, lengths: &[u64]) -> Option<Vec<Json<'a, V>>> {
    let (earlier, last) = match lengths {
        [] => return (!text.is_truthy()).then(Vec::new),
        [only] => return (text.is_truthy() || *only == 0).then(|| vec![Json::Given(text.clone())]),
        [earlier @ .., last] => (earlier, *last),
    };
    match text.wtf8() {
        Cow::Borrowed(text) => split_wtf8(text, earlier, last),
        Cow::Owned(text) => {
            Some(split_wtf8(&text, earlier, last)?.into_iter().map(Json::into_owned).collect())
        }
    }
}

fn split_wtf8<'a, V>(mut rest: &'a [u8], earlier: &[u64], last: u64) -> Option<Vec<Json<'a, V>>> {
    let mut pieces = Vec::new();
    for length in earlier {
        let (piece, after) = wtf8::split_at_char(rest, usize::try_from(*length).ok()?)?;
        pieces.push(Json::String(piece.into()));
        rest = after.strip_prefix(b"\n")?;
    }
    pieces.push(Json::String(rest.into()));
    (!rest.is_empty() || last == 0).then_some(pieces)
}

/// Writes the text and the images anew, before any parts of the form that have no field.
fn replace_content<V: View>(turn: &mut Object<'_, V>, text: &V, images: &[V]) {
    turn.remove("refusal");
    let mut others = turn.take("content").into_items();
    others.retain(|part| {
        let kind = part.member("type");
        kind.among(&TEXT_PARTS).is_none() && !kind.is_word(IMAGE_PART)
    });
    match others.is_empty() && images.is_empty() {
        true => turn.set("content", Json::Given(text.clone())),
        false => turn.set("content", [content_parts(text, images), others].concat()),
    }
}

fn write_calls<V: View>(turn: &mut Object<'_, V>, calls: &[FunctionCall<V>]) {
    let mut forms_by_id = Object::default();
    if turn.get("tool_calls").is_truthy() {
        for form in turn.remove("tool_calls").into_objects() {
            forms_by_id.insert(form.get("id").text().to_vec().into(), form.into());
        }
    }
    for call in calls {
        // A signature that holds blocks of reasoning goes back as those.
        let mut blocks = unpack(&call.thought_signature);
        let signature = if blocks.is_empty() { call.thought_signature.clone() } else { V::null() };
        let written = match forms_by_id.get(call.id.wtf8()) {
            Json::Object(form) => fill_call(form.clone(), call, &signature, !blocks.is_empty()),
            _ => call.to_object(&signature),
        };
        if !blocks.is_empty() {
            let details = turn.entry(&b"reasoning_details"[..]);
            let mut known = mem::take(details).into_items();
            blocks.retain(|block| !known.contains(block));
            known.append(&mut blocks);
            *details = known.into();
        }
        turn.entry(&b"tool_calls"[..]).push(written);
    }
}

fn fill_call<'a, V: View>(
    mut form: Object<'a, V>,
    call: &FunctionCall<V>,
    signature: &V,
    was_packed: bool,
) -> Object<'a, V> {
    if was_packed || thought_signature(&form.get("extra_content")).wtf8() != signature.wtf8() {
        form.retain(|name, value| is_in_form(name, &value, &["extra_content"]));
        form.set_some("extra_content", Json::if_truthy(signature).map(extra_content));
    }
    let kind = ToolType::of(&form.get("type")).unwrap_or(ToolType::Function);
    let mut inner = Object::default().with(kind.input(), kind.no_input());
    inner.extend(form.take(kind.name()).into_object());
    inner.set("name", Json::Given(call.name.clone()));
    inner.set_some(kind.input(), Json::if_truthy(&call.arguments));
    form.with("type", kind.name()).with(kind.name(), inner)
}
