//! Reads one turn of a client's conversation as a message.
//!
//! JSON is *plain* if the fields alone would write it the same, so that it needs no layout. An
//! object is plain if the members that the fields would write are, and it has no others.

use super::path::{BadRequest, Path, excerpt};
use super::read::Maker;
use crate::http::THOUGHT_PARTS;
use crate::json::{Json, Type, View};
use crate::openai::fields::{
    FunctionCall, IMAGE_PART, Message, TEXT_PARTS, ToolType, thought_signature,
};
use crate::openai::layout;
use crate::openai::reasoning::{Reasoning, TEXT_DETAIL, is_packed};

/// The members of a turn that are read. The last three are the `REASONING_MEMBERS`.
#[rustfmt::skip]
const MEMBERS: [&str; 10] = [
    "role", "content", "tool_calls", "tool_call_id", "name", "refusal", "function_call",
    "reasoning_content", "reasoning", "reasoning_details",
];

/// Members of a turn that have no field, and change what is asked.
const MEANINGFUL: [&str; 3] = ["audio", "prefix", "partial"];

pub(super) fn read_message<V: View, M: Maker<V>>(
    maker: &M,
    path: &Path<'_>,
    turn: &V,
) -> Result<V, BadRequest<M::Error>> {
    let [role, content, calls, tool_call_id, name, refusal, function_call, thoughts @ ..] =
        turn.pick(MEMBERS);
    path.member("role").require(&role, Type::String)?;
    if function_call.is_truthy() {
        return Err(path.member("function_call").invalid("is not supported: use tool_calls"));
    }
    let mut said = Content::read(&path.member("content"), &content)?;
    path.member("refusal").allow(&refusal, Type::String)?;
    said.texts.extend(Some(refusal).filter(V::is_truthy));
    let reasoning = Reasoning::read(thoughts.each_ref(), &content);
    let mut has_plain_calls = true;
    let tool_calls = path.member("tool_calls").read_each(&calls, |path, call| {
        let (call, is_plain) = read_call(maker, path, call)?;
        has_plain_calls &= is_plain;
        Ok(call)
    })?;
    path.member("tool_call_id").allow(&tool_call_id, Type::String)?;
    path.member("name").allow(&name, Type::String)?;

    let [thought, _, details] = &thoughts;
    let has_plain_member = [
        name.has_text(),
        tool_call_id.has_text(),
        thought.has_text(),
        are_plain_details(details, thought),
        has_plain_calls && !tool_calls.is_empty(),
    ];
    let is_developer = role.is_word("developer");
    // Without a layout, the images in a tool's result would be moved out of it.
    let is_plain = said.is_plain
        && !is_developer
        && (said.images.is_empty() || !role.is_word("tool"))
        && turn.size() == 2 + has_plain_member.into_iter().filter(|has| *has).count();
    let layout = match is_plain {
        true => V::null(),
        false => {
            let needs = needs_of(turn, &calls).or(said.needs);
            path.made(maker.encoded(layout::of(layout::cut_message(turn), needs)))?
        }
    };
    let joined = |mut texts: Vec<V>, separator| match texts.len() {
        0 | 1 => Ok(texts.pop().unwrap_or_else(V::null)),
        _ => path.made(maker.joined(texts, separator)),
    };
    path.made(maker.message(Message {
        role: if is_developer { path.made(maker.plain("system".into()))? } else { role },
        content: joined(said.texts, "\n")?,
        images: said.images,
        reasoning: joined(reasoning.texts, "")?,
        signature: reasoning.signature,
        tool_calls,
        tool_call_id,
        name,
        layout,
    }))
}

/// What a provider would miss in a turn, apart from its content, if it ignored the layout.
fn needs_of<V: View>(turn: &V, calls: &V) -> Option<String> {
    if let Some(place) = turn.pick(MEANINGFUL).iter().position(V::is_truthy) {
        return Some(format!("a message's {}", MEANINGFUL[place]));
    }
    let is_custom = |call: V| ToolType::of(&call.member("type")) == Some(ToolType::Custom);
    calls.items().any(is_custom).then(|| "a custom tool's call".into())
}

/// Whether `details` is one block, which has a provider's own signature for all of `thought`.
fn are_plain_details<V: View>(details: &V, thought: &V) -> bool {
    details.size() == 1
        && details.items().any(|block| {
            let [kind, text, signature] = block.pick(["type", "text", "signature"]);
            block.size() == 3
                && kind.is_word(TEXT_DETAIL)
                && (text.is(Type::String) && text.wtf8() == thought.wtf8())
                && (signature.has_text() && !is_packed(&signature))
        })
}

