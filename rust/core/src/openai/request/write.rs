//! Writes a request as the body that an endpoint gets.

use std::mem;

use super::write_turn::write_message;
use crate::json::{Json, Object, View, object};
use crate::openai::fields::{
    Message, Request, Tool, ToolType, content_parts, is_no_parameters, no_parameters,
};
use crate::openai::layout::form_in;
use crate::openai::spelling::Spelling;

/// The members that no option may replace.
const RESERVED: [&str; 5] = ["model", "messages", "tools", "stream", "n"];

/// The names of the token limit. Of the two, the first wins.
const LIMIT_NAMES: [&str; 2] = ["max_completion_tokens", "max_tokens"];

/// Why a request cannot be written.
#[derive(Debug, PartialEq, Eq)]
pub enum Unwritable {
    /// It has options of these names, which only the bridge may set.
    ReservedOptions(Vec<&'static str>),
    /// It has a layout that [`read_request`](super::read_request) did not make.
    ForeignLayout,
}

/// The body for `request`. A set field wins over an option, and a null option leaves a member out.
pub fn write_request<'a, V: View>(
    request: &'a Request<V>,
    model: &V,
    effort: &V,
    spelling: &Spelling,
) -> Result<Json<'a, V>, Unwritable> {
    let form = form_in(&request.layout).ok_or(Unwritable::ForeignLayout)?;
    let options = Object::of(&request.options, |_, _| true);
    let reserved = Vec::from_iter(RESERVED.into_iter().filter(|name| options.has(name)));
    if !reserved.is_empty() {
        return Err(Unwritable::ReservedOptions(reserved));
    }
    let mut turns = write_messages(&request.messages).ok_or(Unwritable::ForeignLayout)?;
    turns.iter_mut().for_each(|turn| spelling.respell(turn));
    let tools = request.tools.iter().map(write_tool).collect::<Option<Vec<_>>>();
    let tools = tools.ok_or(Unwritable::ForeignLayout)?;

    let mut body = object! { "stream_options": object! { "include_usage": Json::Bool(true) } };
    body.extend(options.clone());
    let limit_name = (request.max_tokens > 0).then(|| {
        // Whoever names the limit in an option knows the server, and some refuse both names.
        let named = LIMIT_NAMES.map(|name| (body.remove(name) != Json::Null).then_some(name));
        let as_sent = LIMIT_NAMES.into_iter().find(|name| form.has(name));
        named.into_iter().flatten().next().or(spelling.limit).or(as_sent).unwrap_or("max_tokens")
    });
    let unless_null = |value: V| (!value.is_null()).then_some(Json::Given(value));
    body.set("model", Json::Given(model.clone()));
    body.set("messages", turns);
    body.set_some("tools", (!tools.is_empty()).then_some(tools));
    body.set_some("temperature", unless_null(request.temperature.clone()));
    body.set_some("reasoning_effort", Json::if_truthy(effort));
    body.set_some("response_format", write_format(request));
    body.set_some(
        "user",
        unless_null(request.metadata.member("user")).filter(|_| form.has("user")),
    );
    body.set("stream", Json::Bool(true));
    if let Some(name) = limit_name {
        body.set(name, request.max_tokens);
    }
    body.retain(|name, _| !options.has(name) || !options.get(name).is_null());
    Ok(body.into())
}

/// The `response_format`, unless an option of the same type says more, such as the schema.
fn write_format<'a, V: View>(request: &Request<V>) -> Option<Object<'a, V>> {
    let kind = Json::if_truthy(&request.response_format)?;
    let in_option = request.options.member("response_format").member("type");
    (in_option.wtf8() != request.response_format.wtf8()).then(|| object! { "type": kind })
}

/// The turns. A tool's result may hold only text, so its images follow as a user's turn.
fn write_messages<V: View>(messages: &[Message<V>]) -> Option<Vec<Object<'_, V>>> {
    let (mut turns, mut moved_images) = (Vec::with_capacity(messages.len()), Vec::new());
    let is_result = |message: &Message<V>| message.role.is_word("tool");
    for (place, message) in messages.iter().enumerate() {
        let mut images = &message.images[..];
        if is_result(message) && !message.layout.is_truthy() {
            moved_images.extend_from_slice(mem::take(&mut images));
        }
        turns.push(write_message(message, images)?);
        if !moved_images.is_empty() && !messages.get(place + 1).is_some_and(is_result) {
            let content = content_parts(&V::null(), &mem::take(&mut moved_images));
            turns.push(object! { "role": "user", "content": content });
        }
    }
    Some(turns)
}

fn write_tool<V: View>(tool: &Tool<V>) -> Option<Object<'_, V>> {
    let mut form = form_in(&tool.layout)?;
    if form.is_empty() {
        let function = object! { "description": "", "parameters": no_parameters() };
        form = object! { "type": "function", "function": function };
    }
    let Some(kind) = ToolType::of(&form.get("type")) else { return Some(form) };
    let mut inner = form.take(kind.name()).into_object();
    inner.set_some("name", Json::if_truthy(&tool.name));
    inner.set_some("description", Json::if_truthy(&tool.description));
    inner.set_some("strict", Json::if_truthy(&tool.strict));
    if !is_no_parameters(&tool.parameters) {
        inner.set("parameters", Json::Given(tool.parameters.clone()));
    }
    Some(form.with("type", kind.name()).with(kind.name(), inner))
}
