//! The `layout` of a request, a message or a tool: what its client wrote that no field can hold.
//!
//! A layout is the JSON text `{"needs":…,"form":…}`. The *form* is the client's JSON with the values
//! of the typed fields cut out. Writing fills them in again from the fields, so that whatever the
//! host has changed wins, and no text or image is sent twice. `needs` names what in the form changes
//! the meaning, if anything does. What the fields alone would write the same has no layout.
//!
//! Users store layouts in pickles, so this format never changes.

use std::borrow::Cow;

use super::fields::{IMAGE_PART, TEXT_PARTS, ToolType, is_no_parameters};
use super::reasoning::TEXT_DETAIL;
use crate::json::{self, Json, Object, Reader, Scratch, Type, View, is_among, object};

/// The layout that holds `form`. `needs` comes first, for [`needs`].
pub(super) fn of<'a, V>(form: Json<'a, V>, needs: Option<String>) -> Json<'a, V> {
    let mut layout = Object::default();
    layout.set_some("needs", needs);
    layout.with("form", form).into()
}

/// Reads a layout's `needs`. The rest, which may hold a file, is not parsed.
#[inline]
pub fn needs(layout: &[u8]) -> Option<String> {
    let rest = json::lossy(layout.strip_prefix(br#"{"needs":"#)?);
    Reader::new(&rest).text(&mut Scratch::default()).ok().map(Cow::into_owned)
}

/// The form in a layout, which is empty if the layout is. It is `None` if this is no layout.
pub(super) fn form_in<V: View>(layout: &V) -> Option<Object<'_, V>> {
    let text = match layout.wtf8() {
        Cow::Borrowed([]) => return Some(Object::default()),
        Cow::Borrowed(text) => simdutf8::basic::from_utf8(text).ok()?,
        // Only a text with a surrogate is a copy, and a layout has those escaped.
        Cow::Owned(_) => return None,
    };
    match Json::parse(text).ok()?.into_object().take("form") {
        Json::Object(form) => Some(form),
        _ => None,
    }
}

/// The layout that keeps several blocks of `reasoning` apart, as a message has only one signature.
/// Each of `signatures` has the offset at which its block ends.
pub fn of_signed_blocks(reasoning: &str, signatures: &[(usize, String)]) -> Vec<u8> {
    let (mut details, mut start) = (Vec::new(), 0);
    let unsigned_rest = (reasoning.len(), String::new());
    for (end, signature) in signatures.iter().chain([&unsigned_rest]) {
        // The host may have replaced the reasoning, and then the offsets can be anywhere.
        let text = reasoning.as_bytes().get(start..reasoning.len().min(*end)).unwrap_or_default();
        if !text.is_empty() || !signature.is_empty() {
            let mut detail = object! { "type": TEXT_DETAIL, "text": json::lossy(text) };
            detail.set_some("signature", Some(&**signature).filter(|text| !text.is_empty()));
            details.push(detail);
        }
        start = *end;
    }
    let mut layout = Vec::new();
    of(object! { "content": "", "reasoning_details": details }.into(), None).write(&mut layout);
    layout
}

/// The form of a turn, in which each text is its length in characters and each image's URL is null.
pub(super) fn cut_message<V: View>(turn: &V) -> Json<'static, V> {
    let mut form = without(turn, &["name", "tool_call_id"]);
    let [content, refusal, calls] = turn.pick(["content", "refusal", "tool_calls"]);
    if content.is(Type::Array) {
        form.set("content", Json::from_iter(content.items().map(|part| cut_part(&part))));
    }
    for (name, text) in [("content", content), ("refusal", refusal)] {
        form.set_some(name, text.has_text().then(|| text.size() as u64));
    }
    if calls.is_truthy() {
        form.set("tool_calls", Json::from_iter(calls.items().map(|call| cut_call(&call))));
    }
    form.into()
}

pub(super) fn cut_tool<V: View>(tool: &V) -> Json<'static, V> {
    cut_inside(tool, |_| ["name", "description", "parameters", "strict"])
}

fn cut_call<V: View>(call: &V) -> Json<'static, V> {
    cut_inside(call, |kind| ["name", kind.input()])
}

/// Cuts `fields` from the member of a tool or a call that its type names.
fn cut_inside<V: View, const N: usize>(
    holder: &V,
    fields: impl FnOnce(ToolType) -> [&'static str; N],
) -> Json<'static, V> {
    let Some(kind) = ToolType::of(&holder.member("type")) else {
        return Json::Given(holder.clone());
    };
    let inner = without(&holder.member(kind.name()), &fields(kind));
    Object::of(holder, |_, _| true).with(kind.name(), inner).into()
}

fn cut_part<V: View>(part: &V) -> Json<'static, V> {
    let (kind, whole) = (part.member("type"), |object| Object::of(object, |_, _| true));
    if let Some(name) = kind.among(&TEXT_PARTS) {
        whole(part).with(name, part.member(name).size() as u64).into()
    } else if kind.is_word(IMAGE_PART) {
        let image = part.member(IMAGE_PART);
        whole(part).with(IMAGE_PART, whole(&image).with("url", Json::Null)).into()
    } else {
        Json::Given(part.clone())
    }
}

fn without<V: View>(holder: &V, fields: &[&str]) -> Object<'static, V> {
    Object::of(holder, |name, value| is_in_form(name, value, fields))
}

/// Whether a form keeps a member. It keeps no null, which says nothing, and none of `fields` whose
/// field would write it again.
pub(super) fn is_in_form(name: &[u8], value: &impl View, fields: &[&str]) -> bool {
    if value.is_null() {
        return name == b"content";
    }
    !is_among(name, fields) || !value.is_truthy() || is_no_parameters(value)
}