/// What a turn's `content` has for the fields.
struct Content<V> {
    texts: Vec<V>,
    /// The URLs.
    images: Vec<V>,
    /// What would be lost with only those.
    needs: Option<String>,
    is_plain: bool,
}

impl<V: View> Content<V> {
    fn read<E>(path: &Path<'_>, content: &V) -> Result<Self, BadRequest<E>> {
        let mut found = Self { texts: Vec::new(), images: Vec::new(), needs: None, is_plain: true };
        if content.is(Type::String) {
            found.texts.extend(content.is_truthy().then(|| content.clone()));
            return Ok(found);
        }
        let mut runs = path.read_each(content, |path, part| found.add_part(path, part))?;
        runs.retain(Option::is_some);
        runs.dedup();
        // With one run of each, it is still clear which text goes with which image.
        if runs.len() > 2 {
            found.needs.get_or_insert_with(|| "the order of a message's texts and images".into());
        }
        found.is_plain &= !found.images.is_empty();
        Ok(found)
    }

    /// Reads a part of an array, and says which field it went to, if any.
    fn add_part<E>(&mut self, path: &Path<'_>, part: &V) -> Result<Option<Field>, BadRequest<E>> {
        let kind = part.member("type");
        path.member("type").require(&kind, Type::String)?;
        self.is_plain &= part.size() == 2;
        if let Some(name) = kind.among(&TEXT_PARTS) {
            let text = part.member(name);
            path.member(name).require(&text, Type::String)?;
            let is_first = self.texts.is_empty() && self.images.is_empty();
            self.is_plain &= is_first && name == "text" && text.is_truthy();
            self.texts.push(text);
            Ok(Some(Field::Text))
        } else if kind.is_word(IMAGE_PART) {
            let image = part.member(IMAGE_PART);
            self.is_plain &= image.is(Type::Object) && image.size() == 1;
            let url = if image.is(Type::Object) { image.member("url") } else { image };
            path.member(IMAGE_PART).member("url").require(&url, Type::String)?;
            self.images.push(url);
            Ok(Some(Field::Images))
        } else {
            if kind.among(&THOUGHT_PARTS).is_none() {
                self.needs = Some(format!("a part of type '{}'", excerpt(&kind)));
            }
            self.is_plain = false;
            Ok(None)
        }
    }
}

#[derive(PartialEq)]
enum Field {
    Text,
    Images,
}

/// Makes a call, and says whether it is plain.
fn read_call<V: View, M: Maker<V>>(
    maker: &M,
    path: &Path<'_>,
    call: &V,
) -> Result<(V, bool), BadRequest<M::Error>> {
    let [id, given_type, function, custom, extra] =
        call.pick(["id", "type", "function", "custom", "extra_content"]);
    path.member("type").allow(&given_type, Type::String)?;
    let kind = ToolType::of(&given_type)
        .ok_or_else(|| path.member("type").invalid("must be function or custom"))?;
    let (inner_path, inner) = (path.member(kind.name()), kind.choose(function, custom));
    let [name, mut arguments] = inner.pick(["name", kind.input()]);
    inner_path.require(&inner, Type::Object)?;
    inner_path.member("name").require(&name, Type::String)?;

    let is_plain = given_type.is_word("function")
        && (inner.size() == 2 && arguments.has_text())
        && call.size() == 3 + usize::from(is_plain_extra(&extra));
    // Some clients give the object itself.
    if kind == ToolType::Function && arguments.is(Type::Object) {
        arguments = path.made(maker.encoded(Json::Given(arguments)))?;
    }
    inner_path.member(kind.input()).allow(&arguments, Type::String)?;
    path.member("id").require(&id, Type::String)?;
    let call = FunctionCall { id, name, arguments, thought_signature: thought_signature(&extra) };
    Ok((path.made(maker.call(call))?, is_plain))
}

/// Whether a call's `extra_content` has a provider's own signature, and nothing else.
fn is_plain_extra(extra: &impl View) -> bool {
    let google = extra.member("google");
    let signature = google.member("thought_signature");
    (extra.size(), google.size()) == (1, 1) && signature.has_text() && !is_packed(&signature)
}
